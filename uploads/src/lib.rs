//! How sakia applies the writes of devices to MongoDB, under write rules.
//!
//! One SDK transaction is one MongoDB transaction: its receipt, one read of its documents, one read for each lookup,
//! its writes, and the commit. `admit` and `decide` hold every decision, and `mongo/` does as they say.

mod admit;
mod body;
mod decide;
mod entries;
mod fields;
mod json;
pub mod limits;
mod mongo;
mod outcome;
mod refused;
mod request;
#[cfg(test)]
mod tests;
mod value;
mod writes;

pub use body::{Body, TooLarge};
pub use mongo::{Fault, Need, RuleRefusals, Uploader, needs};
pub use outcome::Outcome;
pub use refused::{Code, Refused};
pub use request::{Device, Queued, Upload};
pub use writes::{Change, Write};
