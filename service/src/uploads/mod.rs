//! What the service knows of uploads besides their route: their rights and indexes in MongoDB, and their refusals.

mod indexes;
mod refusals;
mod rights;

pub use indexes::missing_indexes;
pub use refusals::Refusals;
pub use rights::{missing_rights, warn_of_missing_needs};
