//! `sakia rules preview`: the rows that one user would get.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use sakia::config::ConfigArgs;
use sakia::observe::logging::escape;
use sakia::preview::{Documents, from_source, parse_time};
use sakia_rules::{Preview, Request};
use sakia_source::Source;
use serde_json::json;

use super::report::{count, load};
use super::request::{Object, parse_object, subscription};
use super::table::table;
use crate::output::{note, print, print_json};

#[derive(clap::Args)]
#[command(after_help = "Without --documents it reads whole collections from the MongoDB of the config.\n\n\
    Example: sakia rules preview sync.yaml --claims '{\"sub\":\"ann\"}' --subscribe 'board={\"id\":\"b1\"}' -c sakia.yaml")]
pub struct Args {
    /// The rule file
    file: PathBuf,
    /// The claims of the user's token
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    claims: Object,
    /// The connection's parameters
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    parameters: Option<Object>,
    /// Subscribe to a stream, with parameters; may be repeated
    #[arg(long, value_name = "NAME[=JSON]")]
    subscribe: Vec<String>,
    /// Leave out the streams that clients get by default
    #[arg(long)]
    no_defaults: bool,
    /// A JSON object that maps "collection" or "database.collection" to a list of Extended JSON documents
    #[arg(long, value_name = "FILE")]
    documents: Option<PathBuf>,
    /// The name of the default database in --documents
    #[arg(long, value_name = "NAME", requires = "documents", default_value = "app")]
    database: String,
    /// What 'now' stands for: 2030-01-31, 2030-01-31T09:00:00Z, or seconds since 1970. UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Try a write instead, changing nothing: an operation, or a list of them. Exits with 1 if it is refused
    #[arg(long, value_name = "JSON", conflicts_with_all = ["documents", "subscribe", "parameters"])]
    upload: Option<String>,
    /// How many rows of each table to list; --json lists all
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let rules = load(&self.file)?;
        if let Some(crud) = &self.upload {
            let now = bson::DateTime::from_millis(self.at.unwrap_or_else(Timestamp::now).as_millisecond()).into();
            let previewed = super::upload::preview(&config.load()?, &rules, &self.claims, crud, now).await?;
            if self.json {
                previewed.print_json()
            } else {
                previewed.print()
            }
            return Ok(previewed.exit_code());
        }
        let request = Request {
            subscriptions: self.subscribe.iter().map(|text| subscription(&rules, text)).collect::<Result<_>>()?,
            claims: self.claims,
            parameters: self.parameters.unwrap_or_default(),
            include_defaults: !self.no_defaults,
        };
        let now = self.at.unwrap_or_else(Timestamp::now).as_second();
        let previewed = match &self.documents {
            Some(path) => {
                let configured = if config.is_given() { config.load()?.limits } else { sakia_sync::Limits::default() };
                Documents::read(path)?.preview(
                    &self.database,
                    Preview::new(&rules, &request, configured.of_request()),
                    now,
                )?
            }
            None => {
                let config =
                    config.load().context("name the documents with --documents FILE, or a database with -c")?;
                from_source(
                    &Source::connect(config.require_source()?),
                    Preview::new(&rules, &request, config.limits.of_request()),
                    now,
                )
                .await?
            }
        };
        let rows: BTreeSet<_> = previewed.rows.iter().map(|row| (&*row.table, &*row.id, &*row.data)).collect();
        if self.json {
            let rows = rows.iter().map(|(table, id, data)| json!({ "table": table, "id": id, "data": data }));
            let rows: Vec<_> = rows.collect();
            print_json(&json!({ "rows": rows, "buckets": previewed.buckets, "problems": previewed.problems }));
            return Ok(ExitCode::SUCCESS);
        }
        let mut tables: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        rows.iter().for_each(|(table, id, data)| tables.entry(table).or_default().push((*id, *data)));
        for (name, rows) in tables {
            print(format!("{} ({})\n{}", escape(name), count(rows.len(), "row"), table(&rows, self.limit)));
        }
        print(format!("{} in {}", count(rows.len(), "row"), count(previewed.buckets, "bucket")));
        previewed.problems.iter().for_each(|problem| note(format!("warning: {}", escape(problem))));
        let is_subscribed = |name: &str| request.subscriptions.iter().any(|subscription| subscription.stream == name);
        let idle = rules.streams().iter().filter(|stream| !stream.is_default && !is_subscribed(&stream.name));
        let idle: Vec<_> = idle.map(|stream| escape(&stream.name)).collect();
        if !idle.is_empty() {
            note(format!("note: these streams sync only with --subscribe: {}", idle.join(", ")));
        }
        Ok(ExitCode::SUCCESS)
    }
}
