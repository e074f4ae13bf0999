//! All that clients see of storage at one moment.

use crate::ids::{CommitNumber, LeaseToken, OpId, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub op: OpId,
    pub deployment: Version,
    /// The commit that published it.
    pub commit: CommitNumber,
    /// The lease under which it was read. Under another one, Postgres may have been restored.
    pub lease: LeaseToken,
    pub(super) jumped_from: OpId,
}

impl Checkpoint {
    /// Whether a client that holds `op` got it from commits that Postgres has since lost.
    pub fn has_lost(&self, op: OpId) -> bool {
        op > self.op || (op > self.jumped_from && op < self.lease.first_op())
    }
}
