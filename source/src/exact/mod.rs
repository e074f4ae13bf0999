//! From change events to the exact versions of the changed documents.

mod changes;
mod fetch;
mod lookahead;
mod version;

pub use changes::Changes;
pub use fetch::Fetch;
pub use version::{Dirty, Existence, Version};
