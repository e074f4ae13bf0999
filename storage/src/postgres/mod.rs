//! Reaching Postgres.

pub(crate) mod copy;
mod hints;
mod line;
mod pool;
pub(crate) mod rows;
pub(crate) mod schema;
mod settings;

pub(crate) use hints::Channel;
pub use hints::Hints;
pub(crate) use line::Line;
pub(crate) use pool::{LONG, Pool, Query, SHORT, within};
pub use settings::{Settings, SslMode};
