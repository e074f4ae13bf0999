//! Reads the rules, samples the collections that they read, and prints the schema.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sakia::config::{Config, ConfigArgs, RulesSource};
use sakia::deploy::survey::samples;
use sakia::observe::logging::escape;
use sakia_source::Source;

use super::languages::Language;
use super::model::Schema;
use crate::output::{note, print_exactly};
use crate::rules::report::load;

#[derive(clap::Args)]
#[command(after_help = "Samples MongoDB for the fields behind `*` and for each column's type, so run it again when \
    the rules or the documents change. It needs no Postgres.")]
pub struct Args {
    /// The rule file [default: the config's]
    file: Option<PathBuf>,
    /// The language of the client SDK
    #[arg(long)]
    lang: Language,
    /// With `--lang ts`, the SDK to import from
    #[arg(long, value_name = "NAME", default_value = "@powersync/web")]
    package: String,
    /// Sample nothing, and read no config. Types then come from the write rules alone
    #[arg(long, requires = "file")]
    offline: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let tables = match &self.file {
            Some(file) if self.offline => load(file)?.client_tables(&[]),
            _ => {
                let config = config.load().context("sampling MongoDB needs a config; to do without, pass --offline")?;
                let rules = load(self.file.as_ref().map_or_else(|| rules_path(&config), Ok)?)?;
                let source = Source::connect(config.require_source()?);
                rules.client_tables(&samples(&source, &rules).await.context("cannot sample MongoDB")?)
            }
        };
        let schema = Schema::new(tables);
        print_exactly(&self.lang.write(&schema.tables, &self.package));
        for warning in &schema.warnings {
            note(format!("warning: {}", escape(warning)));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn rules_path(config: &Config) -> Result<&PathBuf> {
    match &config.rules {
        Some(RulesSource::Path(path)) => Ok(path),
        _ => anyhow::bail!("the config names no rule file: give one, as in `sakia rules schema sync.yaml --lang ts`"),
    }
}
