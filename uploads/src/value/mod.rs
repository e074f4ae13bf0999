//! A device's values to BSON: the inverse of how the rules read it.
//!
//! A value that reads as the stored one leaves it alone, whatever its type. An error completes "the column …".
//!
//! `column` leads a `json` column through the steps: `rounding` and `hidden` take out what the device did not mean or
//! may not touch, `merge` joins the versions as JSON, and `restore` gives the result its BSON types.

mod align;
mod arrays;
mod column;
mod hidden;
mod merge;
#[cfg(test)]
mod merge_tests;
mod restore;
mod rounding;
mod scalar;
mod shape;
mod siblings;
#[cfg(test)]
mod tests;

pub use column::{Column, given, is_unchanged};
pub use restore::plain;
pub use scalar::{form, id};
