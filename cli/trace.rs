//! `sakia trace`: why a document is, or is not, on a user's device.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use sakia::config::ConfigArgs;
use sakia::observe::logging::escape;
use sakia::trace::{DeviceForm, Trace, TraceQuestion, Tracer};
use sakia::uploads::add_to_trace;
use sakia_source::Source;
use sakia_sync::refusal::Refusal;

use super::output::{print, print_json};

#[derive(clap::Args)]
#[command(after_help = "Example: sakia trace todos 42 --user ann --subscribe 'list={\"id\":\"a\"}' -c sakia.yaml")]
pub struct Args {
    /// The collection, or DATABASE.COLLECTION
    collection: String,
    /// The document's _id: text, a number, an ObjectId's hex digits, a UUID or Extended JSON
    #[arg(allow_negative_numbers = true)]
    id: String,
    /// The `sub` of the user's token; without a user, only the document's buckets are shown
    #[arg(long)]
    user: Option<String>,
    /// The token's other claims, or the token itself
    #[arg(long, value_name = "JSON")]
    claims: Option<String>,
    /// The connection's parameters
    #[arg(long, value_name = "JSON")]
    parameters: Option<String>,
    /// Subscribe to a stream, with parameters; may be repeated
    #[arg(long, value_name = "NAME[=JSON]")]
    subscribe: Vec<String>,
    /// Leave out the streams that clients get by default
    #[arg(long)]
    no_defaults: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let source = Source::connect(config.require_source()?);
        let storage = sakia::connect(&config).await?;
        let device = DeviceForm {
            user: self.user.unwrap_or_default(),
            claims: self.claims.unwrap_or_default(),
            parameters: self.parameters.unwrap_or_default(),
            subscriptions: self.subscribe.join(", "),
            include_defaults: !self.no_defaults,
        };
        let question = TraceQuestion { collection: self.collection, id: self.id, device };
        let tracer = Tracer::new(&storage, &config.limits);
        let traced = tracer.trace(&source, &question, Timestamp::now()).await;
        let trace = add_to_trace(traced, &question, config.uploader().as_ref(), &storage).await.map_err(in_words)?;
        if self.json {
            print_json(&trace);
        } else {
            lines(&trace).iter().for_each(|line| print(escape(line)));
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A terminal has no use for the code.
fn in_words(Refusal { description, details, .. }: Refusal) -> anyhow::Error {
    anyhow!([Some(description), details].into_iter().flatten().collect::<Vec<_>>().join(": "))
}

fn lines(trace: &Trace) -> Vec<String> {
    let mut lines = vec![trace.summary.clone()];
    lines.extend(trace.notes.iter().cloned());
    for stream in &trace.streams {
        lines.extend([String::new(), format!("Stream {}", stream.name)]);
        for placement in &stream.placements {
            let access = match placement.is_granted {
                Some(true) => "granted".to_owned(),
                Some(false) => "not granted".to_owned(),
                None if placement.conditions.is_empty() => "tied to no value of the document".to_owned(),
                None => format!("granted if `{}`", placement.conditions.join(" AND ")),
            };
            let row = &placement.row;
            let alike =
                if placement.alike > 0 { format!(" and {} more like it", placement.alike) } else { String::new() };
            lines.push(format!("  Row {} of {}, in bucket {}{alike}: {access}", row.id, row.table, placement.bucket));
            lines.extend(placement.reasons.iter().map(|reason| format!("    {reason}")));
        }
        let unlisted = stream.placement_count - stream.placements.iter().map(|each| 1 + each.alike).sum::<usize>();
        lines.extend((unlisted > 0).then(|| format!("  And {unlisted} more. Granted buckets come first.")));
        let kept_out = if stream.placement_count > 0 { "Not by one branch" } else { "Kept out" };
        lines.extend(stream.obstacles.iter().map(|obstacle| format!("  {kept_out}: {obstacle}")));
        lines.extend(stream.lookups.iter().map(|lookup| format!("  Subquery: {lookup}")));
    }
    lines
}
