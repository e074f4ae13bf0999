//! Tells whether a field has changed since an edit of it was refused.
//!
//! A user who is told of a refusal may make the edit again, and a replay must not then undo or double it. So a refusal
//! records a *baseline*: a digest of each field of the documents that it was about. It covers all their fields, since
//! only the mended rules will say which of them an edit goes to.
//!
//! What the replay itself has written is no change. If `title = 'b'` and then `title = 'c'` were refused, both have the
//! baseline `'a'`. The second finds `'b'`, which the first has written, and is applied too.

use std::collections::{BTreeMap, HashMap};

use bson::{Binary, Bson, Document, RawDocument, RawDocumentBuf, cstr, spec::BinarySubtype};
use sakia_rules::writes::WriteRules;

use crate::writes::{Change, Write};

/// It only has to tell two values of one field apart.
type Digest = [u8; 4];
/// By the digest of each name. A missing document has none.
type Fields = BTreeMap<Digest, Digest>;

/// By the digest of a collection and a row's id.
#[derive(Default)]
pub struct Baseline(HashMap<String, Fields>);

/// What a replay has put in each field so far, where `None` removed it.
#[derive(Default)]
pub struct Written(HashMap<(String, Digest), Option<Digest>>);

impl Baseline {
    pub fn note(&mut self, collection: &str, id: &str, document: Option<&RawDocument>) {
        self.0.insert(row(collection, id), document.map(fields).unwrap_or_default());
    }

    /// Leaves out the rows that pass `bytes_max`.
    pub fn to_bson(&self, bytes_max: usize) -> Document {
        let mut bytes = 0;
        let rows = self.0.iter().map(|(row, fields)| {
            (row, fields.iter().flat_map(|(name, value)| [*name, *value]).flatten().collect::<Vec<_>>())
        });
        let fitting = rows.take_while(|(row, fields)| {
            bytes += row.len() + fields.len();
            bytes <= bytes_max
        });
        fitting.map(|(row, bytes)| (row.clone(), Binary { subtype: BinarySubtype::Generic, bytes }.into())).collect()
    }

    pub fn from_bson(rows: Document) -> Self {
        let read = |(row, fields): (String, Bson)| {
            let Bson::Binary(Binary { bytes, .. }) = fields else { return None };
            let pairs = bytes.as_chunks::<4>().0.as_chunks::<2>().0;
            Some((row, pairs.iter().map(|[name, value]| (*name, *value)).collect()))
        };
        Self(rows.into_iter().filter_map(read).collect())
    }

    /// Why one of the writes would go over what somebody else has done since. `now` has their documents.
    pub fn conflict(&self, now: &Self, written: &Written, rules: &WriteRules, writes: &[Write]) -> Option<String> {
        writes.iter().find_map(|write| {
            let (row, id) = row_of(rules, write);
            let place = format!("{id:?} in {}", write.collection);
            let Some((then, now)) = self.0.get(&row).zip(now.0.get(&row)) else {
                let is_new = matches!(write.change, Change::Insert(_));
                return (!is_new).then(|| format!("nothing tells whether {place} has changed since"));
            };
            let has_changed = |name: &Digest| {
                let value = now.get(name).copied();
                value != then.get(name).copied() && written.0.get(&(row.clone(), *name)) != Some(&value)
            };
            let Change::Update { set, unset } = &write.change else {
                return then.keys().chain(now.keys()).any(has_changed).then(|| format!("{place} has changed since"));
            };
            // Each update changes the stamps and Mongoose's version, so only the device's own fields count.
            let tables = rules.tables.iter().filter(|table| table.collection == write.collection);
            let columns = tables.flat_map(|table| table.columns.iter().filter(|column| !table.sets(&column.field)));
            let is_written = |field: &&String| unset.contains(field) || matches!(set.get(field), Ok(Some(_)));
            let mut fields = columns.map(|column| &column.field).filter(is_written);
            let field = fields.find(|field| has_changed(&digest(field.as_bytes())))?;
            Some(format!("`{field}` of {place} has changed since"))
        })
    }
}

impl Written {
    /// `before` has the documents of the writes.
    pub fn by(writes: &[Write], before: &Baseline, rules: &WriteRules) -> Self {
        let mut written = HashMap::new();
        for write in writes {
            let (row, _) = row_of(rules, write);
            let (set, removed): (_, Vec<_>) = match &write.change {
                Change::Insert(document) => (fields(document), Vec::new()),
                Change::Update { set, unset } => {
                    (fields(set), unset.iter().map(|name| digest(name.as_bytes())).collect())
                }
                Change::Delete => {
                    (Fields::new(), before.0.get(&row).into_iter().flat_map(Fields::keys).copied().collect())
                }
            };
            written.extend(removed.into_iter().map(|name| ((row.clone(), name), None)));
            written.extend(set.into_iter().map(|(name, value)| ((row.clone(), name), Some(value))));
        }
        Self(written)
    }

    pub fn add(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

fn row(collection: &str, id: &str) -> String {
    blake3::hash(format!("{collection}\0{id}").as_bytes()).to_hex()[..16].to_owned()
}

/// Its key in a baseline, and its id.
fn row_of(rules: &WriteRules, write: &Write) -> (String, String) {
    let id = rules.mapping.id(&write.id).unwrap_or_default();
    (row(&write.collection, &id), id)
}

fn fields(document: &RawDocument) -> Fields {
    let field = |element: bson::raw::RawElement| {
        let mut holder = RawDocumentBuf::new();
        holder.append(cstr!("v"), element.value_utf8_lossy().ok()?);
        Some((digest(element.key().as_str().as_bytes()), digest(holder.as_bytes())))
    };
    document.iter_elements().map_while(Result::ok).filter_map(field).collect()
}

fn digest(bytes: &[u8]) -> Digest {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|at| hash.as_bytes()[at])
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn only_what_others_did_to_the_written_fields_is_a_conflict() {
        let text = "config: { edition: 3 }\nstreams: {}\nwrites:
  t: { columns: { a: int, b: int }, stamp: { by: auth.user_id() }, update: true }";
        let rules = sakia_rules::compile(text).rules.unwrap();
        let rules = rules.writes().unwrap();
        let of = |document: Option<RawDocumentBuf>| {
            let mut baseline = Baseline::default();
            baseline.note("t", "x", document.as_deref());
            Baseline::from_bson(baseline.to_bson(1000))
        };
        let write = |change| [Write { operation_index: 0, collection: "t".into(), id: "x".into(), change }];
        let set_a = |a: i32| write(Change::Update { set: rawdoc! { "a": a, "by": "ann" }, unset: Vec::new() });
        let stored = |a: i32, b: i32, by: &str| of(Some(rawdoc! { "_id": "x", "a": a, "b": b, "by": by }));
        let (then, mut written) = (stored(1, 1, "cy"), Written::default());
        let conflicts =
            |now: &Baseline, written: &Written, writes: &[Write]| then.conflict(now, written, rules, writes).is_some();

        assert!(!conflicts(&stored(1, 2, "bo"), &written, &set_a(5)));
        assert!(conflicts(&stored(2, 1, "bo"), &written, &set_a(5)));
        assert!(!conflicts(&stored(1, 1, "cy"), &written, &write(Change::Delete)));
        assert!(conflicts(&stored(1, 2, "cy"), &written, &write(Change::Delete)));
        assert!(conflicts(&of(None), &written, &write(Change::Insert(rawdoc! { "_id": "x" }))), "it was deleted since");
        assert!(Baseline::default().conflict(&then, &written, rules, &set_a(5)).is_some(), "nothing was recorded");

        written.add(Written::by(&set_a(2), &then, rules));
        assert!(!conflicts(&stored(2, 1, "ann"), &written, &set_a(5)), "the replay wrote that itself");
        assert!(conflicts(&stored(3, 1, "ann"), &written, &set_a(5)));
    }
}
