//! `sakia rules check`: every error and warning in a rule file.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use sakia::config::{ConfigArgs, read_text};
use sakia::deploy::audit::{count_withheld, find_slips};
use sakia::deploy::buckets::BucketEstimate;
use sakia::deploy::survey;
use sakia::observe::logging::escape;
use sakia::uploads::missing_indexes;
use sakia_rules::{Compiled, Diagnostic};
use sakia_source::Source;
use serde_json::json;

use super::report::{count, render};
use crate::output::{note, print, print_json};

const READING_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "Needs no database. With -c it also reads MongoDB, for missing collections and fields and for \
    names that hide nothing, and counts the documents that the rules withhold.\n\n\
    Exits with 1 on an error, and with 0 on warnings alone.")]
pub struct Args {
    /// The rule file
    file: PathBuf,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// With -c, read every document, even if that takes more than a minute
    #[arg(long)]
    all: bool,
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
        let mut buckets = None;
        if config.is_given() {
            let config = config.load()?;
            let source = Source::connect(config.require_source()?);
            let time = (!self.all).then_some(READING_TIME);
            check_data(&source, &text, time, &mut compiled).await.context("cannot sample MongoDB")?;
            if let Some(rules) = &compiled.rules {
                let estimate = BucketEstimate::read(&source, rules, config.limits.buckets).await;
                buckets = Some(estimate.context("cannot read MongoDB")?);
            }
        }
        let errors = compiled.errors.len();
        let warnings = compiled.warnings.len();
        if self.json {
            let mut report = json!({ "errors": compiled.errors, "warnings": compiled.warnings });
            buckets.iter().for_each(|buckets| report["buckets"] = json!(buckets));
            print_json(&report);
        } else {
            let name = self.file.display().to_string();
            if errors + warnings > 0 {
                print(render(&name, &text, &compiled) + "\n");
            }
            for sentence in compiled.rules.iter().flat_map(|rules| rules.review_writes()) {
                print(format!("note: {}", escape(&sentence)));
            }
            buckets.iter().flat_map(BucketEstimate::sentences).for_each(|sentence| print(escape(&sentence)));
            let verdict = match &compiled.rules {
                Some(rules) => format!("is valid: {}", count(rules.streams().len(), "stream")),
                None => format!("is invalid: {}", count(errors, "error")),
            };
            print(format!("{name} {verdict}, {}", count(warnings, "warning")));
        }
        Ok(if errors > 0 || (self.strict && warnings > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// Rules that are only refused are checked too, since that is how they keep running after an upgrade.
async fn check_data(source: &Source, text: &str, time: Option<Duration>, compiled: &mut Compiled) -> Result<()> {
    let Some(rules) = sakia_rules::compile_stored(text).rules else { return Ok(()) };
    let samples = survey::samples(source, &rules).await?;
    let mut audit = find_slips(source, &rules).await?;
    let unfinished = count_withheld(source, &rules, &mut audit, time).await?;
    compiled.refuse(audit.errors());
    compiled.warn([rules.check_samples(&samples), audit.warnings()].concat());
    let of_whole_file = |message| Diagnostic { message, hint: None, span: 0..0, line: 1, column: 1 };
    compiled.warn(missing_indexes(source.settings(), &rules).await.into_iter().map(of_whole_file).collect());
    if !unfinished.is_empty() {
        let names = escape(&unfinished.join(", ")).to_string();
        note(format!("note: only a part of {names} was read, so more may be withheld. --all reads every document"));
    }
    Ok(())
}
