//! A device's values to BSON: the inverse of how the rules read it.
//!
//! A value that reads as the stored one leaves it alone, whatever its type. An error completes "the column …".

mod column;
mod merge;
mod restore;
mod scalar;
mod shape;
#[cfg(test)]
mod tests;

pub use column::{given, write};
pub use restore::plain;
pub use scalar::{form, id};
