//! What all clients of a process share.

mod budget;
mod follow;
mod looks;
mod shared;
mod superseded;
mod tails;
mod watcher;
mod watches;

pub use budget::{SMALL_BYTES, hold};
pub use follow::start_hub;
pub use shared::{Current, Hub, Outage};
pub use tails::TailId;
pub use watcher::Watcher;
pub use watches::{Mail, News, Watch};
