//! The section `healthcheck`.

use anyhow::Result;

use super::section::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probes {
    /// Whether a process that only replicates opens its port for them. One that serves clients always answers.
    pub http: bool,
    pub files: bool,
}

impl Probes {
    pub(super) fn read(healthcheck: &Section) -> Result<Self> {
        let section = healthcheck.section("probes")?;
        let is_legacy = section.flag("use_legacy")? == Some(true) || !healthcheck.has("probes");
        Ok(Self {
            http: section.flag("use_http")? == Some(true),
            files: section.flag("use_filesystem")? == Some(true) || is_legacy,
        })
    }
}
