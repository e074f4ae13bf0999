//! From documents to rows, and from rows to ops. No I/O.

mod compute;
mod diff;
mod draft;
mod evaluate;
mod filed;
mod kin;
mod limit_cost;
mod memory_ledger;
mod place;
mod target;

pub use compute::{HEAVY_OPS, compute};
pub use diff::{Diff, Scope};
pub use draft::Draft;
pub use evaluate::{Document, Evaluated, Input, bytes, documents, next_round, retain};
pub use filed::Placed;
pub use kin::{EvaluatedSample, Kin};
pub use limit_cost::cost_of_edited_limits;
pub use memory_ledger::{MemoryLedger, MemoryOp};
pub use place::{InheritedKeys, Surroundings, is_shown, place, with_placed};
pub use target::Target;
