//! Plays a transaction through in memory, and says what to write, what else to read, or why it is refused.
//!
//! An operation is judged against the data as the operations before it left it, never with its own effect. Nothing that
//! depends on a stored document is reported until the user's right to that document is settled.

use std::collections::{BTreeSet, HashMap};

use bson::{Bson, Document, RawDocumentBuf, doc};
use sakia_rules::{
    Collection,
    writes::{Action, WriteRules, Writer},
};
use serde_json::{Map, Value as Json};

use crate::{
    admit::Step,
    entries::{Entries, LookupKey},
    fields,
    limits::{DOCUMENT_BYTES_MAX, WORK_BYTES_MAX},
    refused::{Code, Refused},
    request::Verb,
    value,
    writes::{Change, Updates, Write, Writes},
};

/// What a transaction is judged by.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub rules: &'a WriteRules,
    pub claims: &'a Map<String, Json>,
    pub database: &'a str,
    /// Seconds since 1970.
    pub now: i64,
    pub updates: Updates,
}

/// A collection, and a row's id.
type RowKey = (String, String);

/// A document at some point of the transaction.
#[derive(Clone)]
pub struct Version {
    pub id: Bson,
    pub raw: RawDocumentBuf,
}

/// What has been read from MongoDB.
#[derive(Default)]
pub struct Stored {
    /// Ids of several BSON types can read as one text.
    pub documents: HashMap<RowKey, Vec<Version>>,
    pub entries: Entries,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    LookUp(BTreeSet<LookupKey>),
    Refuse(Refused),
    Write(Vec<Write>),
}

pub fn decide(terms: Terms, steps: &[Step], stored: &Stored) -> Decision {
    let mut play = Play {
        terms,
        stored,
        written: HashMap::new(),
        changes: Entries::default(),
        unread: BTreeSet::new(),
        writes: Writes::default(),
        work: 0,
    };
    let outcome = steps.iter().try_for_each(|step| play.step(step));
    match outcome {
        // A right was assumed on the way here, so neither result can be given yet.
        _ if !play.unread.is_empty() => Decision::LookUp(play.unread),
        Err(refused) => Decision::Refuse(refused),
        Ok(()) => Decision::Write(play.writes.in_order()),
    }
}

struct Play<'a> {
    terms: Terms<'a>,
    stored: &'a Stored,
    /// The rows that earlier operations touched.
    written: HashMap<RowKey, Vec<Version>>,
    /// What those operations did to the lookups.
    changes: Entries,
    unread: BTreeSet<LookupKey>,
    writes: Writes,
    work: usize,
}

impl<'a> Play<'a> {
    fn step(&mut self, step: &Step) -> Result<(), Refused> {
        let row = self.row(step);
        let written = self.written.remove(&row);
        let mut documents = written.or_else(|| self.stored.documents.get(&row).cloned()).unwrap_or_default();
        match (pick(step, &documents)?, step.operation.verb, &step.new_id) {
            (Some(at), Verb::Delete, _) => self.delete(step, &documents.remove(at))?,
            (Some(at), Verb::Put | Verb::Patch, _) => self.update(step, &mut documents[at])?,
            (None, _, None) => return Err(step.invalid(&format!("the id must be {}", value::form(step.table.id)))),
            (None, Verb::Put, Some(id)) => documents.push(self.insert(step, id)?),
            (None, Verb::Patch | Verb::Delete, Some(_)) => {}
        }
        self.written.insert(row, documents);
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

    fn insert(&mut self, step: &Step, id: &Bson) -> Result<Version, Refused> {
        if step.table.condition(Action::Insert).is_none() {
            return Err(step.forbidden(Action::Insert));
        }
        let mut document = doc! { "_id": id };
        document.extend(self.fields(step, &RawDocumentBuf::new(), &Map::new())?);
        for set in &step.table.set {
            let lacks = || format!("the token gives no value for `{}`", set.field);
            let sent = set.evaluate(self.terms.claims, self.terms.now);
            let sent = sent.ok_or_else(|| step.refused(Code::Unauthorized, "set", &lacks()))?;
            let value = value::given(&sent, set.value_type, self.terms.rules.mapping)
                .map_err(|why| step.refused(Code::Unauthorized, "set", &format!("{}: it {why}", lacks())))?;
            document.insert(&set.field, value);
        }
        let new = Version { id: id.clone(), raw: encode(step, &document)? };
        self.require(step, Action::Insert, &new.raw)?;
        self.count(step, &new.raw, 1);
        self.add_write(step, &new, Change::Insert(new.raw.clone()));
        Ok(new)
    }

    fn update(&mut self, step: &Step, document: &mut Version) -> Result<(), Refused> {
        self.require(step, Action::Update, &document.raw)?;
        let changed = self.fields(step, &document.raw, &step.operation.previous)?;
        if changed.is_empty() {
            return Ok(());
        }
        let changed = encode(step, &changed)?;
        let new = fields::replace(&document.raw, &changed).map_err(|_| unreadable(step))?;
        self.require(step, Action::Update, &new)?;
        self.count(step, &document.raw, -1);
        self.count(step, &new, 1);
        document.raw = new;
        match self.terms.updates {
            Updates::InPlace => self.add_write(step, document, Change::Set(changed)),
            Updates::Rewritten => {
                self.add_write(step, document, Change::Delete);
                self.add_write(step, document, Change::Insert(document.raw.clone()));
            }
        }
        Ok(())
    }

    fn delete(&mut self, step: &Step, document: &Version) -> Result<(), Refused> {
        self.require(step, Action::Delete, &document.raw)?;
        self.count(step, &document.raw, -1);
        self.add_write(step, document, Change::Delete);
        Ok(())
    }

    /// Those that the operation changes.
    fn fields(
        &self,
        step: &Step,
        document: &RawDocumentBuf,
        previous: &Map<String, Json>,
    ) -> Result<Document, Refused> {
        let mut changed = Document::new();
        for (name, sent) in &step.operation.data {
            let Some(column) = step.table.column(name).filter(|column| !step.table.sets(&column.field)) else {
                continue;
            };
            let stored = fields::get(document, &column.field).map_err(|_| unreadable(step))?;
            let value = value::write(column, &stored, previous.get(name), sent, self.terms.rules.mapping)
                .map_err(|why| step.invalid(&format!("the column `{name}` {why}")))?;
            changed.extend(value.map(|value| (column.field.clone(), value)));
        }
        Ok(changed)
    }

    fn spend(&mut self, step: &Step, raw: &RawDocumentBuf) -> Result<(), Refused> {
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
        Ok(())
    }

    /// Assumes the right if lookups that have not been read could give it, so that one pass finds all such keys.
    fn require(&mut self, step: &Step, action: Action, version: &RawDocumentBuf) -> Result<(), Refused> {
        let condition = step.table.condition(action).ok_or_else(|| step.forbidden(action))?;
        self.spend(step, version)?;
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

    fn add_write(&mut self, step: &Step, document: &Version, change: Change) {
        let collection = step.table.collection.clone();
        self.writes
            .add(Write { operation_index: step.index, collection, id: document.id.clone(), change }, &document.raw);
    }
}

fn encode(step: &Step, document: &Document) -> Result<RawDocumentBuf, Refused> {
    document.try_into().map_err(|_| step.invalid("a key holds a NUL character"))
}

fn unreadable(step: &Step) -> Refused {
    step.refused(Code::UnclassifiedError, "mongodb", "the stored document has a key that is not UTF-8")
}

/// The document that a row stands for: the one whose `_id` has the table's type, or else the only one.
///
/// An insert beside an `_id` of another type would give two documents one row, and match that id in every rule.
fn pick(step: &Step, documents: &[Version]) -> Result<Option<usize>, Refused> {
    let is_typed = |at: &usize| Some(&documents[*at].id) == step.new_id.as_ref();
    let typed: Vec<_> = (0..documents.len()).filter(is_typed).collect();
    match (&typed[..], documents) {
        ([at], _) => Ok(Some(*at)),
        (_, []) => Ok(None),
        (_, [_]) => Ok(Some(0)),
        _ => Err(step.refused(Code::UnclassifiedError, "id", "several documents have this id")),
    }
}
