//! Turns the ledger and the buckets into notes, and finds the notes that have no partner. No I/O.

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use sakia_storage::{
    DocumentKey, Error, LedgerEntry, LedgerRow, OpId, Served, ViewKey,
    segment::{Action, Checksum},
    verify::{Damage, Note, StoredCursor, StoredRow},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A hash of all but a row's data. A lookup's entry has no table, and is stored without its document.
fn seed(key: &ViewKey, op: OpId, document: &[u8], table: &[u8], id: &[u8]) -> u64 {
    let document = if table.is_empty() { &[] } else { document };
    [key.as_bytes(), document, table, id].iter().fold(op.0 as u64, |seed, part| xxh3_64_with_seed(part, seed))
}

pub fn fingerprint(document: &DocumentKey, entry: &LedgerEntry<'_>) -> u64 {
    seed(&entry.key, entry.op, document.as_bytes(), entry.table, entry.id.as_bytes()) ^ entry.hash
}

/// The fingerprints that the row's ledger entry may have: see [`LedgerEntry::has_data`].
fn fingerprints(seed: u64, data: &[u8]) -> [u64; 2] {
    [seed ^ sakia_rules::digest_of(data), seed ^ xxh3_64(data)]
}

pub fn stored_fingerprints(row: &StoredRow) -> [u64; 2] {
    let document = row.document.as_ref().map_or(&[][..], DocumentKey::as_bytes);
    fingerprints(seed(&row.key, row.op, document, &row.table, &row.id), &row.data)
}

/// Takes notes of ledger rows, which are in key order, and of their entries up to `last_op`. Returns how many entries.
pub fn note_ledger(rows: &[LedgerRow], last_op: OpId, mut add: impl FnMut(Note)) -> Result<u64, Error> {
    let mut count = 0;
    for rows in rows.chunk_by(|a, b| a.document == b.document) {
        let document = rows[0].document;
        add(Note::Filed(document));
        for row in rows {
            for entry in row.entries()?.iter().filter(|entry| entry.op <= last_op) {
                add(Note::Entry { op: entry.op, fingerprint: fingerprint(&document, entry), document });
                count += 1;
            }
        }
    }
    Ok(count)
}

pub fn cursor_at(Served { stored, .. }: &Served) -> StoredCursor {
    StoredCursor { key: stored.bucket.as_view_key(), op: stored.last_op, checksum: stored.checksum.0 }
}

/// The notes of each segment of a page that follows `after`. A segment is damaged if a download would fail on it.
pub fn note_segments(page: &[Served], after: Option<StoredCursor>, last_op: OpId) -> Vec<Result<Vec<Note>, Damage>> {
    let note = |(index, segment): (usize, &Served)| {
        let key = segment.stored.bucket.as_view_key();
        let before = index.checked_sub(1).map_or(after, |index| Some(cursor_at(&page[index])));
        let (position, running) = before.filter(|it| it.key == key).map_or((OpId::ZERO, 0), |it| (it.op, it.checksum));
        let damage = |_| Damage { bucket: key, through: segment.stored.last_op };
        let decoded = segment.stored.decode().map_err(damage)?;
        let ops = decoded.ops(position, Some(Checksum(running))).map_err(damage)?;
        let puts = ops.iter().filter(|op| op.id <= last_op).filter_map(|op| {
            let Action::Put(row, data) = op.action else { return None };
            let seed = seed(&key, op.id, row.document, row.table, row.id.as_bytes());
            Some(Note::Stored { op: op.id, fingerprints: fingerprints(seed, data), key })
        });
        let superseded = segment.supersedes.iter().filter(|op| **op <= last_op).map(|op| Note::Superseded(*op));
        Ok(puts.chain(superseded).collect())
    };
    page.par_iter().enumerate().map(note).collect()
}

/// For each damaged bucket, the op up to which it counts as empty.
pub struct Lost(HashMap<ViewKey, OpId>);

impl Lost {
    pub fn new(damaged: &[Damage]) -> Self {
        Self(damaged.iter().map(|damage| (damage.bucket, damage.through)).collect())
    }

    pub fn covers(&self, key: &ViewKey, op: OpId) -> bool {
        self.0.get(key).is_some_and(|through| op <= *through)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Suspects {
    /// The ledger has these documents, and the scan did not find them.
    pub unscanned: Vec<DocumentKey>,
    /// No bucket or lookup had these entries of the ledger.
    pub entries: Vec<(DocumentKey, OpId)>,
    /// The ledger did not have these PUTs and lookup entries.
    pub stored: Vec<(ViewKey, OpId)>,
    /// These documents must be searched for. Each comes with whether it has been reported.
    pub searched: Vec<(DocumentKey, bool)>,
}

/// `bodies` must be all those of their parts.
pub fn find_suspects(bodies: &[Vec<u8>], lost: &Lost) -> Result<Suspects, Error> {
    let each = |visit: &mut dyn FnMut(Note)| bodies.iter().try_for_each(|body| Note::read_all(body, &mut *visit));
    let (mut scanned, mut superseded, mut unmatched) = (HashSet::default(), HashSet::default(), HashSet::default());
    each(&mut |note| match note {
        Note::Scanned(hash) => drop(scanned.insert(hash)),
        Note::Superseded(op) => drop(superseded.insert(op)),
        Note::Entry { fingerprint, .. } => drop(unmatched.insert(fingerprint)),
        _ => {}
    })?;
    let mut suspects = Suspects::default();
    each(&mut |note| match note {
        Note::Filed(document) if !scanned.contains(&Note::hash(&document)) => suspects.unscanned.push(document),
        Note::Stored { op, fingerprints, key } if !superseded.contains(&op) && !lost.covers(&key, op) => {
            let has_partner = fingerprints.iter().any(|fingerprint| unmatched.remove(fingerprint));
            suspects.stored.extend((!has_partner).then_some((key, op)));
        }
        Note::Search { document, is_reported } => suspects.searched.push((document, is_reported)),
        _ => {}
    })?;
    if !unmatched.is_empty() {
        each(&mut |note| match note {
            Note::Entry { op, fingerprint, document } if unmatched.contains(&fingerprint) => {
                suspects.entries.push((document, op));
            }
            _ => {}
        })?;
    }
    Ok(suspects)
}

#[cfg(test)]
mod tests {
    use sakia_storage::{
        CollectionId, Generation, ViewId,
        segment::{BucketState, Builder, Op, RowId, RowKey, superseded_ids},
        verify::Notes,
    };

    use super::*;

    const NEW: &[u8] = br#"{"n":2}"#;
    const OLD: &[u8] = br#"{"n":1}"#;

    fn document() -> DocumentKey {
        DocumentKey::new(CollectionId(1), b"\x02a\0")
    }

    fn bucket(name: &str) -> ViewKey {
        ViewKey::new(ViewId(1), name)
    }

    /// A segment for each PUT, which is its op id, its data and the PUT that it supersedes.
    fn segments(name: &str, puts: &[(i64, &[u8], Option<i64>)]) -> Vec<Served> {
        let (mut state, document) = (BucketState::default(), document());
        let segment = |&(id, data, supersedes): &(i64, &[u8], Option<i64>)| {
            let mut builder = Builder::new(bucket(name).as_bucket(), state, true);
            let row = RowKey { document: document.as_bytes(), table: b"todos", id: RowId::Text(b"a") };
            builder.push(&Op { id: OpId(id), action: Action::Put(row, data) }, supersedes.map(OpId));
            let segment = builder.finish().remove(0);
            state = segment.state;
            let supersedes = superseded_ids(segment.supersedes.as_deref().unwrap_or_default()).collect();
            Served { stored: (&segment).into(), supersedes }
        };
        puts.iter().map(segment).collect()
    }

    /// The ledger has op 2 in the bucket `ann` with this hash. Returns the ops of the suspect entries and PUTs.
    fn suspects(hash: u64, page: &[Served]) -> (Vec<i64>, Vec<i64>) {
        let mut entries = Vec::new();
        LedgerEntry { key: bucket("ann"), table: b"todos", id: RowId::Text(b"a"), hash, op: OpId(2) }
            .write(&mut entries, &document());
        let (view, generation) = (ViewId(1), Generation(0));
        let row = LedgerRow { document: document(), view, generation, entries, problem: None, due: None };
        let (mut notes, mut damaged) = (Notes::default(), Vec::new());
        note_ledger(&[row], OpId(9), |note| notes.add(note)).unwrap();
        for segment in note_segments(page, None, OpId(9)) {
            segment.map_or_else(|damage| damaged.push(damage), |own| own.into_iter().for_each(|note| notes.add(note)));
        }
        let bodies: Vec<Vec<u8>> = notes.bodies().map(|(_, body)| body.to_vec()).collect();
        let found = find_suspects(&bodies, &Lost::new(&damaged)).unwrap();
        assert_eq!(found.unscanned, [document()]);
        (found.entries.iter().map(|(_, op)| op.0).collect(), found.stored.iter().map(|(_, op)| op.0).collect())
    }

    #[test]
    fn each_entry_of_the_ledger_must_meet_its_own_live_put() {
        let sound = segments("ann", &[(1, OLD, None), (2, NEW, Some(1))]);
        for (what, page, entries, puts) in [
            ("all is well", sound.clone(), &[][..], &[][..]),
            ("a later row", segments("ann", &[(2, NEW, None), (10, OLD, None)]), &[], &[]),
            ("a lost last segment", sound[..1].to_vec(), &[2], &[1]),
            ("a gap", sound[1..].to_vec(), &[2], &[]),
            ("other data", segments("ann", &[(2, OLD, None)]), &[2], &[2]),
            ("another bucket", segments("bob", &[(2, NEW, None)]), &[2], &[2]),
            ("a version that nothing supersedes", segments("ann", &[(1, OLD, None), (2, NEW, None)]), &[], &[1]),
            ("a row that is superseded", segments("ann", &[(2, NEW, None), (10, OLD, Some(2))]), &[2], &[]),
        ] {
            assert_eq!(suspects(sakia_rules::digest_of(NEW), &page), (entries.to_vec(), puts.to_vec()), "{what}");
        }
        assert_eq!(suspects(xxh3_64(NEW), &sound), (vec![], vec![]), "the first storage format");
    }
}
