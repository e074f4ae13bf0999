//! A pack is a run of one collection's ledger rows, in key order, stored as one Postgres row.
//!
//! Neighbours have nearly the same document key, and entries that end alike. So each row is: how many bytes of its key
//! start the key before it, the rest of the key, its view and generation, how many bytes of its entries end those
//! before them, and the rest of the entries.
//!
//! Where it is shorter, a row has a second form. It takes its entries from the last row of its own view, and says how
//! many bytes they start with as well.

use super::{
    codec::{Input, write_bytes, write_number},
    ledger::LedgerRow,
};
use crate::{
    error::Error,
    ids::{DocumentKey, Generation, ViewId},
};

/// About thirty rows. A change to one of them reads and writes all.
const PACK_BYTES: usize = 900;
/// A smaller remainder stays with the pack before it.
const REMAINDER_BYTES_MIN: usize = PACK_BYTES / 3;
/// Added to a row's first number, which is otherwise no more than a key's length, to mark the second form.
const LIKE_OWN_VIEW: usize = 64;
/// A few entries. A row with more gains little from a pack, and the writer must be able to weigh it before reading it.
pub const PACKED_ENTRIES_BYTES_MAX: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pack {
    pub first: DocumentKey,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PackedRow<'a> {
    pub document: DocumentKey,
    pub view: ViewId,
    pub generation: Generation,
    pub entries: &'a [u8],
}

impl<'a> PackedRow<'a> {
    /// `None` for a row that stays loose: Postgres must find it by its problem or its due time, it is large, or its key
    /// is a hash, so that a scan would come to another pack with each document.
    pub fn of(row: &'a LedgerRow) -> Option<Self> {
        let LedgerRow { document, view, generation, .. } = *row;
        let is_small = (1..=PACKED_ENTRIES_BYTES_MAX).contains(&row.entries.len());
        let fits = is_small && row.problem.is_none() && row.due.is_none() && !document.is_hashed();
        fits.then_some(Self { document, view, generation, entries: &row.entries })
    }

    pub fn key(&self) -> (&DocumentKey, ViewId) {
        (&self.document, self.view)
    }

    pub fn to_row(self) -> LedgerRow {
        let Self { document, view, generation, entries } = self;
        LedgerRow { document, view, generation, entries: entries.to_vec(), problem: None, due: None }
    }
}

/// Shows each row of a pack's body to `visit`, in order.
pub fn unpack(body: &[u8], visit: impl FnMut(PackedRow<'_>)) -> Result<(), Error> {
    parse(Input(body), visit).ok_or(Error::Damaged("ledger data"))
}

fn parse(mut input: Input<'_>, mut visit: impl FnMut(PackedRow<'_>)) -> Option<()> {
    let mut key = Vec::with_capacity(64);
    let mut recent = Recent::default();
    while !input.0.is_empty() {
        let first = usize::try_from(input.number()?).ok()?;
        let (shared, is_like_own_view) = first.checked_sub(LIKE_OWN_VIEW).map_or((first, false), |rest| (rest, true));
        key.truncate((shared <= key.len()).then_some(shared)?);
        key.extend_from_slice(input.bytes()?);
        let view = ViewId(input.number()?.try_into().ok()?);
        let generation = Generation(input.number()?.try_into().ok()?);
        let start = if is_like_own_view { input.number()?.try_into().ok()? } else { 0 };
        let entries = recent.next(view, is_like_own_view);
        let end = entries.len().checked_sub(input.number()?.try_into().ok()?)?;
        match (entries.get_mut(start..end)?, input.bytes()?) {
            (replaced, middle) if replaced.len() == middle.len() => replaced.copy_from_slice(middle),
            (_, middle) => drop(entries.splice(start..end, middle.iter().copied())),
        }
        visit(PackedRow { document: DocumentKey::from_bytes(&key)?, view, generation, entries });
    }
    Some(())
}

/// The entries of each view's last row in a pack. The newest come last.
#[derive(Default)]
struct Recent(Vec<(ViewId, Vec<u8>)>);

impl Recent {
    fn newest(&self) -> &[u8] {
        self.0.last().map_or(&[], |(_, entries)| entries)
    }

    fn of(&self, view: ViewId) -> &[u8] {
        self.0.iter().rfind(|(own, _)| *own == view).map_or(&[], |(_, entries)| entries)
    }

    /// The place for the next row's entries. It holds those that the row refers to.
    fn next(&mut self, view: ViewId, is_like_own_view: bool) -> &mut Vec<u8> {
        if self.0.last().is_none_or(|(newest, _)| *newest != view) {
            let own = self.0.iter().position(|(own, _)| *own == view);
            let mut entries = own.map(|at| self.0.remove(at).1).unwrap_or_default();
            if !is_like_own_view {
                self.newest().clone_into(&mut entries);
            }
            self.0.push((view, entries));
        }
        &mut self.0.last_mut().expect("the view has a place").1
    }
}

/// Turns rows into packs. A document's rows stay together.
#[derive(Default)]
pub struct Packer {
    packs: Vec<Pack>,
    last: Option<(DocumentKey, ViewId)>,
    recent: Recent,
}

impl Packer {
    pub fn push(&mut self, row: PackedRow<'_>) {
        let last = self.last.replace((row.document, row.view));
        assert!(last < self.last, "a pack's rows are in order");
        let has_room = self.packs.last().is_some_and(|pack| pack.body.len() < PACK_BYTES);
        let previous = last.map(|(document, _)| document).filter(|document| has_room || *document == row.document);
        if previous.is_none() {
            self.packs.push(Pack { first: row.document, body: Vec::with_capacity(PACK_BYTES + 64) });
            self.recent.0.clear();
        }
        let body = &mut self.packs.last_mut().expect("one has been started").body;

        let key = row.document.as_bytes();
        let shared = previous.map_or(0, |previous| count_equal(key.iter(), previous.as_bytes().iter()));
        let (entries, own) = (row.entries, self.recent.of(row.view));
        let end_of_newest = count_equal(entries.iter().rev(), self.recent.newest().iter().rev());
        let start = count_equal(entries.iter(), own.iter());
        let end = count_equal(entries[start..].iter().rev(), own[start..].iter().rev());
        let is_like_own_view = start + end > end_of_newest + 1;
        let (start, end) = if is_like_own_view { (start, end) } else { (0, end_of_newest) };

        write_number(body, (shared + if is_like_own_view { LIKE_OWN_VIEW } else { 0 }) as u64);
        write_bytes(body, &key[shared..]);
        write_number(body, row.view.0 as u64);
        write_number(body, row.generation.0 as u64);
        if is_like_own_view {
            write_number(body, start as u64);
        }
        write_number(body, end as u64);
        write_bytes(body, &entries[start..entries.len() - end]);
        entries.clone_into(self.recent.next(row.view, true));
    }

    pub fn finish(mut self) -> Vec<Pack> {
        // A first row shares nothing, so two bodies joined are a body.
        if let [.., full, remainder] = &mut self.packs[..]
            && remainder.body.len() < REMAINDER_BYTES_MIN
        {
            full.body.append(&mut remainder.body);
            self.packs.pop();
        }
        self.packs
    }
}

fn count_equal<'a>(a: impl Iterator<Item = &'a u8>, b: impl Iterator<Item = &'a u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::CollectionId;

    fn row<'a>(id: &[u8], view: i32, entries: &'a [u8]) -> PackedRow<'a> {
        let document = DocumentKey::new(CollectionId(1), id);
        PackedRow { document, view: ViewId(view), generation: Generation(3), entries }
    }

    fn pack(rows: &[PackedRow<'_>]) -> Vec<Pack> {
        let mut packer = Packer::default();
        rows.iter().for_each(|row| packer.push(*row));
        packer.finish()
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let packs = pack(&[row(b"\x02ab", 1, b"xyz"), row(b"\x02ab", 2, b"wwyz"), row(b"\x02ac", 1, b"z")]);
        let rows = "00 07 00000001026162 01 03 00 03 78797a   07 00 02 03 02 02 7777   06 01 63 01 03 01 00";
        assert_eq!(hex::encode(&packs[0].body), rows.replace(' ', ""));

        let packs = pack(&[row(b"\x02ab", 1, b"vwxyz"), row(b"\x02ab", 2, b"a"), row(b"\x02ac", 1, b"vwaaz")]);
        let rows = "00 07 00000001026162 01 03 00 05 767778797a   07 00 02 03 00 01 61   46 01 63 01 03 02 01 02 6161";
        assert_eq!(hex::encode(&packs[0].body), rows.replace(' ', ""));
    }

    #[test]
    fn packs_give_their_rows_back_and_never_part_a_document() {
        let entries: Vec<Vec<u8>> = (0..=255)
            .map(|byte| {
                [vec![byte % 3; usize::from(byte) % 7], vec![byte], vec![byte / 4; usize::from(byte) % 60]].concat()
            })
            .collect();
        for count in 1..entries.len() {
            let rows: Vec<_> = (0..count).map(|n| row(&[2, n as u8 / 3], 1 + n as i32 % 3, &entries[n])).collect();
            let mut expected = rows.iter();
            for pack in pack(&rows) {
                assert_eq!(expected.as_slice()[0].key(), (&pack.first, ViewId(1)));
                assert!(pack.body.len() < 2 * PACK_BYTES);
                unpack(&pack.body, |row| assert_eq!(Some(&row), expected.next())).unwrap();
            }
            assert_eq!(expected.next(), None);
        }
    }

    #[test]
    fn a_body_that_is_cut_short_or_shares_too_much_is_damage() {
        let body = pack(&[row(b"\x02ab", 1, b"xyz")]).remove(0).body;
        assert!((1..body.len()).all(|end| unpack(&body[..end], |_| {}).is_err()));
        for shared_at in [0, 11] {
            let mut damaged = body.clone();
            damaged[shared_at] = 1;
            assert!(unpack(&damaged, |_| {}).is_err());
        }
    }
}
