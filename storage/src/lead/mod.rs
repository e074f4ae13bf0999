//! What only the holder of the lease does.

mod commit;
pub mod compact;
mod inbox;
pub mod index;
mod leader_lock;
mod lease;
mod ledger;
mod lookups;
mod position;
mod reader;
mod retire;
mod standby;
mod statement;
mod store;
mod vacuum;
mod views;

pub use commit::{Commit, DeploymentStep, NewCheckpoint, Publication, Writes};
pub use inbox::Inbox;
pub use leader_lock::LeaderLock;
pub(crate) use leader_lock::has_leader;
pub use lease::{Handover, Lease};
pub use ledger::{Excerpt, LedgerRead, LedgerWrites, Unseen};
pub use lookups::LookupWrites;
pub use position::Position;
pub use reader::{DueCursor, DueDocuments, LeadReader};
pub use retire::Retirement;
pub use standby::{Standby, Term};
pub use store::LeadStore;
pub use views::Placement;
