//! Rules proposed from samples of a database, for `sakia init --from`.
//!
//! A proposal is a guess from names, and no list of names can be complete. So nothing in it is live until a person has
//! chosen it, and what is live lists its columns.
//!
//! `sample` draws the documents, and does the only I/O. `shape` sums them up. `names` and `owners` guess what a field
//! means, `readers` follows references to find who should read a collection, and `writes` who may change it.
//! A `finding` holds both, `proposal` takes the person's choices, and `file` words the result.

mod file;
mod finding;
mod names;
mod owners;
mod proposal;
mod readers;
mod sample;
mod shape;
#[cfg(test)]
mod tests;
mod writes;
mod yaml;

pub use self::finding::{Choice, Finding};
pub use self::proposal::Proposal;
pub use self::sample::{sample_database, some_user};
pub use self::shape::Shape;
