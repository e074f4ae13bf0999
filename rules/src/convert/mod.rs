//! A file of edition 1 or 2 to edition 3 streams that give every client the same rows.
//!
//! Each pair of a parameter query and a data query becomes one query. A parameter that comes from the request takes
//! the place of `bucket.name`; those that come from a table become a CTE.

mod rewrite;

use std::fmt::Write;

use self::rewrite::{Needs, Parameter, Rewriter};
use crate::{
    compile::compile,
    diagnostic::{Diagnostic, Note, Notes},
    file::{self, Config, Definition},
    report::Report,
    sql::{Column, Kind, Select, Sql, quote},
};

/// The product of parameter queries and data queries can be far larger than the file.
const OUTPUT_BYTES_MAX: usize = 2 << 20;

pub struct Converted {
    /// `None` exactly when there are errors.
    pub text: Option<String>,
    pub errors: Vec<Diagnostic>,
    /// What changes, other than rows.
    pub warnings: Vec<Diagnostic>,
}

pub fn convert(text: &str) -> Converted {
    let errors = compile(text).errors;
    if !errors.is_empty() {
        return Converted { text: None, errors, warnings: Vec::new() };
    }
    let file = file::read(text, &mut Report::default());
    let mut converter = Converter {
        config: file.config,
        lower_case_text: text.to_lowercase(),
        needs: Needs::default(),
        report: Report::default(),
        bytes: 0,
    };
    let mut converted = None;
    if file.config.edition == 3 {
        converter.report.errors.add(Note::new(&(0..0), "the file is in edition 3 already"));
    } else if file.writes.is_some() {
        let note = Note::new(&(0..0), "write rules cannot be converted, since `!=` treats NULL otherwise in edition 3");
        converter
            .report
            .errors
            .add(note.hint("take `writes` out, convert the rest, and put it back once you have checked it"));
    } else {
        // The first round only finds out whether the file depends on the old JSON paths, which decides some spellings.
        converter.file(&file.definitions);
        converter.config.fixed_json_extract |= !converter.needs.json_extract;
        converted = Some(converter.file(&file.definitions));
    }
    let Report { mut errors, warnings, .. } = converter.report;
    if let Some(error) = converted.as_ref().and_then(|text| compile(text).errors.into_iter().next()) {
        errors.add(Note::new(&(0..0), format!("the rules have no form in edition 3: {}", error.message)));
    }
    let converted = converted.filter(|_| errors.is_empty());
    Converted { text: converted, errors: errors.locate(text), warnings: warnings.locate(text) }
}

struct Converter {
    config: Config,
    lower_case_text: String,
    needs: Needs,
    report: Report,
    bytes: usize,
}

/// A parameter query, ready to be put into each data query.
#[derive(Default)]
struct Grant {
    parameters: Vec<(String, Parameter)>,
    /// The CTE of the parameters that come from a table: its name and query.
    cte: Option<(String, String)>,
    condition: Option<String>,
    priority: Option<u8>,
}

impl Converter {
    fn file(&mut self, definitions: &[Definition]) -> String {
        self.bytes = 0;
        let streams: Vec<_> = definitions.iter().map(|definition| self.stream(definition)).collect();
        let Config { format, fixed_json_extract, legacy_star, legacy_errors, .. } = self.config;
        let settings = [
            (!format.iso_dates, "timestamps_iso8601: false # dates keep a space between date and time"),
            (format.whole_seconds, "timestamp_max_precision: seconds"),
            (format.json_booleans, "fixed_booleans_in_json: true"),
            (!fixed_json_extract, "fixed_json_extract: false # 'a.b' stays a path, and a JSON null the text 'null'"),
            (legacy_star && self.needs.star, "legacy_star: true # `*` still skips fields that start with `_`"),
            (
                legacy_errors && self.needs.errors,
                "legacy_errors: true # `IN` still takes only arrays, and an error withholds the document",
            ),
        ];
        let settings: String =
            settings.iter().filter(|(is_set, _)| *is_set).map(|(_, line)| format!("  {line}\n")).collect();
        let body = if streams.is_empty() { " {}\n".to_owned() } else { format!("\n{}", streams.join("\n")) };
        format!("config:\n  edition: 3\n{settings}\nstreams:{body}")
    }

    fn stream(&mut self, definition: &Definition) -> String {
        let mut grants = Vec::new();
        for (sql, select) in parsed(definition.parameters.iter().flatten()) {
            let number = grants.len();
            grants.push(self.grant(sql, select, number));
        }
        if definition.parameters.is_none() {
            grants.push(Grant::default());
        }
        let priorities = grants.iter().map(|grant| grant.priority.or(definition.priority));
        let priorities: Vec<_> = priorities.map(|priority| priority.unwrap_or(file::DEFAULT_PRIORITY)).collect();
        let priority = priorities.iter().copied().min().unwrap_or(file::DEFAULT_PRIORITY);
        if priorities.iter().any(|other| *other != priority) {
            let message = format!("a stream has one priority, so all these rows now have priority {priority}");
            self.report.warnings.add(Note::new(&definition.span, message));
        }

        let mut text = format!("  {}:\n", key(&definition.name));
        let settings = [
            (definition.is_default, "auto_subscribe: true".to_owned()),
            (priority != file::DEFAULT_PRIORITY, format!("priority: {priority}")),
            (definition.accepts_danger, "accept_potentially_dangerous_queries: true".to_owned()),
            (grants.iter().any(|grant| grant.cte.is_some()), "with:".to_owned()),
        ];
        for (_, line) in settings.iter().filter(|(is_set, _)| *is_set) {
            _ = writeln!(text, "    {line}");
        }
        for (name, query) in grants.iter().filter_map(|grant| grant.cte.as_ref()) {
            _ = writeln!(text, "      {name}: {}", scalar(query));
        }
        text += if grants.is_empty() || definition.queries.is_empty() { "    queries: []\n" } else { "    queries:\n" };
        for (sql, select) in parsed(&definition.queries) {
            for grant in &grants {
                if self.bytes > OUTPUT_BYTES_MAX {
                    return text;
                }
                let query = self.query(sql, select, grant);
                self.bytes += query.len();
                _ = writeln!(text, "      - {}", scalar(&query));
            }
        }
        text
    }

    fn rewriter<'a>(&'a mut self, sql: &'a Sql, select: &'a Select) -> Rewriter<'a> {
        let errors: &mut Notes = &mut self.report.errors;
        Rewriter::new(sql, select, self.config.fixed_json_extract, &mut self.needs, errors)
    }

    fn grant(&mut self, sql: &Sql, select: &Select, number: usize) -> Grant {
        // A CTE hides any collection or array field of its name.
        let mut name = if number == 0 { "granted".to_owned() } else { format!("granted_{}", number + 1) };
        while self
            .lower_case_text
            .split(|other: char| !other.is_alphanumeric() && other != '_')
            .any(|word| word == name)
        {
            name.push('_');
        }
        let mut grant = Grant::default();
        let mut columns = Vec::new();
        let mut rewriter = self.rewriter(sql, select);
        for column in &select.columns {
            let Column::Value { node, alias } = column else { continue };
            let own = crate::plan::column_name(sql, node, alias.as_ref());
            if let ("_priority", Kind::Literal(value)) = (own.as_str(), &*node.kind) {
                grant.priority = u8::try_from(value.to_i64()).ok();
            } else if rewriter.reads_table(node) {
                let value = rewriter.exactly(node);
                columns.push(if value == quote(&own) { value } else { format!("{value} AS {}", quote(&own)) });
                grant.parameters.push((own, Parameter::Column));
            } else {
                grant.parameters.push((own, Parameter::Value(rewriter.operand(node))));
            }
        }
        if select.from.is_empty() {
            grant.condition = select.conditions.first().map(|condition| rewriter.conjunct(condition));
        } else if columns.is_empty() {
            grant.condition = Some(format!("EXISTS (SELECT 1 {})", rewriter.tail()));
        } else {
            grant.cte = Some((name, format!("SELECT {} {}", columns.join(", "), rewriter.tail())));
        }
        grant
    }

    fn query(&mut self, sql: &Sql, select: &Select, grant: &Grant) -> String {
        let mut rewriter = self.rewriter(sql, select);
        let cte = grant.cte.as_ref().map(|(name, _)| name.as_str());
        let is_joined = rewriter.bind(&grant.parameters, cte);
        let mut query = format!("SELECT {} FROM {}", rewriter.columns(), rewriter.table());
        if let Some(cte) = cte.filter(|_| is_joined) {
            _ = write!(query, ", {cte} AS bucket");
        }
        let own = select.conditions.first().map(|condition| match grant.condition {
            Some(_) => rewriter.conjunct(condition),
            None => rewriter.condition(condition),
        });
        let conditions: Vec<_> = own.into_iter().chain(grant.condition.clone()).collect();
        if conditions.is_empty() { query } else { format!("{query} WHERE {}", conditions.join(" AND ")) }
    }
}

fn parsed<'a>(queries: impl IntoIterator<Item = &'a Sql>) -> impl Iterator<Item = (&'a Sql, &'a Select)> {
    queries.into_iter().filter_map(|sql| Some((sql, sql.select.as_ref()?)))
}

fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if is_unprintable(character) => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn key(name: &str) -> String {
    let is_plain = name.starts_with(char::is_alphabetic)
        && name.chars().all(|character| character.is_alphanumeric() || "_-".contains(character))
        && !["null", "true", "false"].contains(&name.to_lowercase().as_str());
    if is_plain { name.to_owned() } else { quoted(name) }
}

/// A query as the YAML scalar that is easiest to read.
fn scalar(query: &str) -> String {
    if query.contains(|character| is_unprintable(character) && character != '\n') {
        quoted(query)
    } else if query.contains('\n') || query.contains(": ") || query.contains(" #") {
        format!("|-\n        {}", query.replace('\n', "\n        "))
    } else {
        query.to_owned()
    }
}
