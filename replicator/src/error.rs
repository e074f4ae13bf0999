//! What can end a session, and what follows.

use sakia_source::Break;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] sakia_source::Error),
    #[error(transparent)]
    Storage(#[from] sakia_storage::Error),
    #[error("{0}")]
    Rules(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Keep the lease, and open the source again.
    Reopen,
    /// The same, but give MongoDB longer if it turns out to be only slow.
    ReopenPatiently,
    /// Start a new epoch.
    Snapshot(Break),
    /// Forget all that is held in memory, and take the lease anew.
    StepDown,
}

impl Error {
    pub fn recovery(&self) -> Recovery {
        match self {
            Self::Source(sakia_source::Error::Break(reason)) => Recovery::Snapshot(reason.clone()),
            Self::Source(sakia_source::Error::Deadline(_)) => Recovery::ReopenPatiently,
            Self::Source(_) | Self::Rules(_) => Recovery::Reopen,
            Self::Storage(_) => Recovery::StepDown,
        }
    }
}
