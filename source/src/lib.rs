//! How sakia reads MongoDB: positions, identity, change streams and scans.
//!
//! The source is only read. The one exception is [`Source::enable_post_images`].

mod catalog;
mod clock;
mod cluster;
mod connection;
mod cursor;
mod error;
mod exact;
mod exactness;
mod feed;
mod firewall;
mod id;
mod identity;
mod inspect;
mod lsn;
mod scan;
mod server;
mod settings;
mod stream;
mod timestamp;
mod topology;
mod uri;
mod witness;

pub use catalog::{Collection, Listing, Namespace, Pattern};
pub use clock::Clock;
pub use error::{ATLAS_ERROR, Break, Error, lacks_right};
pub use exact::{Changes, Dirty, Existence, Fetch, Version};
pub use exactness::Exactness;
pub use feed::{Feed, Outlet};
pub use id::Id;
pub use identity::{Identity, find_witness};
pub use inspect::{Fields, Oplog, Privileges};
pub use lsn::{BadLsn, Lsn, Time};
pub use scan::Scan;
pub use server::{Head, Source};
pub use settings::{PostImages, Settings};
pub use stream::{Demand, IDLE_WAIT, Passed, Preview, Reshape, Start};
pub use uri::Login;
pub use witness::Witness;
