//! `sakia rules plan --as`: how one user's rows would change.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use indicatif::HumanCount;
use sakia::config::Config;
use sakia::observe::logging::escape;
use sakia::preview::{Previewed, from_source};
use sakia_rules::{Preview, Request, Rules};
use sakia_source::Source;
use sakia_sync::refusal::excerpt;
use serde::Serialize;
use serde_json::{Map, Value};

use super::request::{parse_object, subscription};
use crate::output::print;

/// Each row's data by table and id. Several buckets can give a row different data.
type Rows<'a> = BTreeMap<(&'a str, &'a str), BTreeSet<&'a str>>;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Also show the rows that this user would gain and lose: claims as JSON, or a user id. Reads whole collections
    #[arg(long = "as", value_name = "CLAIMS", value_parser = parse_claims)]
    claims: Option<Map<String, Value>>,
    /// That user's connection parameters
    #[arg(long, value_name = "JSON", value_parser = parse_object, requires = "claims")]
    parameters: Option<Map<String, Value>>,
    /// A stream that the user subscribes to, with its parameters; may be repeated
    #[arg(long, value_name = "NAME[=JSON]", requires = "claims")]
    subscribe: Vec<String>,
    /// How many rows of each kind to list
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: usize,
}

#[derive(Serialize)]
pub struct Impact {
    gained: RowList,
    lost: RowList,
    changed: RowList,
    /// What the new rules would withhold.
    problems: BTreeSet<String>,
}

#[derive(Serialize)]
struct RowList {
    count: usize,
    rows: Vec<ListedRow>,
}

#[derive(Serialize)]
struct ListedRow {
    table: String,
    id: String,
    data: String,
}

fn parse_claims(text: &str) -> Result<Map<String, Value>, String> {
    if text.trim_start().starts_with('{') {
        parse_object(text)
    } else {
        Ok(Map::from_iter([("sub".into(), text.into())]))
    }
}

impl Args {
    /// Gives `None` unless `--as` names a user.
    pub async fn measure(
        self,
        config: &Config,
        source: &Source,
        old: Option<&Rules>,
        new: &Rules,
    ) -> Result<Option<Impact>> {
        let Some(claims) = self.claims else { return Ok(None) };
        let request = Request {
            claims,
            parameters: self.parameters.unwrap_or_default(),
            include_defaults: true,
            subscriptions: self.subscribe.iter().map(|text| subscription(new, text)).collect::<Result<_>>()?,
        };
        let limits = config.limits.of_request();
        let now = jiff::Timestamp::now().as_second();
        let before = match old {
            Some(old) => {
                from_source(source, Preview::new(old, &request, limits), now).await.context("under the active rules")?
            }
            None => Previewed::default(),
        };
        let after =
            from_source(source, Preview::new(new, &request, limits), now).await.context("under the new rules")?;
        let old_rows = by_id(&before);
        let new_rows = by_id(&after);
        let list = |rows: &Rows, others: &Rows, test: fn(&BTreeSet<&str>, Option<&BTreeSet<&str>>) -> bool| {
            let chosen: Vec<_> = rows.iter().filter(|(key, data)| test(data, others.get(key))).collect();
            let rows = chosen.iter().take(self.limit).map(|((table, id), data)| ListedRow {
                table: table.to_string(),
                id: id.to_string(),
                data: data.last().map(ToString::to_string).unwrap_or_default(),
            });
            RowList { count: chosen.len(), rows: rows.collect() }
        };
        Ok(Some(Impact {
            gained: list(&new_rows, &old_rows, |_, other| other.is_none()),
            lost: list(&old_rows, &new_rows, |_, other| other.is_none()),
            changed: list(&new_rows, &old_rows, |data, other| other.is_some_and(|other| other != data)),
            problems: after.problems.clone(),
        }))
    }
}

fn by_id(previewed: &Previewed) -> Rows<'_> {
    let mut rows = Rows::new();
    for row in &previewed.rows {
        rows.entry((&row.table, &row.id)).or_default().insert(&row.data);
    }
    rows
}

impl Impact {
    pub fn print(&self) {
        let [gained, lost, changed] =
            [&self.gained, &self.lost, &self.changed].map(|listed| HumanCount(listed.count as u64));
        print(format!("\nRows of this user: {gained} gained, {lost} lost, {changed} changed."));
        for (sign, RowList { count, rows }) in [('+', &self.gained), ('-', &self.lost), ('~', &self.changed)] {
            for ListedRow { table, id, data } in rows {
                print(escape(&excerpt(&format!("  {sign} {table} {id} {data}"))));
            }
            if *count > rows.len() {
                print(format!("  {sign} and {} more", HumanCount((count - rows.len()) as u64)));
            }
        }
        self.problems.iter().for_each(|problem| print(format!("warning: {}", escape(problem))));
    }
}
