//! Whether a stored position belongs to this source.
//!
//! A token cannot tell: it is usually a high-water mark, which any database accepts. So the position is stored with
//! the database's name, the collections' UUIDs and the last real event, which the oplog must still hold.

mod search;
mod verify;
mod witness;

pub use verify::Identity;
pub use witness::Witness;
