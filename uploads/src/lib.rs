//! How sakia applies the writes of devices to MongoDB, under write rules.
//!
//! One SDK transaction is one MongoDB transaction: its receipt, one read of its documents, one read for each lookup,
//! its writes, and the commit. `admit`, `decide`, `row` and `value/` hold every decision, and `mongo/` does as they say.

mod admit;
mod baseline;
mod body;
mod decide;
mod entries;
mod fields;
mod hook;
mod in_memory;
mod json;
pub mod limits;
mod mongo;
mod older_apps;
#[cfg(test)]
mod orphan_tests;
mod outcome;
mod refused;
mod request;
mod row;
#[cfg(test)]
mod tests;
mod value;
mod writes;

pub use body::{Body, TooLarge};
pub use decide::Terms;
pub use hook::HookSettings;
pub use in_memory::judge;
pub use mongo::{
    Erased, Fault, Filter, Kept, KeptList, MissingIndex, NeededRight, Order, Reach, Replayed, Replayer, Row,
    RuleRefusals, Uploader, needs,
};
pub use outcome::{Answer, Outcome};
pub use refused::{Code, Refused};
pub use request::{Device, Queued, Upload};
pub use writes::{Change, Effects, Write};
