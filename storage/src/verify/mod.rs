//! What `sakia verify` stores and reads. Nothing that a device is sent depends on it, so it needs no lease.

mod notes;
mod record;
mod store;
mod stored;

pub use notes::{Note, Notes, PARTS};
pub use record::{
    Damage, Difference, Fault, Findings, Layer, Phase, Progress, StoredCursor, Verification, VerificationId,
    VerificationRequest,
};
pub use store::Verifications;
pub use stored::StoredRow;
