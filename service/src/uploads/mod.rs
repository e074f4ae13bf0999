//! What the service knows of uploads besides their route: their rights and indexes in MongoDB, and their refusals.

mod indexes;
mod kept;
mod refusals;
mod replay;
mod rights;

pub use indexes::missing_indexes;
pub use kept::{KeptWork, add_to_trace};
pub use refusals::Refusals;
pub use replay::{Replay, Report};
pub use rights::{missing_hook, missing_rights, warn_of_missing_needs};
