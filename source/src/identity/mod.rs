//! Whether a stored position belongs to this source.
//!
//! A token cannot tell: it is usually a high-water mark, which any database accepts. So the position is stored with
//! the database's name, the collections' UUIDs and the last real event, which the oplog must still hold.

mod oplog;
mod search;
mod verify;

pub use oplog::find_witness;
pub(crate) use oplog::is_resumable;
pub use verify::Identity;
