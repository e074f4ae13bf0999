//! The tasks that feed a session. Reading and evaluating each run a step ahead of the writer.

mod catalog;
mod changes;
mod scan;
mod ticks;
mod witness;
mod write_checkpoints;

pub use catalog::{Catalog, watch_catalog};
pub use changes::{BATCH_BYTES, ChangeBatch, Targets, evaluate_batch, follow};
pub use scan::{Page, scan};
pub use ticks::tick;
pub use witness::{WitnessNeed, search_witness};
pub use write_checkpoints::{PendingCheckpoints, read_heads};
