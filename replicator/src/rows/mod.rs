//! From documents to rows, and from rows to ops. No I/O.

mod compute;
mod diff;
mod evaluate;
mod memory_ledger;
mod target;

pub use compute::{HEAVY_OPS, compute};
pub use diff::{BucketOp, Diff, Scope};
pub use evaluate::{Document, Evaluated, Input, are_scattered, bytes, documents, next_round, retain};
pub use memory_ledger::{MemoryLedger, MemoryOp};
pub use target::Target;
