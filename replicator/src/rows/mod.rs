//! From documents to rows, and from rows to ops. No I/O.

mod compute;
mod diff;
mod evaluate;
mod target;

pub use compute::{HEAVY_OPS, compute};
pub use diff::{BucketOp, Diff, Difference, Scope};
pub use evaluate::{Document, Evaluated, Input, are_scattered, bytes, documents, next_round, retain};
pub use target::Target;
