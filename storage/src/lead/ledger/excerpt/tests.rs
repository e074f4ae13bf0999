use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{
    format::pack::{Pack, unpack},
    ids::{CollectionId, Generation},
};

type Rows = BTreeMap<(DocumentKey, ViewId), LedgerRow>;

/// What Postgres holds.
#[derive(Default)]
struct Tables {
    packs: BTreeMap<DocumentKey, Vec<u8>>,
    loose: Rows,
}

impl Tables {
    fn read(&self, documents: &[DocumentKey], unstored: &[&LedgerWrites]) -> Excerpt {
        let mut packs = Packs::default();
        let nearest = documents.iter().filter_map(|document| self.packs.range(..=document).next_back());
        packs.extend(nearest.map(|(first, body)| Pack { first: *first, body: body.clone() }));
        let loose = self.loose.values().filter(|row| documents.contains(&row.document)).cloned().collect();
        Excerpt::new(documents, packs, loose, unstored).unwrap()
    }

    fn store(&mut self, writes: &LedgerWrites) {
        self.packs.retain(|first, _| writes.packs.deleted().all(|deleted| deleted != first));
        self.packs.extend(writes.packs.kept().map(|(first, body)| (*first, body.to_vec())));
        for row in writes.inserted() {
            assert!(self.loose.insert((row.document, row.view), row.clone()).is_none());
        }
        for row in writes.updated() {
            assert!(self.loose.insert((row.document, row.view), row.clone()).is_some());
        }
        writes.deleted().for_each(|key| assert!(self.loose.remove(key).is_some()));
    }

    fn rows(&self) -> Rows {
        let mut rows = self.loose.clone();
        let mut last = None;
        for (first, body) in &self.packs {
            let mut documents = Vec::new();
            let visit = |row: PackedRow<'_>| {
                assert!(rows.insert((row.document, row.view), row.to_row()).is_none(), "a row is in one place");
                documents.push(row.document);
            };
            unpack(body, visit).unwrap();
            assert!(last < Some(*first), "packs do not overlap");
            assert_eq!(documents[0], *first, "a deleted document's key is not kept");
            assert!(documents.iter().all(|document| document.collection() == first.collection()));
            last = documents.pop();
        }
        rows
    }
}

fn document(number: u16) -> DocumentKey {
    DocumentKey::new(CollectionId(i32::from(number / 200)), &number.to_be_bytes())
}

fn row(random: &mut StdRng, document: DocumentKey, view: ViewId, share_deleted: f64) -> LedgerRow {
    let size = if random.random_bool(share_deleted) { 0 } else { random.random_range(1..180) };
    let entries = (0..size).map(|_| random.random_range(0..2)).collect();
    let problem = (size > 0 && random.random_bool(0.05)).then(|| b"{}".to_vec());
    LedgerRow { document, view, generation: Generation(random.random_range(0..300)), entries, problem, due: None }
}

#[test]
fn rows_read_as_they_were_written_whether_they_are_gathered_in_flight_or_stored() {
    for seed in 0..20 {
        let random = &mut StdRng::seed_from_u64(seed);
        // As the first release left it, with every row loose.
        let old = (0..400).step_by(3).map(|number| row(random, document(number), ViewId(1), 0.0));
        let mut expected: Rows = old.map(|row| ((row.document, row.view), row)).collect();
        let mut tables = Tables { loose: expected.clone(), ..Tables::default() };
        let (mut in_flight, mut gathered) = (LedgerWrites::default(), LedgerWrites::default());
        let (mut has_landed, mut committed) = (false, expected.clone());
        for _ in 0..80 {
            let start = random.random_range(0..400);
            let numbers = start..=random.random_range(start..400);
            let share = [0.03, 0.3, 1.0][random.random_range(0..3)];
            let documents: BTreeSet<_> = numbers.filter(|_| random.random_bool(share)).map(document).collect();
            let documents = Vec::from_iter(documents);

            let before = tables.read(&documents, &[&in_flight, &gathered]);
            if !std::mem::replace(&mut has_landed, true) {
                tables.store(&in_flight);
            }
            assert_eq!(tables.rows(), committed, "seed {seed}");
            let excerpt = if random.random() { before } else { tables.read(&documents, &[&in_flight, &gathered]) };
            let wanted = expected.values().filter(|row| documents.binary_search(&row.document).is_ok());
            assert!(documents.iter().flat_map(|document| excerpt.rows_of(document)).eq(wanted), "seed {seed}");

            let share_deleted = [0.0, 0.3, 1.0][random.random_range(0..3)];
            let views = (1..=random.random_range(1..=2)).map(ViewId);
            let keys = views.flat_map(|view| documents.iter().map(move |document| (*document, view)));
            let changed: Vec<_> = keys.map(|(document, view)| row(random, document, view, share_deleted)).collect();
            expected.extend(changed.iter().map(|row| ((row.document, row.view), row.clone())));
            expected.retain(|_, row| !row.is_empty());
            gathered.absorb(excerpt.write(changed).unwrap());
            if random.random() {
                (in_flight, has_landed, committed) = (std::mem::take(&mut gathered), false, expected.clone());
            }
        }
    }
}
