//! `sakia rules preview`: the rows that one user would get.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use bson::{Bson, RawDocumentBuf};
use sakia_rules::{Collection, Document, Limits, Preview, PreviewRow, Request, Rules, Subscription};
use sakia_source::Source;
use serde_json::{Map, Value, json};

use super::live;
use super::report::{count, load};
use crate::cli::output::{note, print, print_json};
use crate::config::{self, ConfigArgs, read_text};
use crate::observe::logging::escape;

const PROBLEMS_MAX: usize = 100;
const CELL_WIDTH_MAX: usize = 40;

type Object = Map<String, Value>;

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
    /// How many rows of each table to list; --json lists all
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
pub struct Previewed {
    pub rows: BTreeSet<PreviewRow>,
    pub buckets: usize,
    /// The first documents and subscriptions that lost rows to an error.
    pub problems: BTreeSet<String>,
}

impl Previewed {
    pub fn feed(&mut self, preview: &mut Preview, collection: &Collection, bytes: &[u8]) {
        let document = Document::new(bytes, jiff::Timestamp::now().as_second());
        for problem in preview.feed(collection, &document, |row| _ = self.rows.insert(row)) {
            if self.problems.len() < PROBLEMS_MAX {
                self.problems.insert(format!("document {} of {}: {problem}", document.describe_id(), collection.name));
            }
        }
    }

    pub fn finish(mut self, preview: &Preview) -> Self {
        let Some(resolution) = preview.resolution() else { return self };
        self.buckets = resolution.buckets.len();
        for stream in &resolution.streams {
            self.problems.extend(stream.errors.iter().map(|(_, error)| format!("stream {}: {error}", stream.name)));
        }
        self
    }
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let rules = load(&self.file)?;
        let request = Request {
            subscriptions: self.subscribe.iter().map(|text| subscription(&rules, text)).collect::<Result<_>>()?,
            claims: self.claims,
            parameters: self.parameters.unwrap_or_default(),
            include_defaults: !self.no_defaults,
        };
        let limits =
            |limits: &config::Limits| Limits { buckets: limits.buckets, lookup_results: limits.lookup_results };
        let previewed = match &self.documents {
            Some(path) => {
                let configured = if config.is_given() { config.load()?.limits } else { config::Limits::default() };
                from_file(path, &self.database, Preview::new(&rules, &request, limits(&configured)))?
            }
            None => {
                let config =
                    config.load().context("name the documents with --documents FILE, or a database with -c")?;
                live::rows(&Source::connect(config.require_source()?), &rules, &request, limits(&config.limits)).await?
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

pub fn parse_object(text: &str) -> Result<Object, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"expected a JSON object, such as '{{"sub":"ann"}}' ({error})"#))
}

pub fn subscription(rules: &Rules, text: &str) -> Result<Subscription> {
    // A stream's name may hold `=` too.
    let is_stream = |name: &str| rules.streams().iter().any(|stream| stream.name == name);
    let ends = || text.match_indices('=').map(|(at, _)| at).chain([text.len()]);
    let end = ends().rfind(|end| is_stream(&text[..*end])).or_else(|| ends().next()).unwrap_or(text.len());
    let stream = text[..end].to_owned();
    if !is_stream(&stream) {
        note(format!("warning: the rules have no stream `{}`", escape(&stream)));
    }
    let parameters = text.get(end + 1..).map(parse_object).transpose().map_err(anyhow::Error::msg);
    let parameters = parameters.with_context(|| format!("the parameters of --subscribe {stream}"))?;
    Ok(Subscription { stream, parameters, priority: None })
}

fn from_file(path: &Path, default_database: &str, mut preview: Preview) -> Result<Previewed> {
    let collections = parse_documents(&read_text(path)?).with_context(|| format!("cannot read {}", path.display()))?;
    let mut previewed = Previewed::default();
    while preview.next_pass()?.is_some() {
        for (key, documents) in &collections {
            let (database, name) = key.split_once('.').unwrap_or((default_database, key));
            let collection = Collection { database, name, is_default_database: database == default_database };
            documents.iter().for_each(|document| previewed.feed(&mut preview, &collection, document.as_bytes()));
        }
    }
    Ok(previewed.finish(&preview))
}

fn parse_documents(text: &str) -> Result<Vec<(String, Vec<RawDocumentBuf>)>> {
    const SHAPE: &str = r#"expected JSON such as {"cards": [{"_id": "c1"}]}"#;
    let collections: Object = serde_json::from_str(text).context(SHAPE)?;
    let document = |value: Value| match Bson::try_from(value)? {
        Bson::Document(document) => Ok(RawDocumentBuf::try_from(&document)?),
        _ => bail!("it is not an object"),
    };
    let collection = |(name, documents): (String, Value)| {
        let Value::Array(documents) = documents else { bail!("`{name}` does not hold a list: {SHAPE}") };
        let numbered = |(value, number)| document(value).with_context(|| format!("document {number} of `{name}`"));
        let documents = documents.into_iter().zip(1..).map(numbered).collect::<Result<_>>()?;
        Ok((name, documents))
    };
    collections.into_iter().map(collection).collect()
}

/// Rows of id and data as aligned columns.
fn table(rows: &[(&str, &str)], limit: usize) -> String {
    let parse = |(id, data): &(&str, &str)| {
        let mut row: Object = serde_json::from_str(data).unwrap_or_default();
        row.shift_insert(0, "id".into(), (*id).into());
        row
    };
    let shown: Vec<_> = rows.iter().take(limit).map(parse).collect();
    let mut seen = BTreeSet::new();
    let names: Vec<_> = shown.iter().flat_map(Object::keys).filter(|name| seen.insert(*name)).collect();
    let value = |value: &Value| value.as_str().map_or_else(|| cell(&value.to_string()), cell);
    let mut lines = vec![names.iter().map(|name| cell(name)).collect::<Vec<_>>()];
    lines.extend(
        shown.iter().map(|row| names.iter().map(|name| row.get(*name).map(value).unwrap_or_default()).collect()),
    );
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..names.len()).map(width).collect();
    let mut text = String::new();
    for line in &lines {
        let padded: String = line.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
        text = text + padded.trim_end() + "\n";
    }
    if rows.len() > limit { format!("{text}  and {} more\n", rows.len() - limit) } else { text }
}

fn cell(text: &str) -> String {
    let text = escape(text);
    match text.chars().nth(CELL_WIDTH_MAX) {
        Some(_) => text.chars().take(CELL_WIDTH_MAX - 1).chain(['…']).collect(),
        None => text.into_owned(),
    }
}
