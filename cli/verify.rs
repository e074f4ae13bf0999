//! `sakia verify`: has the replicator compare MongoDB with what devices would download, and follows its progress.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia::observe::logging::escape;
use sakia::observe::verify::{self, Follower, Look, Options, Summary};
use tokio::signal::unix::{SignalKind, signal};

use super::output::{note, print, print_error, print_json};
use super::progress::Progress;

const DIFFERS: u8 = 1;
const UNFINISHED: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "The process that replicates does the work, while writes and checkpoints go on. Ctrl-C pauses it, \
    and the same command resumes it.\n\n\
    Exits with 0 if nothing differs or all is repaired, 1 if something differs, and 2 if it could not finish."
)]
pub struct Args {
    /// Mend what differs
    #[arg(long)]
    repair: bool,
    /// Read at most this many rows a second
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(i64).range(1..))]
    rate: Option<i64>,
    /// Start over, rather than resume an unfinished verification
    #[arg(long)]
    restart: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let summary = match self.verify(config).await {
            Ok(summary) => summary,
            Err(error) => {
                print_error(&error);
                return Ok(UNFINISHED.into());
            }
        };
        if self.json {
            print_json(&summary);
        } else {
            print_text(&summary);
        }
        Ok(match summary {
            Summary { error: Some(_), .. } => UNFINISHED.into(),
            Summary { unrepaired: 1.., .. } => DIFFERS.into(),
            _ => ExitCode::SUCCESS,
        })
    }

    async fn verify(&self, config: &ConfigArgs) -> Result<Summary> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let storage = connect(&config.load()?).await?;
        let options = Options { repairs: self.repair, rate: self.rate, restarts: self.restart };
        let mut follower = verify::request(&storage, options).await?;
        if follower.is_resumed {
            note("Resuming the verification that was under way.");
        }
        tokio::select! {
            summary = follow(&mut follower) => return summary,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Err(follower.pause("it was interrupted").await)
    }
}

async fn follow(follower: &mut Follower) -> Result<Summary> {
    let mut progress = Progress::new();
    loop {
        match follower.next().await? {
            Look::Finished(summary) => return Ok(summary),
            Look::Running { stage, detail, done, total } => progress.show(stage, &escape(&detail), done, total),
        }
    }
}

fn print_text(summary: &Summary) {
    summary.differences.iter().for_each(|difference| print(escape(&difference.to_string())));
    if summary.found > summary.differences.len() as u64 {
        print(format!("and {} more", summary.found - summary.differences.len() as u64));
    }
    let took = HumanDuration(Duration::from_millis((summary.finished_at_ms - summary.started_at_ms).max(0) as u64));
    print(format!("Verified {} in {took}: {}.", summary.extent(), escape(&summary.verdict)));
    if summary.unrepaired > 0 {
        print("Run `sakia verify --repair` to mend what differs.");
    }
}
