//! Reading and changing the index, and the list of its stale parts.

mod open_runs;
mod packs;
mod read;
mod stale;

pub use crate::format::index::{GROUP_BYTES, IndexEntry, Indexed, Section, Zone, write_link};
pub use open_runs::OpenRuns;
pub use packs::{Excerpt, Found, IndexChange, IndexRange, IndexWrites};
pub use read::Index;
pub use stale::{Stale, StaleWrites};
pub(super) use stale::{mark_groups, stale};
