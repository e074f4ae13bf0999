/// How far the writer has come in the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Position {
    pub epoch: i32,
    /// Where the change stream resumes. `None` before the first epoch.
    pub lsn: Option<String>,
    /// Whose history that is.
    pub identity: serde_json::Value,
    /// The cluster time that must close before the next checkpoint.
    pub publish_after: u64,
    /// The cluster time that must close before the switch to a deployment.
    pub switch_after: u64,
}
