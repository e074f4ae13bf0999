//! The notes of a verification, and their stored form. No I/O.
//!
//! The source, the ledger and the buckets are each read in an order of their own. So each read leaves short notes, which
//! are dealt into parts by a hash, and one part at a time is small enough to be matched in memory.

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    error::Error,
    format::codec::{Input, write_bytes},
    ids::{DocumentKey, OpId, ViewKey},
};

/// Notes that ask for a search lie in as many further parts, since matching the others writes them.
pub const PARTS: usize = 1024;

/// A *fingerprint* is a hash of all that the ledger and a bucket must agree on about one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The ledger has rows of this document.
    Filed(DocumentKey),
    /// The source has the document with this [`Note::hash`].
    Scanned(u64),
    /// The ledger has this entry.
    Entry { op: OpId, fingerprint: u64, document: DocumentKey },
    /// A bucket has this PUT, or a lookup this entry. There is a fingerprint for each format of the ledger.
    Stored { op: OpId, fingerprints: [u64; 2], key: ViewKey },
    /// A later op replaces or removes this PUT.
    Superseded(OpId),
    /// The source must be searched for this document, since its key holds only a hash of its `_id`.
    Search { document: DocumentKey, is_reported: bool },
}

impl Note {
    pub fn hash(document: &DocumentKey) -> u64 {
        xxh3_64(document.as_bytes())
    }

    fn part(&self) -> usize {
        let part_of = |hash: u64| (hash % PARTS as u64) as usize;
        match self {
            Self::Filed(document) => part_of(Self::hash(document)),
            Self::Scanned(hash) => part_of(*hash),
            Self::Entry { op, .. } | Self::Stored { op, .. } | Self::Superseded(op) => {
                part_of(xxh3_64(&op.0.to_le_bytes()))
            }
            Self::Search { document, .. } => PARTS + part_of(Self::hash(document)),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let (kind, words, bytes): (u8, &[u64], &[u8]) = match self {
            Self::Filed(document) => (0, &[], document.as_bytes()),
            Self::Scanned(hash) => (1, &[*hash], &[]),
            Self::Entry { op, fingerprint, document } => (2, &[op.0 as u64, *fingerprint], document.as_bytes()),
            Self::Stored { op, fingerprints: [new, old], key } => (3, &[op.0 as u64, *new, *old], &key.0),
            Self::Superseded(op) => (4, &[op.0 as u64], &[]),
            Self::Search { document, is_reported } => (5 + u8::from(*is_reported), &[], document.as_bytes()),
        };
        out.push(kind);
        words.iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
        if !bytes.is_empty() {
            write_bytes(out, bytes);
        }
    }

    /// Shows `visit` each note of a stored body.
    pub fn read_all(body: &[u8], mut visit: impl FnMut(Self)) -> Result<(), Error> {
        let mut input = Input(body);
        while !input.0.is_empty() {
            visit(Self::read(&mut input).ok_or(Error::Damaged("verification data"))?);
        }
        Ok(())
    }

    fn read(input: &mut Input<'_>) -> Option<Self> {
        let word = |input: &mut Input<'_>| Some(u64::from_le_bytes(input.take(8)?.try_into().ok()?));
        let op = |input: &mut Input<'_>| word(input).map(|word| OpId(word as i64));
        let document = |input: &mut Input<'_>| DocumentKey::from_bytes(input.bytes()?);
        Some(match input.take(1)?[0] {
            0 => Self::Filed(document(input)?),
            1 => Self::Scanned(word(input)?),
            2 => Self::Entry { op: op(input)?, fingerprint: word(input)?, document: document(input)? },
            3 => Self::Stored {
                op: op(input)?,
                fingerprints: [word(input)?, word(input)?],
                key: ViewKey(input.bytes()?.try_into().ok()?),
            },
            4 => Self::Superseded(op(input)?),
            kind @ (5 | 6) => Self::Search { document: document(input)?, is_reported: kind == 6 },
            _ => return None,
        })
    }
}

/// Notes that are not saved yet.
pub struct Notes {
    parts: Vec<Vec<u8>>,
    bytes: usize,
}

impl Default for Notes {
    fn default() -> Self {
        Self { parts: vec![Vec::new(); 2 * PARTS], bytes: 0 }
    }
}

impl Notes {
    pub fn add(&mut self, note: Note) {
        let body = &mut self.parts[note.part()];
        let before = body.len();
        note.write(body);
        self.bytes += body.len() - before;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The size of those that ask for a search.
    pub fn search_bytes(&self) -> usize {
        self.parts[PARTS..].iter().map(Vec::len).sum()
    }

    /// The parts that have notes, each with its number.
    pub fn bodies(&self) -> impl Iterator<Item = (i32, &[u8])> {
        (0..).zip(self.parts.iter().map(Vec::as_slice)).filter(|(_, body)| !body.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{CollectionId, ViewId};

    #[test]
    fn notes_come_back_and_those_that_can_match_share_a_part() {
        let (document, op) = (DocumentKey::new(CollectionId(1), b"\x02a\0"), OpId(1 << 50));
        let stored = Note::Stored { op, fingerprints: [8, u64::MAX], key: ViewKey::new(ViewId(1), "[]") };
        let search = |is_reported| Note::Search { document, is_reported };
        for related in [
            &[Note::Filed(document), Note::Scanned(Note::hash(&document))][..],
            &[Note::Entry { op, fingerprint: 7, document }, stored, Note::Superseded(op)],
            &[search(false), search(true)],
        ] {
            let mut notes = Notes::default();
            related.iter().for_each(|note| notes.add(*note));
            let [(_, body)] = notes.bodies().collect::<Vec<_>>()[..] else { panic!("{related:?} are apart") };
            let mut read = Vec::new();
            Note::read_all(body, |note| read.push(note)).unwrap();
            assert_eq!(read, related);
            assert!(Note::read_all(&body[..body.len() - 1], |_| {}).is_err());
        }
    }
}
