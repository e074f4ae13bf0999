//! Rules proposed from samples of a database.
//!
//! `shape` sums up a collection's documents, `names` and `tie` guess what its fields mean, and `proposal` words the
//! rules. Only `sample` does I/O. A guess that would expose more than a user's own documents is left as a comment.

mod names;
mod proposal;
mod sample;
mod shape;
#[cfg(test)]
mod tests;
mod tie;
mod writes;
mod yaml;

pub use self::proposal::{Proposal, propose};
pub use self::sample::{sample_database, some_user};
