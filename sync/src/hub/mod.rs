//! What all clients of a process share.

mod budget;
mod descriptions;
mod downloads;
mod follow;
mod line_cache;
mod memory;
mod polls;
mod reads;
mod shared;
mod superseded;
mod tails;
mod watcher;
mod watches;

pub use budget::{SMALL_BYTES, hold};
pub use descriptions::Description;
#[cfg(test)]
pub use descriptions::Descriptions;
pub use downloads::SlowDownload;
pub use follow::start_hub;
pub use line_cache::LineCache;
pub use memory::{Account, Eviction, Size};
pub use reads::Length;
pub use shared::{Current, Hub, Outage};
pub use tails::TailId;
pub use watcher::Watcher;
pub use watches::{Mail, News, Watch};
