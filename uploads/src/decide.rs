//! Plays a transaction through in memory, and says what to write, what else to read, or why it is refused.
//!
//! An operation is judged against the data as the operations before it left it, never with its own effect. Nothing that
//! depends on a stored document is reported until the user's right to that document is settled.

use std::collections::{BTreeSet, HashMap, HashSet};

use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};
use sakia_rules::{
    Collection,
    writes::{Action, Check, Mapping, SetField, WriteCondition, WriteRules, Writer},
};
use serde_json::{Map, Value as Json};

use crate::{
    admit::Step,
    entries::{Entries, LookupKey},
    fields,
    limits::{DOCUMENT_BYTES_MAX, WORK_BYTES_MAX},
    refused::{Code, Refused},
    request::Verb,
    row::{self, Clearings, FieldChange, unreadable},
    value,
    writes::{Change, Effects, Updates, Write, Writes},
};

/// What a transaction is judged by.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub rules: &'a WriteRules,
    pub claims: &'a Map<String, Json>,
    pub database: &'a str,
    /// Milliseconds since 1970.
    pub now_ms: i64,
}

impl Terms<'_> {
    /// In seconds, as conditions read it.
    pub fn now(&self) -> i64 {
        self.now_ms.div_euclid(1000)
    }
}

/// How a transaction is written, after what MongoDB has said to its earlier attempts, and the hook.
#[derive(Default)]
pub struct Adjustments {
    pub updates: Updates,
    pub clearings: Clearings,
    /// The fields that the hook sets, by operation. The rules judge each operation without its own.
    pub amendments: Vec<RawDocumentBuf>,
}

/// A collection, and a row's id.
type RowKey = (String, String);

/// A write, and the document that it leaves.
type Update = Option<(Change, RawDocumentBuf)>;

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
    /// Rows that take their id from a document's own field `id`.
    pub elsewhere: HashSet<RowKey>,
    /// Some of the rows whose last document the user herself has deleted.
    pub own_deletions: HashSet<RowKey>,
}

impl Stored {
    /// Takes in a document that the lookup of this index has found. Returns the bytes that this adds.
    pub fn add_found(
        &mut self,
        terms: Terms,
        index: usize,
        (collection, raw): (Collection, &RawDocument),
        is_wanted: impl Fn(&str) -> bool,
    ) -> usize {
        let lookup = &terms.rules.lookups[index];
        // A device may upload a child before its parent.
        if lookup.finds_orphans && terms.rules.is_own(Writer { claims: terms.claims, collection }, raw, terms.now()) {
            return 0;
        }
        let document = sakia_rules::Document::new(raw.as_bytes(), terms.now());
        self.entries.count((index, lookup), &collection, &document, 1, is_wanted)
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    LookUp(BTreeSet<LookupKey>),
    Refuse(Refused),
    Write(Effects),
}

pub fn decide(terms: Terms, adjustments: &Adjustments, steps: &[Step], stored: &Stored) -> Decision {
    let mut play = Play {
        terms,
        adjustments,
        stored,
        written: HashMap::new(),
        changes: Entries::default(),
        unread: BTreeSet::new(),
        writes: Writes::default(),
        dropped: Vec::new(),
        work: 0,
    };
    let outcome = steps.iter().try_for_each(|step| play.step(step));
    match outcome {
        // A right was assumed on the way here, so neither result can be given yet.
        _ if !play.unread.is_empty() => Decision::LookUp(play.unread),
        Err(refused) => Decision::Refuse(refused),
        Ok(()) => Decision::Write(Effects { writes: play.writes.in_order(), dropped: play.dropped }),
    }
}

struct Play<'a> {
    terms: Terms<'a>,
    adjustments: &'a Adjustments,
    stored: &'a Stored,
    /// The rows that earlier operations touched.
    written: HashMap<RowKey, Vec<Version>>,
    /// What those operations did to the lookups.
    changes: Entries,
    unread: BTreeSet<LookupKey>,
    writes: Writes,
    dropped: Vec<usize>,
    work: usize,
}

impl<'a> Play<'a> {
    fn step(&mut self, step: &Step) -> Result<(), Refused> {
        if step.table.streamed.reads_other_database(self.terms.database) {
            let why = "a stream fills this table from another database than writes go to";
            return Err(step.refused(Code::UnclassifiedError, "streams", why));
        }
        let row = self.row(step);
        let written = self.written.remove(&row);
        let mut documents = written.or_else(|| self.stored.documents.get(&row).cloned()).unwrap_or_default();
        // Where rows go by a field `id`, a missing `_id` does not show that the row has no document.
        let is_elsewhere = step.table.streamed.may_take_id_from_field()
            && self.stored.elsewhere.contains(&(row.0.clone(), step.operation.id.clone()));
        match (pick(step, &documents)?, step.operation.verb, &step.new_id) {
            (Some(at), ..) if self.has_another_id(step, &documents[at]) => self.dropped.push(step.index),
            (Some(at), Verb::Delete, _) => self.delete(step, &documents.remove(at))?,
            (Some(at), Verb::Put | Verb::Patch, _) => self.update(step, &mut documents[at])?,
            (None, verb, _) if verb == Verb::Patch || is_elsewhere => self.dropped.push(step.index),
            (None, Verb::Put, Some(id)) => documents.push(self.insert(step, id)?),
            (None, Verb::Put, None) => {
                return Err(step.invalid(&format!("the id must be {}", value::form(step.table.id))));
            }
            (None, ..) => {}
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

    /// Whether the document gives devices a row of another id, so that it is not the one that was edited.
    fn has_another_id(&self, step: &Step, document: &Version) -> bool {
        step.table.streamed.may_take_id_from_field() && own_id(&document.raw, self.terms.rules.mapping).is_some()
    }

    fn insert(&mut self, step: &Step, id: &Bson) -> Result<Version, Refused> {
        if step.table.condition(Action::Insert).is_none() {
            return Err(step.forbidden(Action::Insert));
        }
        let mut document = doc! { "_id": id };
        let changes = row::changes(step, None, self.terms.rules.mapping, &self.adjustments.clearings)?;
        document.extend(changes.into_iter().filter_map(|change| Some((change.field.to_owned(), change.value?))));
        for set in &step.table.set {
            document.insert(&set.field, self.given(step, set)?);
        }
        let mut new = Version { id: id.clone(), raw: encode(step, &document)? };
        self.require(step, Action::Insert, &new.raw)?;
        self.check_unlisted(step, &new.raw)?;
        for check in step.table.checks.iter().filter(|check| check.applies_to_insert()) {
            self.check(step, check, None, &new.raw)?;
        }
        self.check_orphans(step, &new.raw)?;
        if let Some(amendment) = self.amendment(step) {
            new.raw = fields::replace(&new.raw, amendment, &[]).map_err(|_| unreadable(step))?;
        }
        self.count(step, &new.raw, 1);
        self.add_write(step, &new, Change::Insert(new.raw.clone()));
        Ok(new)
    }

    /// Refuses a parent that would take over the children of another. A user may bring back what she has deleted.
    fn check_orphans(&mut self, step: &Step, new: &RawDocumentBuf) -> Result<(), Refused> {
        let row = (step.table.collection.clone(), step.read_id.clone());
        if self.stored.documents.contains_key(&row) || self.stored.own_deletions.contains(&row) {
            return Ok(());
        }
        let document = sakia_rules::Document::new(new.as_bytes(), self.terms.now());
        for key in step.table.child_keys(&self.collection(step), &document) {
            // The children that this transaction has written are its user's.
            match self.stored.entries.results(&key, &Entries::default()) {
                None => _ = self.unread.insert(key),
                Some(orphans) if orphans.is_empty() => {}
                Some(_) => {
                    let why = "other documents still name this id as their parent's, so a new row needs another id";
                    return Err(step.refused(Code::Unauthorized, "orphans", why));
                }
            }
        }
        Ok(())
    }

    fn update(&mut self, step: &Step, document: &mut Version) -> Result<(), Refused> {
        self.require(step, Action::Update, &document.raw)?;
        self.check_unlisted(step, &document.raw)?;
        let changes = row::changes(step, Some(&document.raw), self.terms.rules.mapping, &self.adjustments.clearings)?;
        let allowed = match self.try_update(step, &document.raw, &changes) {
            Err(_) if changes.iter().any(|change| change.is_optional) => self.try_fewer(step, &document.raw, changes),
            result => result,
        };
        let Some((change, new)) = self.amend(step, &document.raw, allowed?)? else { return Ok(()) };
        self.count(step, &document.raw, -1);
        self.count(step, &new, 1);
        document.raw = new;
        match self.adjustments.updates {
            Updates::InPlace => self.add_write(step, document, change),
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

    /// The write and the new document, if the rule allows them. `None` if nothing changes.
    fn try_update(&mut self, step: &Step, stored: &RawDocumentBuf, changes: &[FieldChange]) -> Result<Update, Refused> {
        // A right guess at a column that no device has must not pass a check that would refuse a wrong one.
        let is_changed =
            |field: &str| changes.iter().map(|change| change.field).chain(step.unsent_fields()).any(|own| own == field);
        if changes.is_empty() {
            if step.unsent_fields().next().is_some() {
                self.check_update(step, is_changed, stored, stored)?;
            }
            return Ok(None);
        }
        let (mut set, unset) = row::update(changes, stored);
        for stamp in step.table.set.iter().filter(|set| set.is_stamp) {
            set.insert(&stamp.field, self.given(step, stamp)?);
        }
        let encoded = encode(step, &set)?;
        let new = fields::replace(stored, &encoded, &unset).map_err(|_| unreadable(step))?;
        self.require(step, Action::Update, &new)?;
        self.check_update(step, |field| is_changed(field) || set.contains_key(field), stored, &new)?;
        Ok(Some((Change::Update { set: encoded, unset }, new)))
    }

    fn amendment(&self, step: &Step) -> Option<&'a RawDocumentBuf> {
        self.adjustments.amendments.get(step.index).filter(|fields| !fields.is_empty())
    }

    fn amend(&self, step: &Step, stored: &RawDocumentBuf, update: Update) -> Result<Update, Refused> {
        let Some(amendment) = self.amendment(step) else { return Ok(update) };
        let amended = |document: &RawDocument| fields::replace(document, amendment, &[]).map_err(|_| unreadable(step));
        let Some((Change::Update { set, mut unset }, new)) = update else {
            return Ok(Some((Change::Update { set: amendment.clone(), unset: Vec::new() }, amended(stored)?)));
        };
        unset.retain(|field| !matches!(amendment.get(field), Ok(Some(_))));
        Ok(Some((Change::Update { set: amended(&set)?, unset }, amended(&new)?)))
    }

    /// The value of a field under `set` or `stamp`.
    fn given(&self, step: &Step, set: &SetField) -> Result<Bson, Refused> {
        let part = if set.is_stamp { "stamp" } else { "set" };
        let lacks = || format!("the token gives no value for `{}`", set.field);
        let sent = set.evaluate(self.terms.claims, self.terms.now_ms);
        let sent = sent.ok_or_else(|| step.refused(Code::Unauthorized, part, &lacks()))?;
        value::given(&sent, set.value_type, self.terms.rules.mapping)
            .map_err(|why| step.refused(Code::Unauthorized, part, &format!("{}: it {why}", lacks())))
    }

    fn check_update(
        &mut self,
        step: &Step,
        is_changed: impl Fn(&str) -> bool,
        old: &RawDocumentBuf,
        new: &RawDocumentBuf,
    ) -> Result<(), Refused> {
        let mut checks = step.table.checks.iter().filter(|check| check.applies_to_update(&is_changed));
        checks.try_for_each(|check| self.check(step, check, Some(old), new))
    }

    fn check(
        &mut self,
        step: &Step,
        check: &Check,
        old: Option<&RawDocumentBuf>,
        new: &RawDocumentBuf,
    ) -> Result<(), Refused> {
        match self.may_hold(step, &check.condition, old, new)? {
            true => Ok(()),
            false => Err(step.told("checks", &check.message)),
        }
    }

    /// Leaves out those optional changes that the rule does not allow.
    fn try_fewer(&mut self, step: &Step, stored: &RawDocumentBuf, all: Vec<FieldChange>) -> Result<Update, Refused> {
        let (optional, mut changes): (Vec<_>, Vec<_>) = all.into_iter().partition(|change| change.is_optional);
        for change in optional {
            changes.push(change);
            if self.try_update(step, stored, &changes).is_err() {
                changes.pop();
            }
        }
        self.try_update(step, stored, &changes)
    }

    /// A PUT may carry a column that the rule does not list only as streams send it for this document.
    fn check_unlisted(&self, step: &Step, version: &RawDocumentBuf) -> Result<(), Refused> {
        for (name, sent) in step.unlisted() {
            let document = sakia_rules::Document::new(version.as_bytes(), self.terms.now());
            let synced = step.table.streamed.value(name, &self.collection(step), &document);
            if !synced.is_some_and(|synced| value::is_unchanged(&synced, sent, None)) {
                return Err(step.not_listed(name));
            }
        }
        Ok(())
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

    fn require(&mut self, step: &Step, action: Action, version: &RawDocumentBuf) -> Result<(), Refused> {
        let condition = step.table.condition(action).ok_or_else(|| step.forbidden(action))?;
        self.spend(step, version)?;
        if self.may_hold(step, condition, None, version)? { Ok(()) } else { Err(step.forbidden(action)) }
    }

    /// Assumes that it holds if lookups that have not been read could make it, so that one pass finds all such keys.
    fn may_hold(
        &mut self,
        step: &Step,
        condition: &WriteCondition,
        old: Option<&RawDocumentBuf>,
        version: &RawDocumentBuf,
    ) -> Result<bool, Refused> {
        let old = old.map(|old| sakia_rules::Document::new(old.as_bytes(), self.terms.now()));
        let writer = Writer { claims: self.terms.claims, collection: self.collection(step) };
        let document = sakia_rules::Document::new(version.as_bytes(), self.terms.now());
        let mut unread = Vec::new();
        let holds = condition.holds_after(old.as_ref(), writer, &document, &mut |lookup, values| {
            let key = (lookup, values.to_owned());
            let results = self.stored.entries.results(&key, &self.changes);
            match &results {
                Some(results) => self.work += results.iter().map(|result| 64 + result.len()).sum::<usize>(),
                None => unread.push(key),
            }
            results
        });
        match holds {
            Ok(false) if !unread.is_empty() => {
                self.unread.extend(unread);
                Ok(true)
            }
            holds => holds.map_err(|_| Refused::past_limit("needs more looked-up rows than the limit allows")),
        }
    }

    fn count(&mut self, step: &Step, version: &RawDocumentBuf, count: i64) {
        let collection = self.collection(step);
        let lookups = self.terms.rules.lookups.iter().enumerate();
        for lookup in lookups.filter(|(_, each)| !each.finds_orphans && each.view().reads(&collection)) {
            let document = sakia_rules::Document::new(version.as_bytes(), self.terms.now());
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

/// The document's field `id`, unless that reads as its `_id`.
pub fn own_id(document: &RawDocument, mapping: Mapping) -> Option<String> {
    let read = |name| fields::get(document, name).ok().filter(|id| *id != Bson::Null).and_then(|id| mapping.id(&id));
    read("id").filter(|id| Some(id) != read("_id").as_ref())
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
