//! The shape of a rule file: its keys and their types, down to the SQL text.

mod writes;

use std::collections::HashSet;

pub(crate) use self::writes::{CheckDefinition, SetDefinition, WriteDefinition};
use crate::{
    diagnostic::{Note, Span},
    repair::Quotes,
    report::Report,
    sql::{self, Sql},
    value::Format,
    yaml::{self, Content, Yaml},
};

pub(crate) const DEFAULT_PRIORITY: u8 = 3;
const CTES_MAX: usize = 500;
pub(crate) const ACCEPT_DANGER: &str = "accept_potentially_dangerous_queries";

#[derive(Default)]
pub(crate) struct File {
    pub config: Config,
    pub ctes: Vec<Cte>,
    pub definitions: Vec<Definition>,
    pub writes: Option<Vec<WriteDefinition>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Config {
    pub edition: u8,
    pub format: Format,
    pub fixed_json_extract: bool,
    /// Whether `*` behaves as in editions 1 and 2.
    pub legacy_star: bool,
    /// Whether, as in editions 1 and 2, `IN` takes only arrays and a fault costs every side of an `OR`.
    pub legacy_errors: bool,
}

pub(crate) struct Cte {
    pub name: String,
    pub span: Span,
    pub sql: Sql,
}

/// A stream or a bucket definition.
#[derive(Default)]
pub(crate) struct Definition {
    pub name: String,
    pub span: Span,
    pub is_stream: bool,
    pub is_default: bool,
    pub priority: Option<u8>,
    pub accepts_danger: bool,
    pub ctes: Vec<Cte>,
    pub parameters: Option<Vec<Sql>>,
    pub queries: Vec<Sql>,
}

struct Entry<'a> {
    key: &'a str,
    span: &'a Span,
    value: &'a Yaml,
}

fn find<'e, 'a>(entries: &'e [Entry<'a>], key: &str) -> Option<&'e Entry<'a>> {
    entries.iter().find(|entry| entry.key == key)
}

/// Reads as much as it can, so that one run reports every error.
pub(crate) fn read(text: &str, report: &mut Report) -> File {
    let is_syntax = |at: &usize| text[..*at].ends_with([':', '-', '\n']) || text[..*at].ends_with("  ");
    if let Some(at) = text.match_indices('\u{a0}').map(|(at, _)| at).find(is_syntax) {
        let note = Note::new(&(at..at + 1), "this is a no-break space, which YAML does not take for a space");
        report.warnings.add(note.hint("it often comes with text copied from a web page; type a plain space"));
    }
    match yaml::parse(text) {
        Ok(root) => FileReader { text, report, has_bucket_definitions: false }.file(&root),
        Err(note) => {
            report.errors.add(note);
            File::default()
        }
    }
}

struct FileReader<'a> {
    text: &'a str,
    report: &'a mut Report,
    has_bucket_definitions: bool,
}

impl FileReader<'_> {
    fn file(&mut self, root: &Yaml) -> File {
        let top = Entry { key: "", span: &root.span, value: root };
        let keys = ["config", "streams", "with", "bucket_definitions", "event_definitions", "writes"];
        let Some(entries) = self.record(&top, &keys) else { return File::default() };
        self.has_bucket_definitions = find(&entries, "bucket_definitions").is_some();
        let mut file = File { config: self.config(find(&entries, "config")), ..File::default() };
        let edition = file.config.edition;
        for entry in &entries {
            match entry.key {
                "with" => file.ctes = self.ctes(entry, edition),
                "writes" => file.writes = Some(self.writes(entry)),
                "event_definitions" => {
                    self.map(entry);
                    self.report.warnings.add(Note::new(entry.span, "`event_definitions` has no effect"));
                }
                "streams" if edition == 1 => self.needs_edition_3(entry),
                "bucket_definitions" if edition == 3 => {
                    let note = Note::new(entry.span, "edition 3 has no `bucket_definitions`");
                    self.report.errors.add(note.hint(match find(&entries, "streams").or(find(&entries, "with")) {
                        None => "set `edition` back to the 1 or 2 that they were written for; `sakia rules convert` then rewrites them as streams",
                        Some(_) => "move them to a file with the `edition` that they were written for, run `sakia rules convert` on it, and add its streams and config here",
                    }));
                }
                "streams" | "bucket_definitions" => {
                    if entry.key == "streams" && edition == 2 {
                        let note = Note::new(entry.span, "streams are restricted in edition 2");
                        self.report.warnings.add(note.hint("edition 3 adds joins, CTEs and `queries`"));
                    }
                    for named in self.map(entry).unwrap_or_default() {
                        file.definitions.extend(self.definition(&named, entry.key == "streams", edition));
                    }
                }
                _ => {}
            }
        }
        if find(&entries, "streams").or(find(&entries, "bucket_definitions")).is_none() {
            let key = if edition == 3 { "streams" } else { "bucket_definitions" };
            self.report.errors.add(Note::new(&root.span, format!("the file lacks `{key}`")));
        }
        let mut names = HashSet::new();
        for Definition { name, span, .. } in file.definitions.iter().filter(|each| !names.insert(&each.name)) {
            self.report.errors.add(Note::new(span, format!("`{name}` names both a stream and a bucket definition")));
        }
        file
    }

    fn config(&mut self, entry: Option<&Entry>) -> Config {
        let keys = [
            "edition",
            "timestamps_iso8601",
            "timestamp_max_precision",
            "fixed_json_extract",
            "fixed_booleans_in_json",
            "legacy_star",
            "legacy_errors",
            "versioned_bucket_ids",
            "custom_postgres_types",
            "storage_version",
            "source_table_options",
            "unstable_sqlite_expression_engine",
        ];
        let entries = entry.and_then(|entry| self.record(entry, &keys)).unwrap_or_default();
        // After a wrong edition, the one that suits the rest of the file gives the fewest false errors.
        let likely = if self.has_bucket_definitions { 2 } else { 3 };
        let edition = find(&entries, "edition").map_or(1, |entry| self.integer(entry, 1, 3).unwrap_or(likely));
        let mut flag = |key, default| find(&entries, key).and_then(|entry| self.boolean(entry)).unwrap_or(default);
        let mut config = Config {
            edition,
            format: Format {
                iso_dates: flag("timestamps_iso8601", edition >= 2),
                json_booleans: flag("fixed_booleans_in_json", false),
                ..Format::default()
            },
            fixed_json_extract: flag("fixed_json_extract", edition >= 2),
            legacy_star: flag("legacy_star", edition < 3),
            legacy_errors: flag("legacy_errors", edition < 3),
        };
        for entry in &entries {
            match entry.key {
                "versioned_bucket_ids" | "custom_postgres_types" => _ = self.boolean(entry),
                "source_table_options" => self.source_table_options(entry),
                "storage_version" if self.integer(entry, 2, 4).is_some_and(|version| version > 2) => {
                    self.report.warnings.add(Note::new(entry.span, "`storage_version` has no effect in sakia"));
                }
                "unstable_sqlite_expression_engine" if self.boolean(entry) == Some(true) => self.report.errors.add(
                    Note::new(entry.span, "sakia cannot evaluate expressions with SQLite")
                        .hint("remove this key, and check how the rules treat NULL under `!=` and `NOT`"),
                ),
                "timestamp_max_precision" => {
                    let precisions = ["seconds", "milliseconds", "microseconds", "nanoseconds"];
                    let Some(precision) = self.text(entry, entry.value) else { continue };
                    config.format.whole_seconds = precision.text == "seconds";
                    if !precisions.contains(&precision.text.as_str()) {
                        let note = Note::new(&entry.value.span, format!("unknown precision `{}`", precision.text));
                        self.report.errors.add(note.suggest(&precision.text, precisions));
                    } else if !config.format.iso_dates {
                        let note = Note::new(entry.span, "`timestamp_max_precision` needs `timestamps_iso8601: true`");
                        self.report.errors.add(note);
                    }
                }
                _ => {}
            }
        }
        config
    }

    /// Entries may only be empty: an option that is ignored could sync rows that it is meant to keep back.
    fn source_table_options(&mut self, entry: &Entry) {
        let has_content = |entry: &&Entry| !is_null(entry.value);
        let tables = Some(entry).filter(has_content).and_then(|entry| self.map(entry)).unwrap_or_default();
        for table in tables.iter().filter(has_content) {
            for Entry { key, span, .. } in self.map(table).unwrap_or_default() {
                let note = Note::new(span, format!("sakia has no source table option `{key}`"));
                self.report.errors.add(note.hint(match key.contains("filter") {
                    true => "ignoring a filter would sync more rows: move it to the `WHERE` of each query of the table",
                    false => "remove it",
                }));
            }
        }
    }

    fn definition(&mut self, named: &Entry, is_stream: bool, edition: u8) -> Option<Definition> {
        let keys: &[&str] = match is_stream {
            true => &["query", "queries", "with", "auto_subscribe", "priority", ACCEPT_DANGER],
            false => &["data", "parameters", "priority", ACCEPT_DANGER],
        };
        let entries = self.record(named, keys)?;
        let name = named.key.to_owned();
        let span = named.span.clone();
        let mut definition = Definition { name, span, is_stream, is_default: !is_stream, ..Definition::default() };
        for entry in &entries {
            match entry.key {
                "priority" => definition.priority = self.integer(entry, 0, DEFAULT_PRIORITY),
                "auto_subscribe" => definition.is_default = self.boolean(entry) == Some(true),
                ACCEPT_DANGER => definition.accepts_danger = self.boolean(entry) == Some(true),
                "with" => definition.ctes = self.ctes(entry, edition),
                "query" => definition.queries.extend(self.sql(entry, entry.value)),
                "queries" if edition < 3 => self.needs_edition_3(entry),
                "queries" | "data" => definition.queries.extend(self.queries(entry)),
                "parameters" if matches!(*entry.value.content, Content::List(_)) => {
                    definition.parameters = Some(self.queries(entry));
                }
                _ => definition.parameters = Some(self.sql(entry, entry.value).into_iter().collect()),
            }
        }
        let mut lists = entries.iter().filter(|entry| ["query", "queries", "data"].contains(&entry.key));
        if lists.next().is_none() {
            let key = if is_stream { "`query` or `queries`" } else { "`data`" };
            self.report.errors.add(Note::new(named.span, format!("`{}` lacks {key}", named.key)));
        } else if let Some(second) = lists.next() {
            self.report.errors.add(Note::new(second.span, "a stream has either `query` or `queries`, not both"));
        }
        Some(definition)
    }

    fn ctes(&mut self, entry: &Entry, edition: u8) -> Vec<Cte> {
        if edition < 3 {
            self.needs_edition_3(entry);
            return Vec::new();
        }
        let entries = self.map(entry).unwrap_or_default();
        if entries.len() > CTES_MAX {
            self.report
                .errors
                .add(Note::new(entry.span, format!("`with` holds more than the limit of {CTES_MAX} CTEs")));
            return Vec::new();
        }
        let cte = |entry: &Entry| {
            Some(Cte { name: entry.key.to_owned(), span: entry.span.clone(), sql: self.sql(entry, entry.value)? })
        };
        entries.iter().filter_map(cte).collect()
    }

    fn needs_edition_3(&mut self, entry: &Entry) {
        let note = Note::new(entry.span, format!("`{}` needs a newer edition", entry.key));
        self.report.errors.add(note.hint(match self.has_bucket_definitions {
            true => "edition 3 has it, but no `bucket_definitions`: take it out, run `sakia rules convert`, and add it to the file that you get",
            false => "set `edition: 3` under `config`, at the top of the file",
        }));
    }

    fn queries(&mut self, entry: &Entry) -> Vec<Sql> {
        let Content::List(items) = &*entry.value.content else {
            return self.expected(entry, entry.value, "a list of queries").unwrap_or_default();
        };
        items.iter().filter_map(|item| self.sql(entry, item)).collect()
    }

    fn sql(&mut self, entry: &Entry, value: &Yaml) -> Option<Sql> {
        self.parse(entry, value, sql::Grammar::Statement)
    }

    fn parse(&mut self, entry: &Entry, value: &Yaml, grammar: sql::Grammar) -> Option<Sql> {
        let scalar = self.text(entry, value)?;
        let quotes = match self.text.as_bytes().get(value.span.start) {
            Some(b'\'') => Quotes::Single,
            Some(b'"') => Quotes::Double,
            _ => Quotes::None,
        };
        Some(sql::parse(&scalar.text, grammar, scalar.offsets(self.text, &value.span), quotes, &mut self.report.errors))
    }

    fn text<'y>(&mut self, entry: &Entry, value: &'y Yaml) -> Option<&'y yaml::Scalar> {
        match &*value.content {
            Content::Scalar(scalar) if !is_null(value) => Some(scalar),
            _ => self.expected(entry, value, "text"),
        }
    }

    fn boolean(&mut self, entry: &Entry) -> Option<bool> {
        match plain(entry.value) {
            Some("true" | "True" | "TRUE") => Some(true),
            Some("false" | "False" | "FALSE") => Some(false),
            _ => self.expected_plain(entry, "`true` or `false`"),
        }
    }

    fn integer(&mut self, entry: &Entry, min: u8, max: u8) -> Option<u8> {
        let number = plain(entry.value).and_then(|text| text.parse::<f64>().ok());
        let found = (min..=max).find(|candidate| Some(f64::from(*candidate)) == number);
        found.or_else(|| self.expected_plain(entry, &format!("a whole number from {min} to {max}")))
    }

    /// A map with fixed keys.
    fn record<'y>(&mut self, entry: &Entry<'y>, keys: &[&str]) -> Option<Vec<Entry<'y>>> {
        let (known, unknown) = self.map(entry)?.into_iter().partition(|entry| keys.contains(&entry.key));
        for Entry { key, span, .. } in unknown as Vec<Entry> {
            if self.report.errors.is_full() {
                break;
            }
            self.report.errors.add(Note::new(span, format!("unknown key `{key}`")).suggest(key, keys.iter().copied()));
        }
        Some(known)
    }

    fn map<'y>(&mut self, entry: &Entry<'y>) -> Option<Vec<Entry<'y>>> {
        let Content::Map(pairs) = &*entry.value.content else { return self.expected(entry, entry.value, "a map") };
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        for (key, value) in pairs {
            let Content::Scalar(scalar) = &*key.content else {
                self.report.errors.add(Note::new(&key.span, "a key must be text"));
                continue;
            };
            let entry = Entry { key: &scalar.text, span: &key.span, value };
            if !seen.insert(entry.key) {
                self.report.errors.add(Note::new(entry.span, format!("`{}` is given twice", entry.key)));
            } else if scalar.plain() == Some("<<") {
                merged = self.map(&entry).unwrap_or_default();
            } else {
                entries.push(entry);
            }
        }
        entries.extend(merged.into_iter().filter(|entry| !seen.contains(entry.key)));
        Some(entries)
    }

    /// Templating tools put quotes around everything, which makes text of a number or a boolean.
    fn expected_plain<T>(&mut self, entry: &Entry, what: &str) -> Option<T> {
        match &*entry.value.content {
            Content::Scalar(scalar) if scalar.plain().is_none() => {
                let message = format!("`{}` must hold {what}, and quotes make it text", entry.key);
                let hint = format!("write it without quotes: `{}: {:.40}`", entry.key, scalar.text.trim());
                self.report.errors.add(Note::new(&entry.value.span, message).hint(hint));
                None
            }
            _ => self.expected(entry, entry.value, what),
        }
    }

    fn expected<T>(&mut self, entry: &Entry, value: &Yaml, what: &str) -> Option<T> {
        let subject = if entry.key.is_empty() { "the file".to_owned() } else { format!("`{}`", entry.key) };
        // An absent value has no place of its own.
        let span = if matches!(plain(value), Some("" | "~")) { entry.span } else { &value.span };
        self.report.errors.add(Note::new(span, format!("{subject} must hold {what}")));
        None
    }
}

fn is_null(value: &Yaml) -> bool {
    matches!(plain(value), Some("" | "~" | "null"))
}

fn plain(value: &Yaml) -> Option<&str> {
    match &*value.content {
        Content::Scalar(scalar) => scalar.plain(),
        _ => None,
    }
}
