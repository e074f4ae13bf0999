//! What a view would cost devices, judged from samples of its collections.

use std::collections::HashMap;
use std::ops::AddAssign;

use indicatif::{HumanBytes, HumanCount};
use sakia_rules::{Collection, Document, Edit, Output, Sample, View};
use serde::Serialize;

pub struct Sampled {
    pub sample: Sample,
    /// About how many documents the whole collection has.
    pub size: u64,
}

/// Over all buckets, each counted once however many devices hold it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Estimate {
    /// That devices download.
    pub rows: u64,
    /// Of those rows' data, before compression.
    pub bytes: u64,
    /// Rows that devices delete.
    pub removed: u64,
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
        self.removed += other.removed;
    }
}

impl Estimate {
    pub fn of_build(view: &View, collections: &[Sampled]) -> Self {
        let mut total = Self::default();
        collections.iter().for_each(|collection| total += difference(None, view, collection).estimate);
        total
    }

    /// `None` if so much differs that the view would be built anew.
    pub fn of_edit(old: &View, new: &View, collections: &[Sampled]) -> Option<Self> {
        let mut total = Self::default();
        for collection in collections {
            let Difference { documents, estimate } = difference(Some(old), new, collection);
            if Edit::is_too_large(documents, collection.size) {
                return None;
            }
            total += estimate;
        }
        Some(total)
    }

    /// `None` if nothing is expected.
    pub fn describe(&self) -> Option<String> {
        let rows = |count| format!("about {} row{}", HumanCount(count), if count == 1 { "" } else { "s" });
        let download = (self.rows > 0).then(|| format!("{} to download ({})", rows(self.rows), HumanBytes(self.bytes)));
        let delete = (self.removed > 0).then(|| format!("{} to delete", rows(self.removed)));
        download.into_iter().chain(delete).reduce(|first, second| format!("{first}, {second}"))
    }
}

struct Difference {
    documents: u64,
    estimate: Estimate,
}

fn difference(old: Option<&View>, new: &View, Sampled { sample, size }: &Sampled) -> Difference {
    let collection = sample.collection();
    let mut documents = 0;
    let mut seen = Estimate::default();
    for document in sample.documents() {
        let mut before = old.map(|old| rows(old, &collection, &document)).unwrap_or_default();
        let so_far = seen;
        for (key, content) in rows(new, &collection, &document) {
            if before.remove(&key).is_none_or(|old| old.digest != content.digest) {
                seen.rows += 1;
                seen.bytes += content.bytes;
            }
        }
        seen.removed += before.len() as u64;
        documents += u64::from(seen != so_far);
    }
    let sampled = sample.documents.len().max(1) as u64;
    let scale = |count: u64| (count as f64 * sampled.max(*size) as f64 / sampled as f64).round() as u64;
    let estimate = Estimate { rows: scale(seen.rows), bytes: scale(seen.bytes), removed: scale(seen.removed) };
    Difference { documents: scale(documents), estimate }
}

struct Content {
    digest: u64,
    bytes: u64,
}

/// By bucket, table and id.
fn rows(view: &View, collection: &Collection, document: &Document) -> HashMap<[String; 3], Content> {
    let mut output = Output::default();
    view.evaluate(collection, document, &mut output);
    let rows = output.rows().map(|row| {
        let key = [row.parameters, row.table, row.id].map(str::to_owned);
        (key, Content { digest: row.digest, bytes: row.data.len() as u64 })
    });
    rows.collect()
}
