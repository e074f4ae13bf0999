//! Reading and changing the ledger.
//!
//! A row is stored either in a pack or *loose*, as a Postgres row of its own. The writer never learns which.

mod excerpt;
mod packs;
mod read;
mod walk;
mod writes;

pub use excerpt::Excerpt;
pub use read::LedgerRead;
pub(super) use read::read;
pub use walk::Unseen;
pub(super) use walk::{delete_view, page, unseen};
pub use writes::LedgerWrites;
