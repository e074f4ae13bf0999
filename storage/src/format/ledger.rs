//! The ledger: for each view and source document, the rows that it yields now.
//!
//! It lets the writer turn a document's new version into ops without the old version, and a fresh snapshot into only
//! the ops that differ.

use xxhash_rust::xxh3::xxh3_64;

use super::codec::{Input, RowId, write_bytes, write_number};
use crate::{
    error::Error,
    ids::{DocumentKey, Generation, OpId, ViewId, ViewKey},
};

/// Ends the bytes of a row that starts with entries of the index. An entry of the ledger ends with UTF-8 or a small
/// number, and so never with this.
const INDEXED: u8 = 0xFF;
/// Ends the entries of one row in several buckets. The first is whole, and each other is only its key and how far its
/// op is from the first one's.
const SHARED: u8 = 0xFE;

/// One row in one bucket, or one value under one lookup key.
#[derive(Clone, Copy, Debug)]
pub struct LedgerEntry<'a> {
    pub key: ViewKey,
    pub table: &'a [u8],
    pub id: RowId<'a>,
    /// Of the row's data.
    pub hash: u64,
    /// The PUT that holds it.
    pub op: OpId,
}

impl LedgerEntry<'_> {
    /// Whether the stored row has this data. An entry from the first storage format holds a hash of the text in place
    /// of the digest, and no migration can change that, since only the rules can work a digest out.
    pub fn has_data(&self, digest: u64, data: &[u8]) -> bool {
        self.hash == digest || self.hash == xxh3_64(data)
    }

    /// Tells it from the other entries of its document: its key, its table and its id.
    pub fn row(&self) -> (ViewKey, &[u8], &[u8]) {
        (self.key, self.table, self.id.as_bytes())
    }

    /// Whether it is the same row with the same data, in whichever bucket.
    fn is_copy_of(&self, other: &Self) -> bool {
        (self.hash, self.table, self.id.as_bytes()) == (other.hash, other.table, other.id.as_bytes())
    }

    pub fn write(&self, out: &mut Vec<u8>, document: &DocumentKey) {
        out.extend_from_slice(self.key.hash());
        out.extend_from_slice(&self.hash.to_le_bytes());
        out.extend_from_slice(&self.op.0.to_le_bytes());
        write_bytes(out, self.table);
        self.id.write(out, document.as_bytes());
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerRow {
    pub document: DocumentKey,
    pub view: ViewId,
    /// The reconcile that last saw the document.
    pub generation: Generation,
    pub entries: Vec<u8>,
    pub problem: Option<Vec<u8>>,
    pub due: Option<Due>,
}

/// When a time window may change a document's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Due {
    /// In epoch seconds.
    pub second: i64,
    /// See [`DocumentId::id`].
    pub id: Vec<u8>,
}

/// A document that is to be read again.
#[derive(Clone, Debug)]
pub struct DocumentId {
    pub key: DocumentKey,
    /// A BSON document that holds its `_id`, of which the key may have only a hash.
    pub id: Vec<u8>,
}

impl LedgerRow {
    pub fn key(&self) -> (&DocumentKey, ViewId) {
        (&self.document, self.view)
    }

    /// An empty row is not stored.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.problem.is_none() && self.due.is_none()
    }

    pub fn has_index_entries(&self) -> bool {
        self.entries.last() == Some(&INDEXED)
    }

    /// The document's entries in the index, in the form in which they were given to [`Self::write_entries`].
    pub fn index_entries(&self) -> Result<&[u8], Error> {
        Ok(self.parts()?.0)
    }

    /// Gives `out` the bytes of a row's `entries`.
    pub fn write_entries<'a>(
        out: &mut Vec<u8>,
        document: &DocumentKey,
        index_entries: &[u8],
        entries: impl Iterator<Item = LedgerEntry<'a>> + Clone,
    ) {
        out.clear();
        if !index_entries.is_empty() {
            write_bytes(out, index_entries);
        }
        let mut others = entries.clone();
        match others
            .next()
            .filter(|first| others.clone().next().is_some() && others.clone().all(|it| it.is_copy_of(first)))
        {
            Some(first) => {
                first.write(out, document);
                for entry in others {
                    let distance = entry.op.0 - first.op.0;
                    out.extend_from_slice(entry.key.hash());
                    write_number(out, distance.unsigned_abs() << 1 | u64::from(distance < 0));
                }
                out.push(SHARED);
            }
            None => entries.for_each(|entry| entry.write(out, document)),
        }
        out.extend((!index_entries.is_empty()).then_some(INDEXED));
    }

    /// The same row with other entries.
    pub fn with_entries<'a>(&self, entries: impl IntoIterator<Item = LedgerEntry<'a>>) -> Result<Self, Error> {
        let entries = Vec::from_iter(entries);
        let mut changed = self.clone();
        Self::write_entries(&mut changed.entries, &self.document, self.index_entries()?, entries.iter().copied());
        Ok(changed)
    }

    fn parts(&self) -> Result<(&[u8], Input<'_>), Error> {
        let Some(both) = self.entries.strip_suffix(&[INDEXED]) else { return Ok((&[], Input(&self.entries))) };
        let mut input = Input(both);
        Ok((input.bytes().ok_or(Error::Damaged("ledger data"))?, input))
    }

    pub fn entries(&self) -> Result<Vec<LedgerEntry<'_>>, Error> {
        let (_, mut input) = self.parts()?;
        let is_shared = input.0.last() == Some(&SHARED);
        input.0 = &input.0[..input.0.len() - usize::from(is_shared)];
        let mut entries = Vec::with_capacity(1);
        while !input.0.is_empty() {
            let entry = match entries.first().filter(|_| is_shared) {
                Some(first) => self.copy(first, &mut input),
                None => self.entry(&mut input),
            };
            entries.push(entry.ok_or(Error::Damaged("ledger data"))?);
        }
        Ok(entries)
    }

    fn copy<'a>(&self, first: &LedgerEntry<'a>, input: &mut Input<'_>) -> Option<LedgerEntry<'a>> {
        let key = ViewKey::from_parts(self.view, input.take(16)?);
        let distance = input.number()?;
        let distance = if distance & 1 == 1 { -((distance >> 1) as i64) } else { (distance >> 1) as i64 };
        Some(LedgerEntry { key, op: OpId(first.op.0.checked_add(distance)?), ..*first })
    }

    fn entry<'a>(&'a self, input: &mut Input<'a>) -> Option<LedgerEntry<'a>> {
        Some(LedgerEntry {
            key: ViewKey::from_parts(self.view, input.take(16)?),
            hash: u64::from_le_bytes(input.take(8)?.try_into().ok()?),
            op: OpId(i64::from_le_bytes(input.take(8)?.try_into().ok()?)),
            table: input.bytes()?,
            id: input.row_id(self.document.as_bytes())?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::CollectionId;

    #[test]
    fn a_row_in_several_buckets_is_described_once_and_the_stored_format_is_fixed() {
        let (view, document) = (ViewId(1), DocumentKey::new(CollectionId(1), b"\x02a\0"));
        let entry = |bucket: u8, hash, op| {
            let key = ViewKey::from_parts(view, &[bucket; 16]);
            LedgerEntry { key, table: b"t", id: RowId::Text(b"a"), hash, op: OpId(op) }
        };
        let empty =
            LedgerRow { document, view, generation: Generation(0), entries: Vec::new(), problem: None, due: None };
        let [one, two, three] = ["01", "02", "03"].map(|byte| byte.repeat(16));
        let first = format!("{one} 0700000000000000 0500000000000000 0174 00");
        for (entries, expected) in [
            (vec![entry(1, 7, 5)], first.clone()),
            (vec![entry(1, 7, 5), entry(2, 7, 6), entry(3, 7, 2)], format!("{first} {two} 02 {three} 07 fe")),
            (vec![entry(1, 7, 5), entry(2, 8, 6)], format!("{first} {two} 0800000000000000 0600000000000000 0174 00")),
        ] {
            let mut row = empty.with_entries(entries.clone()).unwrap();
            assert_eq!(hex::encode(&row.entries), expected.replace(' ', ""));
            assert_eq!(format!("{:?}", row.entries().unwrap()), format!("{entries:?}"));
            LedgerRow::write_entries(&mut row.entries, &document, b"index", entries.iter().copied());
            assert_eq!(format!("{:?}", row.entries().unwrap()), format!("{entries:?}"));
        }
    }
}
