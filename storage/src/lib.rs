//! How sakia keeps buckets in Postgres: all SQL, and every stored format.
//!
//! Anyone may read, and may leave a request (a deployment, a write checkpoint, a compaction). Everything else is
//! written through the one [`Lease`].

mod checkpoint;
mod codec;
mod collection;
mod commit;
pub mod compact;
mod connection;
mod copy;
mod deployment;
mod error;
mod inbox;
mod inspect;
mod key;
mod lease;
pub mod ledger;
mod lookup;
mod read;
mod retire;
mod schema;
pub mod segment;
mod settings;
mod status;

pub use checkpoint::{BucketChange, Changed, Checkpoint, Follower};
pub use collection::{Collection, Phase, Reconcile};
pub use commit::{Commit, Position};
pub use connection::{Channel, Hints, Storage};
pub use deployment::{Deployment, DeploymentState, NewView, View, ViewState};
pub use error::Error;
pub use inbox::Inbox;
pub use inspect::Server;
pub use key::{DocumentKey, Key, OpId, ViewId};
pub use lease::{Lease, Reader, Standby};
pub use lookup::LookupWrites;
pub use retire::Retirement;
pub use settings::{Settings, SslMode};
pub use status::{BucketSize, Problem, Report, Sizes, Status};
