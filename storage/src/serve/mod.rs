//! What a process that serves clients reads.

mod checkpoint;
mod follow;
mod store;

pub use checkpoint::Checkpoint;
pub use follow::{BucketChange, Changed, Follower};
pub use store::ServeStore;
