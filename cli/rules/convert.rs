//! `sakia rules convert`: bucket definitions to edition 3 streams.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia::config::read_text;
use sakia_rules::Converted;
use serde_json::json;

use super::report::render_all;
use crate::output::{note, print, print_json};

#[derive(clap::Args)]
#[command(after_help = "Every client gets the same rows as before. The file is left as it is, and its YAML comments \
    are not carried over.\n\nExits with 1, and says why, if the rules are invalid or have no exact form.")]
pub struct Args {
    /// A rule file in edition 1 or 2
    file: PathBuf,
    /// Print JSON, with the new file under "rules"
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let name = self.file.display().to_string();
        let old = read_text(&self.file)?;
        let Converted { text, errors, warnings } = sakia_rules::convert(&old);
        if self.json {
            print_json(&json!({ "rules": text, "errors": errors, "warnings": warnings }));
            return Ok(if text.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        if !errors.is_empty() || !warnings.is_empty() {
            note(render_all(&name, &old, &errors, &warnings) + "\n");
        }
        print(text.with_context(|| format!("cannot convert {name}"))?.trim_end());
        Ok(ExitCode::SUCCESS)
    }
}
