//! What a device gets, and why: the answers of the console and of `sakia trace`.
//!
//! Every answer comes from what is stored, so it cannot differ from what devices are sent. The ledger says which rows a
//! document has in which buckets, and the code that serves devices says which buckets a device is granted. The rules
//! are run on the document only to explain that: to name a bucket, of which the ledger has just a hash, and to quote the
//! condition that keeps a row out.
//!
//! For example, two shards hold a to-do with the same `_id`. The rules would make a row of either, but the replicator
//! has stored a problem and no row. The trace says that no device gets the document, and gives that problem.

mod ancestors;
mod clashes;
mod device;
mod document;
mod grants;
mod holdings;
mod pasted;
mod rows;
mod tracer;
mod verdict;

pub use clashes::{Clash, Clashes};
pub use device::DeviceForm;
pub(crate) use document::unavailable;
pub use pasted::bare;
pub(crate) use pasted::id_readings;
pub use tracer::{HoldingsQuestion, TraceQuestion, Tracer};
pub use verdict::Trace;
