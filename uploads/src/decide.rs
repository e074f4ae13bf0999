//! Plays a transaction through in memory, and says what to write, what else to read, or why it is refused.
//!
//! An operation is judged against the data as the operations before it left it, never with its own effect. Nothing that
//! depends on a stored document is reported until the user's right to that document is settled.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use bson::{Bson, Document, RawDocumentBuf, doc};
use sakia_rules::{
    Collection,
    writes::{Action, WriteRules, Writer},
};
use serde_json::{Map, Value as Json};

use crate::{
    admit::Step,
    entries::{Entries, LookupKey},
    limits::{DOCUMENT_BYTES_MAX, WORK_BYTES_MAX},
    refused::{Code, Refused},
    request::Verb,
    value,
};

/// What a transaction is judged by.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub rules: &'a WriteRules,
    pub claims: &'a Map<String, Json>,
    pub database: &'a str,
    /// Seconds since 1970.
    pub now: i64,
}

/// A collection, and a row's id.
type RowKey = (String, String);

/// What has been read from MongoDB.
#[derive(Default)]
pub struct Stored {
    /// Ids of several BSON types can read as one text.
    pub documents: HashMap<RowKey, Vec<Document>>,
    pub entries: Entries,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    LookUp(BTreeSet<LookupKey>),
    Refuse(Refused),
    Write(Vec<Write>),
}

#[derive(Debug, PartialEq)]
pub struct Write {
    pub operation_index: usize,
    pub collection: String,
    pub id: Bson,
    pub change: Change,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Insert(Document),
    /// The fields that differ.
    Set(Document),
    Delete,
}

pub fn decide(terms: Terms, steps: &[Step], stored: &Stored) -> Decision {
    let mut play = Play {
        terms,
        stored,
        written: HashMap::new(),
        changes: Entries::default(),
        unread: BTreeSet::new(),
        writes: Vec::new(),
        work: 0,
    };
    let outcome = steps.iter().try_for_each(|step| play.step(step));
    match outcome {
        // A right was assumed on the way here, so neither result can be given yet.
        _ if !play.unread.is_empty() => Decision::LookUp(play.unread),
        Err(refused) => Decision::Refuse(refused),
        Ok(()) => Decision::Write(play.writes),
    }
}

struct Play<'a> {
    terms: Terms<'a>,
    stored: &'a Stored,
    /// The rows that earlier operations touched.
    written: HashMap<RowKey, Vec<Document>>,
    /// What those operations did to the lookups.
    changes: Entries,
    unread: BTreeSet<LookupKey>,
    writes: Vec<Write>,
    work: usize,
}

impl<'a> Play<'a> {
    fn step(&mut self, step: &Step) -> Result<(), Refused> {
        let row = self.row(step);
        let mut documents = match self.written.remove(&row) {
            Some(documents) => Cow::Owned(documents),
            None => Cow::Borrowed(self.stored.documents.get(&row).map_or(&[][..], Vec::as_slice)),
        };
        match (pick(step, &documents)?, step.operation.verb, &step.new_id) {
            (Some(at), Verb::Delete, _) => self.delete(step, &documents.to_mut().remove(at))?,
            (Some(at), Verb::Put | Verb::Patch, _) => self.update(step, &mut documents.to_mut()[at])?,
            (None, _, None) => return Err(step.invalid(&format!("the id must be {}", value::form(step.table.id)))),
            (None, Verb::Put, Some(id)) => documents.to_mut().push(self.insert(step, id)?),
            (None, Verb::Patch | Verb::Delete, Some(_)) => {}
        }
        self.written.insert(row, documents.into_owned());
        Ok(())
    }

    fn row(&self, step: &Step) -> RowKey {
        let as_sent = (step.table.collection.clone(), step.operation.id.clone());
        let documents = self.written.get(&as_sent).or_else(|| self.stored.documents.get(&as_sent));
        if documents.is_some_and(|documents| !documents.is_empty()) {
            as_sent
        } else {
            (as_sent.0, step.read_id.clone())
        }
    }

    fn insert(&mut self, step: &Step, id: &Bson) -> Result<Document, Refused> {
        if step.table.condition(Action::Insert).is_none() {
            return Err(step.forbidden(Action::Insert));
        }
        let mut document = doc! { "_id": id };
        document.extend(self.fields(step, &doc! {}, &Map::new())?);
        for set in &step.table.set {
            let lacks = || format!("the token gives no value for `{}`", set.field);
            let sent = set.evaluate(self.terms.claims, self.terms.now);
            let sent = sent.ok_or_else(|| step.refused(Code::Unauthorized, "set", &lacks()))?;
            let value = value::given(&sent, set.value_type, self.terms.rules.mapping)
                .map_err(|why| step.refused(Code::Unauthorized, "set", &format!("{}: it {why}", lacks())))?;
            document.insert(&set.field, value);
        }
        let new = self.encode(step, &document)?;
        self.require(step, Action::Insert, &new)?;
        self.count(step, &new, 1);
        self.add_write(step, &document, Change::Insert(document.clone()));
        Ok(document)
    }

    fn update(&mut self, step: &Step, document: &mut Document) -> Result<(), Refused> {
        let old = self.encode(step, document)?;
        self.require(step, Action::Update, &old)?;
        let fields = self.fields(step, document, &step.operation.previous)?;
        if fields.is_empty() {
            return Ok(());
        }
        document.extend(fields.clone());
        let new = self.encode(step, document)?;
        self.require(step, Action::Update, &new)?;
        self.count(step, &old, -1);
        self.count(step, &new, 1);
        self.add_write(step, document, Change::Set(fields));
        Ok(())
    }

    fn delete(&mut self, step: &Step, document: &Document) -> Result<(), Refused> {
        let old = self.encode(step, document)?;
        self.require(step, Action::Delete, &old)?;
        self.count(step, &old, -1);
        self.add_write(step, document, Change::Delete);
        Ok(())
    }

    /// Those that the operation changes.
    fn fields(&self, step: &Step, document: &Document, previous: &Map<String, Json>) -> Result<Document, Refused> {
        let mut fields = Document::new();
        for (name, sent) in &step.operation.data {
            let Some(column) = step.table.column(name).filter(|column| !step.table.sets(&column.field)) else {
                continue;
            };
            let stored = document.get(&column.field).unwrap_or(&Bson::Null);
            let value = value::write(column, stored, previous.get(name), sent, self.terms.rules.mapping)
                .map_err(|why| step.invalid(&format!("the column `{name}` {why}")))?;
            fields.extend(value.map(|value| (column.field.clone(), value)));
        }
        Ok(fields)
    }

    fn encode(&mut self, step: &Step, document: &Document) -> Result<RawDocumentBuf, Refused> {
        let raw = RawDocumentBuf::try_from(document).map_err(|_| step.invalid("a key holds a NUL character"))?;
        if raw.as_bytes().len() > DOCUMENT_BYTES_MAX {
            return Err(
                step.invalid(&format!("the document passes MongoDB's limit of {} MiB", DOCUMENT_BYTES_MAX >> 20))
            );
        }
        self.work += raw.as_bytes().len();
        if self.work > WORK_BYTES_MAX {
            return Err(Refused::past_limit(format!(
                "goes through more than {} MiB of documents",
                WORK_BYTES_MAX >> 20
            )));
        }
        Ok(raw)
    }

    /// Assumes the right if lookups that have not been read could give it, so that one pass finds all such keys.
    fn require(&mut self, step: &Step, action: Action, version: &RawDocumentBuf) -> Result<(), Refused> {
        let condition = step.table.condition(action).ok_or_else(|| step.forbidden(action))?;
        let writer = Writer { claims: self.terms.claims, collection: self.collection(step) };
        let document = sakia_rules::Document::new(version.as_bytes(), self.terms.now);
        let mut unread = Vec::new();
        let holds = condition.holds(writer, &document, &mut |lookup, values| {
            let key = (lookup, values.to_owned());
            let results = self.stored.entries.results(&key, &self.changes);
            match &results {
                Some(results) => self.work += results.iter().map(|result| 64 + result.len()).sum::<usize>(),
                None => unread.push(key),
            }
            results
        });
        match holds {
            Ok(true) => {}
            Ok(false) if unread.is_empty() => return Err(step.forbidden(action)),
            Ok(false) => self.unread.extend(unread),
            Err(_) => return Err(Refused::past_limit("needs more looked-up rows than the limit allows")),
        }
        Ok(())
    }

    fn count(&mut self, step: &Step, version: &RawDocumentBuf, count: i64) {
        let collection = self.collection(step);
        for lookup in self.terms.rules.lookups.iter().enumerate().filter(|(_, each)| each.view().reads(&collection)) {
            let document = sakia_rules::Document::new(version.as_bytes(), self.terms.now);
            self.changes.count(lookup, &collection, &document, count, |_| true);
        }
    }

    fn collection<'s>(&self, step: &Step<'s>) -> Collection<'s>
    where
        'a: 's,
    {
        Collection { database: self.terms.database, name: &step.table.collection, is_default_database: true }
    }

    fn add_write(&mut self, step: &Step, document: &Document, change: Change) {
        let id = document.get("_id").cloned().unwrap_or_default();
        self.writes.push(Write { operation_index: step.index, collection: step.table.collection.clone(), id, change });
    }
}

/// The document that a row stands for: the one whose `_id` has the table's type, or else the only one.
///
/// An insert beside an `_id` of another type would give two documents one row, and match that id in every rule.
fn pick(step: &Step, documents: &[Document]) -> Result<Option<usize>, Refused> {
    let is_typed = |at: &usize| documents[*at].get("_id") == step.new_id.as_ref();
    let typed: Vec<_> = (0..documents.len()).filter(is_typed).collect();
    match (&typed[..], documents) {
        ([at], _) => Ok(Some(*at)),
        (_, []) => Ok(None),
        (_, [_]) => Ok(Some(0)),
        _ => Err(step.refused(Code::UnclassifiedError, "id", "several documents have this id")),
    }
}
