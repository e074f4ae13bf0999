//! What samples tell of a document's parents, and of its place in its group. No I/O.
//!
//! Where the samples are whole collections, this is exact. Otherwise a sampled parent stands in for one that is
//! missing, and a group is taken to be larger by as much as its collection is.

use std::{collections::BTreeMap, hash::BuildHasher};

use foldhash::{HashMap, HashSet, quality::FixedState};
use sakia_storage::{
    DocumentKey, ViewId,
    index::{GROUP_BYTES, IndexEntry, Zone},
};

use super::{
    draft::{Draft, Role},
    evaluate::{Document, Evaluated, documents},
    filed::Placed,
    place::{InheritedKeys, Surroundings, place},
};
use crate::plan::Plan;

/// One collection's sample, as a plan evaluates it.
pub struct EvaluatedSample {
    pub evaluated: Vec<Evaluated>,
    /// How many documents each one stands for.
    pub scale: f64,
}

#[derive(Clone, Default)]
pub struct Kin {
    /// For each parent view, what is handed down over each link.
    parents: HashMap<ViewId, BTreeMap<Vec<u8>, String>>,
    /// The documents that a view's limit leaves out.
    waiting: HashSet<(ViewId, DocumentKey)>,
}

impl Kin {
    pub fn new(plan: &Plan, samples: &[EvaluatedSample]) -> Self {
        let mut kin = Self::default();
        samples.iter().for_each(|sample| kin.rank(plan, sample));
        let drafts = samples.iter().flat_map(|sample| documents(&sample.evaluated)).flat_map(Document::drafts);
        let mut parents = Vec::from_iter(drafts.filter(|draft| matches!(draft.role(), Role::Parent(_))));
        parents.sort_by_key(|draft| plan.depth(draft.view()));
        for draft in parents {
            let placed = kin.place(draft, true);
            let entries = IndexEntry::read_all(draft.view(), &placed.index_entries).expect("they were written here");
            for entry in entries.iter().filter(|entry| entry.section.zone == Zone::Parents) {
                let handed = String::from_utf8_lossy(entry.value).into_owned();
                kin.parents.entry(draft.view()).or_default().insert(entry.name.to_vec(), handed);
            }
        }
        kin
    }

    fn rank(&mut self, plan: &Plan, sample: &EvaluatedSample) {
        let mut ranked = Vec::new();
        for document in documents(&sample.evaluated) {
            for draft in document.drafts() {
                if let Role::Ranked(name) = draft.role() {
                    ranked.push((draft.view(), name, *document.key()));
                }
            }
        }
        ranked.sort_unstable();
        for group in ranked.chunk_by(|a, b| (a.0, &a.1[..GROUP_BYTES]) == (b.0, &b.1[..GROUP_BYTES])) {
            let limit = plan.view(group[0].0).and_then(|view| view.rules.limit()).unwrap_or(usize::MAX);
            // One sampled document does not show that its group has any other.
            let size = (group.len() - 1) as f64 * sample.scale + 1.0;
            for (place, (view, _, key)) in group.iter().enumerate() {
                let within_place = (hash(key.as_bytes()) % 1000) as f64 / 1000.0;
                if (place as f64 + within_place) * size / group.len() as f64 >= limit as f64 {
                    self.waiting.insert((*view, *key));
                }
            }
        }
    }

    pub fn is_shown(&self, view: ViewId, document: &DocumentKey) -> bool {
        !self.waiting.contains(&(view, *document))
    }

    pub fn place<'a>(&self, draft: Draft<'a>, is_shown: bool) -> Placed<'a> {
        let parents = |row: usize| {
            let (key, link) = draft.links().nth(row)?;
            let sampled = self.parents.get(&key.view())?;
            let stand_in = || sampled.values().nth(hash(link) as usize % sampled.len());
            sampled.get(link).or_else(stand_in).map(String::as_str)
        };
        place(0, draft, Surroundings { old: &[], is_shown, run: 0, parents }, &mut InheritedKeys::default())
    }
}

/// The same for the active and the next rules, so that their estimates differ only where the rules do.
fn hash(bytes: &[u8]) -> u64 {
    FixedState::default().hash_one(bytes)
}
