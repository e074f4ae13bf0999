//! Runs a plan: over one document for a view, or over one request for a resolver.

mod columns;
mod compare;
mod context;
mod digest;
mod output;
mod rank;
mod side;
mod watch;
mod window;

pub(crate) use context::{Context, RequestValues, WORK_MAX, too_much_work};
pub use digest::digest_of;
pub use output::{Output, OutputRow};
pub use rank::Rank;
pub(crate) use rank::rank;
