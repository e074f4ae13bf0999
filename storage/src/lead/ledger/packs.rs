//! Some of the stored packs, and how a change rewrites them. No I/O.

use std::collections::BTreeMap;

use crate::{
    error::Error,
    format::{
        ledger::LedgerRow,
        pack::{Pack, PackedRow, Packer, unpack},
    },
    ids::DocumentKey,
};

/// Bodies by their first document. An empty one stands for a pack that is deleted.
#[derive(Clone, Debug, Default)]
pub struct Packs(BTreeMap<DocumentKey, Vec<u8>>);

impl Packs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn kept(&self) -> impl Iterator<Item = (&DocumentKey, &[u8])> + Clone {
        self.0.iter().filter(|(_, body)| !body.is_empty()).map(|(first, body)| (first, &body[..]))
    }

    pub fn deleted(&self) -> impl Iterator<Item = &DocumentKey> + Clone {
        self.0.iter().filter(|(_, body)| body.is_empty()).map(|(first, _)| first)
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(Vec::capacity).sum()
    }

    pub fn absorb(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Brings the packs of these documents, which are in order, to where `written` leaves them. A deleted pack stays,
    /// empty: the pack before it, which has taken over its place, may not be among these.
    pub fn overlay(&mut self, written: &Self, documents: &[DocumentKey]) {
        let own = written.runs(documents, |document| document).filter_map(|(pack, _)| pack);
        self.0.extend(own.map(|(first, body)| (*first, body.to_vec())));
    }

    /// Adds the packed rows of these documents, which are in order.
    pub fn read(&self, documents: &[DocumentKey], rows: &mut Vec<LedgerRow>) -> Result<(), Error> {
        for (pack, mut documents) in self.runs(documents, |document| document) {
            unpack(pack.map_or(&[], |(_, body)| body), |row| {
                while documents.first().is_some_and(|document| *document < row.document) {
                    documents = &documents[1..];
                }
                if documents.first() == Some(&row.document) {
                    rows.push(row.to_row());
                }
            })?;
        }
        Ok(())
    }

    /// The packs that differ once each of these rows, which are in order, has its place: in a pack if it fits there,
    /// and else in none.
    pub fn rewrite(&self, changed: &[&LedgerRow]) -> Result<Self, Error> {
        let mut written = Self::default();
        for (pack, changed) in self.runs(changed, |row| &row.document) {
            written.0.extend(pack.map(|(first, _)| (*first, Vec::new())));
            written.extend(merge(pack.map_or(&[], |(_, body)| body), changed)?);
        }
        Ok(written)
    }

    /// Cuts ordered items into runs that belong in one pack. Those before a collection's first pack have none.
    fn runs<'a, T>(
        &'a self,
        mut items: &'a [T],
        document: impl Fn(&T) -> &DocumentKey,
    ) -> impl Iterator<Item = (Option<(&'a DocumentKey, &'a [u8])>, &'a [T])> {
        std::iter::from_fn(move || {
            let start = *document(items.first()?);
            let is_in_collection = |key: &DocumentKey| key.collection() == start.collection();
            let pack = self.0.range(..=start).next_back().filter(|(first, _)| is_in_collection(first));
            let end = self.0.range(start..).map(|(first, _)| first).find(|first| **first > start);
            let belongs = |item: &&T| is_in_collection(document(item)) && end.is_none_or(|end| document(item) < end);
            let run = items.split_off(..items.iter().take_while(belongs).count())?;
            Some((pack.map(|(first, body)| (first, &body[..])), run))
        })
    }
}

impl Extend<Pack> for Packs {
    fn extend<I: IntoIterator<Item = Pack>>(&mut self, packs: I) {
        self.0.extend(packs.into_iter().map(|pack| (pack.first, pack.body)));
    }
}

fn merge(body: &[u8], changed: &[&LedgerRow]) -> Result<Vec<Pack>, Error> {
    let mut packer = Packer::default();
    let mut changed = changed.iter().peekable();
    unpack(body, |stored| {
        let mut is_replaced = false;
        while let Some(row) = changed.next_if(|row| row.key() <= stored.key()) {
            is_replaced = row.key() == stored.key();
            PackedRow::of(row).into_iter().for_each(|row| packer.push(row));
        }
        if !is_replaced {
            packer.push(stored);
        }
    })?;
    changed.filter_map(|row| PackedRow::of(row)).for_each(|row| packer.push(row));
    Ok(packer.finish())
}
