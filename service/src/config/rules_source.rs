//! Where the sync rules come from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::section::Section;
use super::text::read_text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RulesSource {
    Path(PathBuf),
    Content(String),
    Base64(String),
}

impl RulesSource {
    pub(super) fn named_in(section: &Section, folder: &Path) -> Result<Option<Self>> {
        let path = section.word("path")?;
        let content = section.text("content")?;
        if path.is_some() && content.is_some() {
            section.warn("content", "has no effect, since `path` is set");
        }
        Ok(path.map(|path| Self::Path(folder.join(path))).or(content.map(Self::Content)))
    }

    pub fn read(&self) -> Result<String> {
        match self {
            Self::Path(path) => read_text(path).context("sync_config.path, which is relative to the config file"),
            Self::Content(text) | Self::Base64(text) => Ok(text.clone()),
        }
    }

    /// Where the rules are, for messages.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => path.display().to_string(),
            Self::Content(_) => "sync_config.content".into(),
            Self::Base64(_) => "the base64 rules".into(),
        }
    }
}
