//! Reads what a transaction's decision needs: one query for each collection, then one for each lookup.

use std::collections::{BTreeMap, BTreeSet};

use bson::{RawDocument, doc};
use sakia_rules::{Collection, writes::id_filter};

use super::{
    deletions,
    fault::Stop,
    id_fields::IdFields,
    session::MongoSession,
    turns::{Memory, SMALL_BYTES_MAX},
};
use crate::{
    admit::Step,
    decide::{Adjustments, Decision, Stored, Terms, Version, decide, own_id},
    entries::LookupKey,
    fields,
    limits::READ_BYTES_MAX,
    refused::Refused,
    request::Verb,
    writes::Effects,
};

/// A query holds a few forms of each, and must stay under 16 MiB.
const KEY_BYTES_PER_QUERY: usize = 256 << 10;
/// More than any read may return, so that only the size of a reply makes a second batch.
const ALL_AT_ONCE: usize = 1_000_000;
/// Deciding about more keeps a thread busy for milliseconds.
const LIGHT_BYTES_MAX: usize = 256 << 10;
/// So much is read before the transaction has made room for it, which bounds the replies of MongoDB.
const FREE_BYTES: usize = 64 << 10;
/// For each byte of a stored document: its copies as it changes, and the parsed values of a column that is merged.
const MEMORY_PER_BYTE: usize = 16;
/// A lookup that reads more than this scans, and must not take one of the places that are kept for small transactions.
const SMALL_LOOKUP_DOCUMENTS: usize = 1000;

pub async fn effects(
    session: &mut MongoSession,
    memory: &mut Memory<'_>,
    id_fields: &IdFields,
    user: &str,
    terms: Terms<'_>,
    adjustments: &Adjustments,
    steps: &[Step<'_>],
) -> Result<Effects, Stop> {
    let mut reader =
        Reader { session, user, terms, stored: Stored::default(), allowance: Allowance { memory, bytes: 0 } };
    reader.documents(steps).await?;
    reader.rows_elsewhere(id_fields, steps).await?;
    let is_light =
        reader.allowance.memory.is_small() && (reader.allowance.bytes + 1024) * steps.len() < LIGHT_BYTES_MAX;
    loop {
        let run = || decide(terms, adjustments, steps, &reader.stored);
        match if is_light { run() } else { tokio::task::block_in_place(run) } {
            Decision::LookUp(keys) => reader.lookups(&keys, steps).await?,
            Decision::Refuse(refused) => return Err(refused.into()),
            Decision::Write(effects) => return Ok(effects),
        }
    }
}

struct Reader<'a, 's, 't> {
    session: &'s mut MongoSession,
    user: &'a str,
    terms: Terms<'a>,
    stored: Stored,
    allowance: Allowance<'s, 't>,
}

impl Reader<'_, '_, '_> {
    async fn documents(&mut self, steps: &[Step<'_>]) -> Result<(), Stop> {
        let mut ids: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for step in steps {
            ids.entry(&step.table.collection).or_default().extend([&step.operation.id[..], &step.read_id]);
        }
        for (collection, ids) in ids {
            for ids in portions(ids) {
                let filter = id_filter("_id", ids.iter().copied());
                // A large document comes as its size alone, with no `_id`, and is read once there is room for it.
                let size = doc! { "$bsonSize": "$$ROOT" };
                let is_small = doc! { "$lte": [&size, (FREE_BYTES / ids.len()) as i64] };
                let or_size = doc! { "$replaceWith": { "$cond": [is_small, "$$ROOT", { "size": size }] } };
                let (mut found, mut is_whole) = (Vec::new(), true);
                let aggregate = doc! { "aggregate": collection, "pipeline": [{ "$match": &filter }, or_size] };
                let reading = self.session.query(self.terms.database, aggregate, ALL_AT_ONCE, |raw| {
                    let is_large = raw.get("_id")?.is_none();
                    is_whole &= !is_large;
                    found.push(raw.to_owned());
                    self.allowance.spend(if is_large { raw.get_i32("size")? as usize } else { raw.as_bytes().len() })
                });
                reading.await?;
                if !is_whole {
                    found.clear();
                    let find = doc! { "find": collection, "filter": filter };
                    let keep = |raw: &RawDocument| {
                        found.push(raw.to_owned());
                        Ok(())
                    };
                    self.session.query(self.terms.database, find, ALL_AT_ONCE, keep).await?;
                }
                for raw in found {
                    let document = Version { id: fields::get(&raw, "_id")?, raw };
                    // Under a collation, MongoDB also gives the documents of other rows.
                    let id = self.terms.rules.mapping.id(&document.id);
                    if let Some(id) = id.filter(|id| ids.binary_search(&&id[..]).is_ok()) {
                        self.stored.documents.entry((collection.to_owned(), id)).or_default().push(document);
                    }
                }
            }
        }
        Ok(())
    }

    /// Looks for the rows of DELETEs and PUTs that no `_id` has matched, where rows go by a field `id`.
    async fn rows_elsewhere(&mut self, id_fields: &IdFields, steps: &[Step<'_>]) -> Result<(), Stop> {
        let is_missing = |step: &&Step| {
            let has = |id: &String| self.stored.documents.contains_key(&(step.table.collection.clone(), id.clone()));
            step.operation.verb != Verb::Patch
                && step.table.streamed.may_take_id_from_field()
                && !has(&step.operation.id)
                && !has(&step.read_id)
                && (step.operation.is_of_known_row() || !id_fields.was_lately_plain(&step.table.collection))
        };
        let mut ids: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for step in steps.iter().filter(is_missing) {
            ids.entry(&step.table.collection).or_default().insert(&step.operation.id);
        }
        let mapping = self.terms.rules.mapping;
        for (collection, ids) in ids {
            if !id_fields.sample(self.session, mapping, collection).await? {
                continue;
            }
            // The search may scan, so it must not take one of the places that are kept for small transactions.
            self.allowance.memory.grow(SMALL_BYTES_MAX + 1)?;
            for ids in portions(ids) {
                let find = doc! { "find": collection, "filter": id_filter("id", ids), "projection": { "id": 1 } };
                let reading = self.session.query(self.terms.database, find, SMALL_LOOKUP_DOCUMENTS, |raw| {
                    self.stored.elsewhere.extend(own_id(raw, mapping).map(|id| (collection.to_owned(), id)));
                    self.allowance.spend(raw.as_bytes().len())
                });
                reading.await?;
            }
        }
        Ok(())
    }

    async fn lookups(&mut self, keys: &BTreeSet<LookupKey>, steps: &[Step<'_>]) -> Result<(), Stop> {
        let mut has_orphans = false;
        let Terms { rules, database: default, .. } = self.terms;
        for (index, lookup) in rules.lookups.iter().enumerate() {
            let pattern = lookup.collection();
            let database = pattern.database.as_deref().unwrap_or(default);
            let collection = Collection { database, name: &pattern.name, is_default_database: database == default };
            let own = keys.iter().filter(|(own, _)| *own == index).map(|(_, values)| &values[..]).collect();
            for keys in portions(own) {
                let filter = if keys[0].len() > KEY_BYTES_PER_QUERY {
                    doc! {}
                } else {
                    lookup.filter(&keys)
                };
                let find = doc! { "find": &pattern.name, "filter": filter, "projection": lookup.projection() };
                let mut seen = 0;
                // Only what a document adds to the results is kept, so a collection of any size can be read.
                let reading = self.session.query(database, find, SMALL_LOOKUP_DOCUMENTS, |raw| {
                    seen += 1;
                    if seen == SMALL_LOOKUP_DOCUMENTS {
                        self.allowance.memory.grow(SMALL_BYTES_MAX + 1)?;
                    }
                    let is_wanted = |key: &str| keys.binary_search(&key).is_ok();
                    let added = self.stored.add_found(self.terms, index, (collection, raw), is_wanted);
                    has_orphans |= lookup.finds_orphans && added > 0;
                    self.allowance.spend(added)
                });
                reading.await?;
            }
        }
        keys.iter().for_each(|key| self.stored.entries.open(key.clone()));
        if has_orphans {
            self.stored.own_deletions = deletions::own(self.session, self.user, steps).await?;
        }
        Ok(())
    }
}

/// What one transaction has read.
struct Allowance<'m, 't> {
    memory: &'m mut Memory<'t>,
    bytes: usize,
}

impl Allowance<'_, '_> {
    fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.bytes += bytes;
        if self.bytes > READ_BYTES_MAX {
            return Err(
                Refused::past_limit(format!("reads more than the limit of {} MiB", READ_BYTES_MAX >> 20)).into()
            );
        }
        if self.bytes > FREE_BYTES {
            self.memory.grow(self.bytes * MEMORY_PER_BYTE)?;
        }
        Ok(())
    }
}

/// Sorted runs that each fit one query. A key that fits none is alone in its run.
pub fn portions(keys: BTreeSet<&str>) -> Vec<Vec<&str>> {
    let mut portions: Vec<Vec<&str>> = Vec::new();
    let mut bytes = 0;
    for key in keys {
        bytes += key.len() + 16;
        match portions.last_mut() {
            Some(last) if bytes <= KEY_BYTES_PER_QUERY => last.push(key),
            _ => {
                portions.push(vec![key]);
                bytes = key.len();
            }
        }
    }
    portions
}
