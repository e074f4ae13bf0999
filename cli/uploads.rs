//! `sakia uploads`: the work that was refused and kept, and applying it again.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sakia::config::{Config, ConfigArgs};
use sakia::observe::logging::escape;
use sakia::uploads::{KeptWork, Replay, Report};
use sakia_rules::writes::Mapping;
use sakia_uploads::{Filter, Kept, Order, Replayed, Uploader};
use serde_json::{Value, json};

use super::output::{is_confirmed, note, print, print_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the uploads that were not applied, the newest first
    List(List),
    /// Apply them again, each once and in order, as their users and under the active rules
    Replay(ReplayArgs),
}

#[derive(clap::Args)]
struct Choice {
    /// Only this user's, as the `sub` of their tokens
    #[arg(long)]
    user: Option<String>,
    /// Only transactions that write to this table of the device
    #[arg(long)]
    table: Option<String>,
    /// Only what this rule refused, such as todos.columns
    #[arg(long)]
    rule: Option<String>,
    /// Only from this time on: 2027-03-09, 2027-03-09T07:00Z, or an age such as 2h or 3d
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<i64>,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    choice: Choice,
    /// How many to list
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print JSON, with the operations
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "It first says what it would do. What is skipped or refused again stays kept, and is no failure. \
    After a failure it can be run again."
)]
pub struct ReplayArgs {
    #[command(flatten)]
    choice: Choice,
    /// Also apply the work of revoked users, and write over fields that have changed since
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        config.require_source()?;
        let uploader = config.uploader().expect("the config names a source");
        match self {
            Self::List(args) => args.run(&uploader).await?,
            Self::Replay(args) => args.run(&config, &uploader).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Choice {
    fn into_filter(self) -> Filter {
        Filter {
            user: self.user,
            tables: Vec::from_iter(self.table),
            ids: Vec::new(),
            rule: self.rule,
            since_ms: self.since,
            until_ms: self.until,
        }
    }
}

/// In milliseconds since 1970. With no zone it is UTC.
fn time(text: &str) -> Result<i64, &'static str> {
    let ago = |(unit, seconds): (char, i64)| {
        let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
        Some(Timestamp::now().as_millisecond() - i64::from(count) * seconds * 1000)
    };
    let age = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(ago);
    age.or_else(|| Mapping::parse_date(text)).ok_or("write a time such as 2027-03-09T07:00Z, or an age such as 2h")
}

impl List {
    async fn run(self, uploader: &Uploader) -> Result<()> {
        let list = uploader.kept(&self.choice.into_filter(), Order::NewestFirst, self.limit as usize).await?;
        if self.json {
            print_json(&json!({ "kept": list.work.iter().map(to_json).collect::<Value>(), "has_more": list.has_more }));
            return Ok(());
        }
        for work in list.work.iter().map(KeptWork::of) {
            print(format!("{}\n  {}: {}", heading(&work), escape(&work.rule), escape(&work.message)));
        }
        if list.has_more {
            print("There is more. Raise --limit, or go on with --until.");
        } else if list.work.is_empty() {
            print("No kept work matches.");
        }
        Ok(())
    }
}

fn to_json(kept: &Kept) -> Value {
    let (mut json, crud) = (json!(KeptWork::of(kept)), kept.crud());
    json["crud"] = serde_json::from_str(&crud).unwrap_or_else(|_| crud.into());
    json
}

fn heading(KeptWork { at, user, summary, .. }: &KeptWork) -> String {
    escape(&format!("{at}  {user}  {summary}")).to_string()
}

impl ReplayArgs {
    async fn run(self, config: &Config, uploader: &Uploader) -> Result<()> {
        let storage = sakia::connect(config).await?;
        let replay = Replay::new(uploader, &storage, &self.choice.into_filter(), self.force).await?;
        let mut foreseen = Tally::default();
        replay.preview(|report| foreseen.add(&report, "would be ")).await?;
        if replay.has_more() {
            note("More work matches than one replay takes. Run it again for the rest, with --since.");
        }
        print(foreseen.sentence("would be"));
        if foreseen.applied == 0 {
            return Ok(());
        }
        if foreseen.refused > 0 {
            print("Those that would be refused are tried too, since they may need what earlier ones write.");
        }
        ensure!(self.yes || is_confirmed("Apply them?")?, "nothing is applied. Answer yes, or give --yes");
        print("");
        let mut done = Tally::default();
        let result = replay.apply(|report| done.add(&report, "")).await;
        print(done.sentence("were"));
        result.context("the replay has stopped, and the rest stays kept")
    }
}

#[derive(Default)]
struct Tally {
    applied: usize,
    refused: usize,
    skipped: usize,
}

impl Tally {
    /// Prints the report too.
    fn add(&mut self, Report { work, result }: &Report, mood: &str) {
        let (count, words) = match result {
            Replayed::Applied => (&mut self.applied, "applied".to_owned()),
            Replayed::PartlyApplied { missing } => {
                (&mut self.applied, format!("applied, but for {missing} of its edits, whose documents are missing"))
            }
            Replayed::Missing => (&mut self.refused, "refused again: its document is missing".to_owned()),
            Replayed::Refused(why) => (&mut self.refused, format!("refused again: {why}")),
            Replayed::Skipped(why) => (&mut self.skipped, format!("skipped: {why}")),
        };
        *count += 1;
        print(format!("{}\n  {mood}{}", heading(work), escape(&words)));
    }

    fn sentence(&self, verb: &str) -> String {
        match *self {
            Self { applied: 0, refused: 0, skipped: 0 } => "There is nothing to apply.".to_owned(),
            Self { applied, refused, skipped } => {
                let hint = if skipped > 0 { " See --force." } else { "" };
                format!(
                    "Transactions that {verb} applied: {applied}; refused again: {refused}; skipped: {skipped}.{hint}"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_day_a_moment_or_an_age() {
        for text in ["2027-03-09", "2027-03-09 00:00", "2027-03-09T00:00Z", "2027-03-09T02:00+02:00"] {
            assert_eq!(time(text), Ok(1_804_550_400_000), "{text}");
        }
        let days_ago = |text| (time(text).unwrap() - Timestamp::now().as_millisecond()).abs() / 86_400_000;
        assert_eq!([days_ago("3d"), days_ago("48h")], [3, 2]);
        assert!(time("yesterday").is_err());
    }
}
