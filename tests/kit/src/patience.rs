use std::time::Duration;

/// How long a condition may take. It bounds a hang and is no speed requirement.
pub const PATIENCE: Duration = Duration::from_secs(90);
