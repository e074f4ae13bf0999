//! What only the holder of the lease does.

mod commit;
pub mod compact;
mod inbox;
mod lease;
mod ledger;
mod lookups;
mod position;
mod reader;
mod retire;
mod store;
mod vacuum;
mod views;

pub use commit::Commit;
pub use inbox::Inbox;
pub(crate) use lease::holders;
pub use lease::{Lease, Standby};
pub use ledger::{LedgerChange, LedgerWrites};
pub use lookups::LookupWrites;
pub use position::Position;
pub use reader::LeadReader;
pub use retire::Retirement;
pub use store::LeadStore;
pub use views::NewView;
