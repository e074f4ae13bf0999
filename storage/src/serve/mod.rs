//! What a process that serves clients reads.

mod checkpoint;
mod device;
mod follow;
mod guard;
mod own;
mod page;
mod replica;
mod store;

pub use checkpoint::Checkpoint;
pub use device::{DeviceHistory, Record};
pub use follow::{BucketChange, Changes, Delta, Followed, Follower, LookupChange};
pub(crate) use own::OwnCommitSender;
pub use own::{OwnCommit, OwnCommits};
pub use page::{Known, Page, PageSize, Served};
pub use replica::{Bypass, BypassCause, Examiner, Fault, Replica, ReplicaReads, ReplicaSettings};
pub use store::ServeStore;
