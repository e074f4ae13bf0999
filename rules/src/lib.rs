//! The sync rule language of sakia: rule text to plan, document to rows, request to buckets.
//!
//! [`compile`] splits each query in two. The part that reads the output collection becomes a *bucket view*, which
//! files rows in buckets without knowing any client. The rest becomes a *resolver*, which joins the request with
//! *lookup views*, one for each other table, to name the buckets that a client gets.

mod convert;
mod diagnostic;
mod eval;
mod explain;
mod file;
mod plan;
mod preview;
mod resolve;
mod schema;
mod sql;
mod yaml;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

pub use convert::{Converted, convert};
pub use diagnostic::Diagnostic;
pub use eval::{Document, Output, Row, describe_id};
pub use explain::Verdict;
pub use preview::{Preview, PreviewRow};
pub use resolve::{Bucket, Limits, Reason, Request, Resolution, ResolveError, Subscribed, Subscription};
pub use schema::Sample;

pub struct Compiled {
    /// `None` exactly when there are errors.
    pub rules: Option<Rules>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

pub fn compile(text: &str) -> Compiled {
    let mut report = diagnostic::Report::default();
    let file = file::read(text, &mut report);
    let rules = plan::rules(text, &file, &mut report);
    Compiled {
        rules: report.errors.is_empty().then_some(rules),
        errors: report.errors.locate(text),
        warnings: report.warnings.locate(text),
    }
}

pub struct Rules {
    text: String,
    streams: Vec<Stream>,
    views: Vec<Arc<View>>,
    mentions: Vec<plan::Mention>,
}

impl Rules {
    /// In the order of the file. A bucket definition is a default stream.
    pub fn streams(&self) -> &[Stream] {
        &self.streams
    }

    /// In rule order. Equal plans share one view, so identities are distinct.
    pub fn views(&self) -> &[Arc<View>] {
        &self.views
    }
}

pub struct Stream {
    pub name: String,
    pub is_default: bool,
    pub priority: u8,
    /// Indexes of all the views that it uses, lookups included, ascending.
    pub views: Vec<usize>,
    grants: Vec<plan::Grant>,
    /// Its bucket views as this stream words them, since a shared view keeps the words of its first stream.
    worded: Vec<(usize, Arc<View>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViewKind {
    Bucket,
    Lookup,
}

/// One stored result of the rules.
pub struct View {
    kind: ViewKind,
    label: String,
    identity: [u8; 32],
    patterns: Vec<CollectionPattern>,
    format: eval::Format,
    queries: Vec<plan::Query>,
}

impl View {
    pub fn kind(&self) -> ViewKind {
        self.kind
    }

    /// Equal for two views only if they give the same rows for every document.
    pub fn identity(&self) -> [u8; 32] {
        self.identity
    }

    /// The name of the first stream that uses it.
    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn patterns(&self) -> &[CollectionPattern] {
        &self.patterns
    }

    pub fn reads(&self, collection: &Collection) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(collection))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Collection<'a> {
    pub database: &'a str,
    pub name: &'a str,
    pub is_default_database: bool,
}

/// The collections that one table of a query stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CollectionPattern {
    /// `None` is the default database.
    pub database: Option<String>,
    pub name: String,
    pub is_prefix: bool,
}

impl CollectionPattern {
    pub fn matches(&self, collection: &Collection) -> bool {
        let Collection { database, name, is_default_database } = *collection;
        let is_named = match self.is_prefix {
            true => name.starts_with(&self.name) && name != "_powersync_checkpoints" && !name.starts_with("system."),
            false => name == self.name,
        };
        is_named && self.database.as_ref().map_or(is_default_database, |own| own == database)
    }
}

impl fmt::Display for CollectionPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(formatter, "{database}.")?;
        }
        write!(formatter, "{}{}", self.name, if self.is_prefix { "%" } else { "" })
    }
}
