//! What only the holder of the lease does.

mod commit;
pub mod compact;
mod inbox;
pub mod index;
mod lease;
mod ledger;
mod lookups;
mod position;
mod presence;
mod reader;
mod retire;
mod standby;
mod statement;
mod store;
mod vacuum;
mod views;

pub use commit::{Commit, DeploymentStep, NewCheckpoint, Publication, Writes};
pub use inbox::Inbox;
pub use lease::{Handover, Lease};
pub use ledger::{Excerpt, LedgerRead, LedgerWrites, Unseen};
pub use lookups::LookupWrites;
pub use position::Position;
pub use presence::Presence;
pub(crate) use presence::has_leader;
pub use reader::{DueCursor, DueDocuments, LeadReader};
pub use retire::Retirement;
pub use standby::{Standby, Term};
pub use store::LeadStore;
pub use views::Placement;
