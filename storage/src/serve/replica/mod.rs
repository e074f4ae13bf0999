//! Reading from a streaming replica of Postgres.
//!
//! Only the primary names checkpoints. The replica is asked what they hold, and an answer counts only if, in the same
//! snapshot, the replica has that checkpoint under the same lease. Whatever it fails to answer goes to the primary. So
//! nothing that a client is sent rests on the [`Examiner`], which only spares reads a wait that would be in vain.

mod bypass;
mod examiner;
mod mark;
mod reads;

pub use bypass::{Bypass, BypassCause};
pub use examiner::{Examiner, Fault};
pub(super) use mark::{Mark, wait_for};
pub use reads::{Replica, ReplicaReads, ReplicaSettings};
