//! `sakia rules check`: every error and warning in a rule file.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia::config::{ConfigArgs, read_text};
use sakia::deploy::survey;
use sakia_source::Source;
use serde_json::json;

use super::report::{count, render};
use crate::output::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "Needs no database. With -c it also samples MongoDB, for missing collections and fields, \
    and for documents that the rules cannot evaluate.\n\nExits with 1 on an error, and with 0 on warnings alone.")]
pub struct Args {
    /// The rule file
    file: PathBuf,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let text = match read_text(&self.file) {
            Err(error) if self.json => {
                let error = json!({ "message": format!("{error:#}"), "hint": null, "line": 1, "column": 1 });
                print_json(&json!({ "errors": [error], "warnings": [] }));
                return Ok(ExitCode::FAILURE);
            }
            text => text?,
        };
        let mut compiled = sakia_rules::compile(&text);
        if let Some(rules) = compiled.rules.as_ref().filter(|_| config.is_given()) {
            let source = Source::connect(config.load()?.require_source()?);
            let samples = survey::samples(&source, rules).await.context("cannot sample MongoDB")?;
            compiled.warnings.extend(rules.check_samples(&samples));
            compiled.warnings.sort_by_key(|warning| warning.span.start);
        }
        let errors = compiled.errors.len();
        let warnings = compiled.warnings.len();
        if self.json {
            print_json(&json!({ "errors": compiled.errors, "warnings": compiled.warnings }));
        } else {
            let name = self.file.display().to_string();
            if errors + warnings > 0 {
                print(render(&name, &text, &compiled) + "\n");
            }
            for sentence in compiled.rules.iter().flat_map(|rules| rules.review_writes()) {
                print(format!("note: {}", sakia::observe::logging::escape(&sentence)));
            }
            let verdict = match &compiled.rules {
                Some(rules) => format!("is valid: {}", count(rules.streams().len(), "stream")),
                None => format!("is invalid: {}", count(errors, "error")),
            };
            print(format!("{name} {verdict}, {}", count(warnings, "warning")));
        }
        Ok(if errors > 0 || (self.strict && warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}
