//! The key and admin token of `sakia dev`. They are kept, so that a token pasted into an app outlives a restart.

use std::path::Path;

use anyhow::{Context, Result};
use sakia::config::read_text;
use serde::{Deserialize, Serialize};

use crate::files::{PRIVATE_FOLDER, create_secret, fresh_secret};

const FILE: &str = "dev.json";

#[derive(Serialize, Deserialize)]
pub struct Secrets {
    pub key: String,
    pub admin_token: String,
}

impl Secrets {
    /// Reads the secrets of the project that holds the rule file, and makes them the first time.
    pub fn of(rules: &Path) -> Result<Self> {
        let project = rules.parent().unwrap_or(Path::new(""));
        let path = project.join(PRIVATE_FOLDER).join(FILE);
        if !path.exists() {
            let fresh = Self { key: fresh_secret(), admin_token: fresh_secret() };
            create_secret(project, FILE, &serde_json::to_string_pretty(&fresh)?)?;
        }
        let secrets = serde_json::from_str(&read_text(&path)?).ok();
        secrets.with_context(|| format!("{} is damaged: delete it, and it is made anew", path.display()))
    }
}
