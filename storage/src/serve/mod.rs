//! What a process that serves clients reads.

mod checkpoint;
mod device;
mod follow;
mod guard;
mod page;
mod store;

pub use checkpoint::Checkpoint;
pub use device::{DeviceHistory, Record};
pub use follow::{BucketChange, Changes, Delta, Followed, Follower, LookupChange};
pub use page::{Page, PageSize, Served};
pub use store::ServeStore;
