//! `sakia rules fix`: rewrites the names and conditions that are refused because they may leak or lose rows.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia::config::{ConfigArgs, decode_text, read_text};
use sakia::deploy::{audit, survey};
use sakia::observe::logging::escape;
use sakia_rules::{Fixed, Sample, Slip};
use sakia_source::Source;
use similar::TextDiff;

use super::report::{count, render_all};
use crate::output::{note, print, print_exactly};

/// A round finds the spelling of databases, the next that of their collections, and the last that of the fields.
const SAMPLING_ROUNDS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "An unquoted name with a capital gets quotes or, with -c, the spelling that MongoDB has. \
    A negation that a token would meet by lacking a claim comes to need that claim. A column that hides a field \
    moves behind `*`. With -c, a name that hides nothing becomes what the documents suggest. Comments and layout stay.\n\n\
    Prints the diff. Exits with 1 if the file still has errors.")]
pub struct Args {
    /// The rule file
    file: PathBuf,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let name = self.file.display().to_string();
        let before = read_text(&self.file)?;
        // With its own line endings and byte order mark.
        let saved = fs::read_to_string(&self.file).with_context(|| format!("cannot read {name}"))?;
        let source = match config.is_given() {
            true => Some(Source::connect(config.load()?.require_source()?)),
            false => None,
        };
        let (samples, slips) = match &source {
            Some(source) => examine(source, &before).await?,
            None => Default::default(),
        };
        let Fixed { text, guesses } = sakia_rules::fix(&saved, &samples, &slips);
        let after = decode_text(text.as_bytes())?;
        if text != saved {
            overwrite(&self.file, &text).with_context(|| format!("cannot write {name}"))?;
            print_exactly(&TextDiff::from_lines(&before, &after).unified_diff().header(&name, &name).to_string());
        }
        guesses.iter().for_each(|guess| note(format!("note: {}", escape(&guess.to_string()))));

        let errors = audit::compile(source.as_ref(), &after).await.errors;
        if !errors.is_empty() {
            note(render_all(&name, &after, &errors, &[]) + "\n");
            note(format!("{name} still has {} to mend by hand", count(errors.len(), "error")));
            return Ok(ExitCode::FAILURE);
        }
        match text == saved {
            true => print(format!("{name} needs no fix")),
            false => note(format!("{name} is fixed. `sakia rules plan` shows what deploying it would change")),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Samples what the rules read as they stand, and under each spelling that a fix may give them. The slips are those
/// that are left with the last spelling.
async fn examine(source: &Source, text: &str) -> Result<(Vec<Sample>, Vec<Slip>)> {
    let mut samples = Vec::new();
    let mut sampled = Vec::new();
    let mut slips = Vec::new();
    for round in 0..=SAMPLING_ROUNDS {
        let spelling = if round == 0 { text.to_owned() } else { sakia_rules::fix(text, &samples, &[]).text };
        // Without the names that the file reads, the source cannot be asked, and a guess is not what -c is for.
        let compiled = sakia_rules::compile_stored(&spelling);
        let rules = compiled.rules.with_context(|| format!("mend this first: {}", compiled.errors[0]))?;
        if !sampled.contains(&rules.patterns()) {
            samples.extend(survey::samples(source, &rules).await.context("cannot sample MongoDB")?);
            sampled.push(rules.patterns());
        }
        if round == SAMPLING_ROUNDS {
            slips = audit::find_slips(source, &rules).await.context("cannot sample MongoDB")?.slips();
        }
    }
    Ok((samples, slips))
}

/// Into the same file, which may be a link or a mount, and without emptying it first.
fn overwrite(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}
