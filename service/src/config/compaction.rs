//! The section `storage.compaction`.

use std::time::Duration;

use anyhow::Result;

use super::section::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    /// The age of the floor.
    pub delay: Duration,
    /// How long superseded data may stay in a bucket that has too little garbage to be compacted for it.
    pub erase_within: Duration,
}

impl Compaction {
    pub(super) fn read(section: &Section) -> Result<Self> {
        Ok(Self {
            delay: section.seconds("delay_seconds")?.unwrap_or(Duration::from_secs(15)),
            erase_within: section.seconds("erase_within_seconds")?.unwrap_or(Duration::from_secs(3_600)),
        })
    }
}
