//! The section `storage.compaction`.

use std::time::Duration;

use anyhow::Result;
use sakia_replicator::Compaction;

use super::section::Section;

pub(super) fn read_compaction(section: &Section) -> Result<Compaction> {
    Ok(Compaction {
        delay: section.seconds("delay_seconds")?.unwrap_or(Duration::from_secs(15)),
        erase_within: section.seconds("erase_within_seconds")?.unwrap_or(Duration::from_secs(3_600)),
    })
}
