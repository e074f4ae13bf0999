//! Reaches Postgres. A URI and the config's keys become [`Settings`], and those a pool in which every statement has a
//! deadline. Work that must not queue behind clients takes a connection of its own. With TLS or rejected IP ranges, all
//! connections pass through the tunnel.

pub(crate) mod copy;
mod dedicated;
mod hints;
mod pool;
mod pooler;
pub(crate) mod rows;
pub(crate) mod schema;
mod settings;
mod tls;
mod tunnel;
mod uri;

pub(crate) use dedicated::DedicatedConnection;
pub(crate) use hints::Channel;
pub use hints::Hints;
pub(crate) use pool::{LONG, Pool, Query, SHORT, within};
pub use settings::{ClientIdentity, Settings, SslMode};
pub use uri::UriExtras;
