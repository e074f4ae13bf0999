//! Reaching Postgres.

pub(crate) mod copy;
mod hints;
mod line;
mod pool;
mod pooler;
pub(crate) mod rows;
pub(crate) mod schema;
mod settings;
mod tls;
mod tunnel;
mod uri;

pub(crate) use hints::Channel;
pub use hints::Hints;
pub(crate) use line::Line;
pub(crate) use pool::{LONG, Pool, Query, SHORT, within};
pub use settings::{ClientIdentity, Settings, SslMode};
pub use uri::UriExtras;
