//! What a device gets, and why: the answers of the console and of `sakia trace`.
//!
//! Access is resolved by the code that serves devices, from the lookups of the newest checkpoint.

mod device;
mod document;
mod grants;
mod holdings;
mod pasted;
mod row;
mod tracer;
mod verdict;

pub use device::DeviceForm;
pub use pasted::bare;
pub use tracer::{HoldingsQuestion, TraceQuestion, Tracer};
pub use verdict::Trace;
