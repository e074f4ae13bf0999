//! What was found in one collection, and what a person has chosen of it.

use super::names;
use super::readers::Database;
use super::shape::{Field, Shape};
use super::writes::WriteRule;
use crate::client_names;

/// What a person can allow for a collection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The proposed readers get their documents.
    Sync,
    /// Every signed-in user gets every document.
    Public,
    /// The proposed write rule holds, and the collection is synced.
    Write,
}

/// What is proposed for one collection.
pub struct Finding {
    pub collection: String,
    /// On devices.
    pub(super) table: String,
    /// The condition for the documents that a user reads, or why none is proposed.
    pub readers: Result<String, &'static str>,
    /// The fields that devices get, beside the id.
    pub columns: Vec<String>,
    /// The fields that look like secrets, or that no SDK could hold.
    pub left_out: Vec<String>,
    /// The write rule, or why none is proposed.
    pub writes: Result<WriteRule, String>,
    /// A reason to think twice.
    pub caution: Option<&'static str>,
    pub(super) choices: Vec<Choice>,
}

const WILDCARD: &str = "rules would read its name as a wildcard";
const EMPTY: &str = "it is empty";

impl Finding {
    pub(super) fn new(shape: &Shape, table: String, database: &Database) -> Self {
        let readers = match database.readers(shape) {
            _ if shape.is_named_like_a_wildcard() => Err(WILDCARD),
            Some(readers) => Ok(readers.condition),
            None if shape.fields.is_empty() => Err(EMPTY),
            None => Err("no field seems to name a user, a tenant or a parent that has one"),
        };
        let (columns, left_out) = columns(shape);
        let writes = match &readers {
            Ok(readers) => WriteRule::propose(shape, &table, &columns, readers, database),
            Err(_) => Err("its documents seem to belong to nobody".to_owned()),
        };
        let is_private = names::is_private(&shape.collection);
        Self {
            collection: shape.collection.clone(),
            table,
            readers,
            columns: columns.iter().map(|field| field.name.clone()).collect(),
            left_out,
            writes,
            caution: is_private.then_some("its name suggests credentials or an audit trail"),
            choices: Vec::new(),
        }
    }

    /// The error says why the choice cannot be made.
    pub fn allows(&self, choice: Choice) -> Result<(), String> {
        let collection = &self.collection;
        match (choice, &self.readers, &self.writes) {
            (_, Err(why @ (WILDCARD | EMPTY)), _) => {
                Err(format!("no stream is proposed for `{collection}`, since {why}"))
            }
            (Choice::Sync, Err(why), _) => Err(format!(
                "no readers are proposed for `{collection}`, since {why}. Make it public, or write its stream yourself"
            )),
            (Choice::Write, _, Err(why)) => Err(format!("no write rule is proposed for `{collection}`, since {why}")),
            _ => Ok(()),
        }
    }

    pub fn is_synced(&self) -> bool {
        !self.choices.is_empty()
    }

    pub fn is_public(&self) -> bool {
        self.choices.contains(&Choice::Public)
    }

    pub fn is_writable(&self) -> bool {
        self.choices.contains(&Choice::Write)
    }
}

/// The fields to list, and the names of the others.
fn columns(shape: &Shape) -> (Vec<&Field>, Vec<String>) {
    let mut listed: Vec<&Field> = Vec::new();
    let mut left_out = Vec::new();
    for field in shape.fields.values().filter(|field| field.name != "_id") {
        // SQLite ignores case.
        let is_taken = listed.iter().any(|other| other.name.eq_ignore_ascii_case(&field.name));
        let is_full = listed.len() == client_names::COLUMNS_MAX;
        if field.holds_secret || is_taken || is_full || !client_names::is_column(&field.name) {
            left_out.push(field.name.clone());
        } else {
            listed.push(field);
        }
    }
    (listed, left_out)
}
