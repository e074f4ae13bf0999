//! How far the writer has come.

use crate::ids::OpId;

/// How far the writer has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub last_op: OpId,
    pub epoch: i32,
    /// Where the change stream resumes. `None` before the first epoch.
    pub lsn: Option<String>,
    /// Whose history that is.
    pub identity: serde_json::Value,
    /// The cluster time that must close before the next checkpoint.
    pub publish_after: u64,
    /// The cluster time that must close before a deployment becomes active.
    pub activate_after: u64,
}
