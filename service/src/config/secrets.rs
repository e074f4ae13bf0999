//! The values of `!env` variables that `sakia init` keeps beside a config.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::text::read_text;

/// Lies beside the config, and holds a project's secrets.
pub const PRIVATE_FOLDER: &str = ".sakia";

/// Empty if the file does not exist.
pub fn read(folder: &Path) -> Result<HashMap<String, String>> {
    let path = folder.join(PRIVATE_FOLDER).join("secrets.env");
    if !path.exists() {
        return Ok(HashMap::new());
    }
    let text = read_text(&path)?;
    // The library's error repeats the line, which holds a secret.
    let variables: Result<_, _> = dotenvy::from_read_iter(text.as_bytes()).collect();
    variables.map_err(|_| anyhow!("{} has a line that is not NAME='VALUE'", path.display()))
}
