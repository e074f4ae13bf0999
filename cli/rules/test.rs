//! `sakia rules test`: checks a rule file against a file of documents and expectations.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use sakia::config::read_text;
use sakia::observe::logging::escape;
use sakia::rule_tests::{TestFile, Verdict};

use super::report::load;
use crate::output::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "It needs no database. Exits with 1 if a test fails.")]
pub struct Args {
    /// The rule file
    #[arg(default_value = "sync.yaml")]
    file: PathBuf,
    /// The documents and expectations [default: FILE, with .test.yaml for its extension]
    #[arg(long, value_name = "FILE")]
    tests: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let rules = load(&self.file)?;
        let path = self.tests.unwrap_or_else(|| self.file.with_extension("test.yaml"));
        let tests = TestFile::parse(&read_text(&path)?).with_context(|| path.display().to_string())?;
        let verdicts = tests.run(&rules, Timestamp::now());
        let failed = verdicts.iter().filter(|verdict| !verdict.differences.is_empty()).count();
        if self.json {
            print_json(&serde_json::json!({ "tests": verdicts, "failed": failed }));
        } else {
            for Verdict { name, differences } in &verdicts {
                print(format!("{} {}", if differences.is_empty() { "ok  " } else { "FAIL" }, escape(name)));
                differences.iter().for_each(|difference| print(format!("       {}", escape(difference))));
            }
            print(format!("\n{} passed, {failed} failed", verdicts.len() - failed));
        }
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
