//! What the service knows of uploads besides their route: their rights in MongoDB, and their refusals.

mod refusals;
mod rights;

pub use refusals::Refusals;
pub use rights::{missing_rights, warn_of_missing_rights};
