//! A batch's effects, with the position that they lead to. They are stored together or not at all.

use super::{
    index::{IndexWrites, StaleWrites},
    ledger::LedgerWrites,
    lookups::LookupWrites,
    position::Position,
};
use crate::{
    format::{collection::Collection, ledger::DocumentId, report::Report, segment::Segment},
    ids::{DeviceKey, DocumentKey, OpId, Version, WriteCheckpoint},
};

pub struct Commit {
    pub position: Position,
    pub last_op: OpId,
    pub report: Report,
    pub publication: Publication,
    pub writes: Writes,
    pub collections: Vec<Collection>,
}

impl Commit {
    /// Whether hubs must hear of it, if the last checkpoint ends at this op.
    pub(super) fn concerns_clients(&self, checkpoint_op: OpId) -> bool {
        match &self.publication {
            Publication::None => false,
            Publication::Unchanged => self.last_op > checkpoint_op,
            Publication::New(checkpoint) => self.last_op > checkpoint_op || !checkpoint.is_empty(),
        }
    }

    /// Whether its segments are all that it changes for clients.
    pub(super) fn has_only_segments(&self) -> bool {
        self.writes.lookups.is_empty() && !matches!(&self.publication, Publication::New(new) if !new.is_empty())
    }
}

/// Whether clients get to see the ops up to the commit's last.
pub enum Publication {
    None,
    /// They do, and the rows are those of the last checkpoint.
    Unchanged,
    New(NewCheckpoint),
}

/// What goes with a checkpoint at the commit's position.
#[derive(Clone, Default)]
pub struct NewCheckpoint {
    pub reached: Vec<(DeviceKey, WriteCheckpoint)>,
    pub step: Option<DeploymentStep>,
}

impl NewCheckpoint {
    pub fn is_empty(&self) -> bool {
        self.reached.is_empty() && self.step.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeploymentStep {
    /// This is the last checkpoint of the active rules, unless the deployment has been cancelled or superseded.
    Switch(Version),
    /// This is the first checkpoint of the deployment.
    Activate(Version),
}

#[derive(Default)]
pub struct Writes {
    pub segments: Vec<Segment>,
    pub ledger: LedgerWrites,
    pub lookups: LookupWrites,
    pub index: IndexWrites,
    pub stale: StaleWrites,
    /// Documents that the next rules change, and those that no longer wait for that.
    pub staged: Vec<DocumentId>,
    pub unstaged: Vec<DocumentKey>,
}

impl Writes {
    /// Takes in the writes of a later diff. Neither has segments yet, or the progress of a step.
    pub fn absorb(&mut self, later: Self) {
        let Self { segments, ledger, lookups, index, stale, staged, unstaged } = later;
        assert!(segments.is_empty() && unstaged.is_empty() && stale.advanced.is_empty() && stale.finished.is_empty());
        self.ledger.absorb(ledger);
        self.lookups.absorb(lookups);
        self.index.absorb(index);
        self.stale.marked.extend(stale.marked);
        self.staged.extend(staged);
    }

    /// About the memory that they take, apart from segments.
    pub fn bytes(&self) -> usize {
        const ITEM_BYTES: usize = 200;
        let items = self.stale.marked.len() + self.staged.len();
        self.ledger.bytes() + self.lookups.bytes() + self.index.bytes() + items * ITEM_BYTES
    }

    pub fn has_ops(&self) -> bool {
        !self.segments.is_empty() || !self.lookups.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.has_ops()
            && self.ledger.is_empty()
            && self.index.is_empty()
            && self.stale.is_empty()
            && self.staged.is_empty()
            && self.unstaged.is_empty()
    }
}
