//! The tasks that feed a session. Reading and evaluating each run a step ahead of the writer.

mod catalog;
mod changes;
mod scan;
mod stamps;
mod ticks;
mod witness;

pub use catalog::{Catalog, watch_catalog};
pub use changes::{BATCH_BYTES, Piece, Targets, evaluate_batch, follow};
pub use scan::{Page, scan};
pub use stamps::{Stamped, stamp};
pub use ticks::tick;
pub use witness::{Need, search_witness};
