//! What a deployment does to each stream.
//!
//! A view is kept if storage holds a live one with its identity, and edited if it is paired with one. These are the
//! tests that the replicator applies.

use std::collections::{BTreeSet, HashMap};

use sakia_rules::{Rules, SyncStream, View, ViewKind};
use serde::Serialize;

use super::estimate::{Estimate, Sampled};

pub type Identities = BTreeSet<[u8; 32]>;

#[derive(Default, Serialize)]
pub struct Step {
    pub name: String,
    pub action: Action,
    is_new: bool,
    /// Present if it changes.
    auto_subscribe: Option<bool>,
    /// The collections whose rows of this stream devices download in full.
    downloads: BTreeSet<String>,
    /// The collections of which devices get only the rows that differ.
    edits: BTreeSet<String>,
    /// The collections whose present rows of this stream devices delete.
    removes: BTreeSet<String>,
    /// For `downloads` and `edits`.
    estimate: Estimate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Keep,
    Edit,
    Build,
    Drop,
}

pub fn steps(old: Option<&Rules>, new: &Rules, live: &Identities, collections: &[Sampled]) -> Vec<Step> {
    let mut carried: Identities = new.views().iter().map(|view| view.identity()).collect();
    let mut edits = HashMap::new();
    for edit in old.map(|old| new.edits_of(old)).unwrap_or_default() {
        if live.contains(&edit.from)
            && !live.contains(&edit.to)
            && let Some((from, to)) = old.and_then(|old| find(old, edit.from)).zip(find(new, edit.to))
            && let Some(estimate) = Estimate::of_edit(from, to, collections)
        {
            carried.insert(edit.from);
            edits.insert(edit.to, estimate);
        }
    }
    let old_streams = old.map_or(&[][..], Rules::streams);
    let removes =
        |stream: &SyncStream| old.iter().flat_map(|old| lacking(old, stream, &carried)).flat_map(synced).collect();
    let mut steps = Vec::new();
    for stream in new.streams() {
        let before = old_streams.iter().find(|one| one.name == stream.name);
        let mut step = Step {
            name: stream.name.clone(),
            is_new: before.is_none(),
            auto_subscribe: before.filter(|before| before.is_default != stream.is_default).map(|_| stream.is_default),
            removes: before.map(removes).unwrap_or_default(),
            ..Step::default()
        };
        for view in lacking(new, stream, live) {
            if let Some(estimate) = edits.get(&view.identity()) {
                step.edits.extend(synced(view));
                step.estimate += *estimate;
            } else if view.kind() == ViewKind::Bucket {
                step.downloads.extend(synced(view));
                step.estimate += Estimate::of_build(view, collections);
            }
            step.action =
                if step.downloads.is_empty() && !step.edits.is_empty() { Action::Edit } else { Action::Build };
        }
        steps.push(step);
    }
    for gone in old_streams.iter().filter(|old| new.streams().iter().all(|new| new.name != old.name)) {
        steps.push(Step { name: gone.name.clone(), action: Action::Drop, removes: removes(gone), ..Step::default() });
    }
    steps
}

fn find(rules: &Rules, identity: [u8; 32]) -> Option<&View> {
    rules.views().iter().map(AsRef::as_ref).find(|view: &&View| view.identity() == identity)
}

/// The stream's views that are not among `others`.
fn lacking<'a>(rules: &'a Rules, stream: &SyncStream, others: &Identities) -> Vec<&'a View> {
    stream.views.iter().map(|&view| &*rules.views()[view]).filter(|view| !others.contains(&view.identity())).collect()
}

/// The view's collections, unless it is a lookup, which devices do not hold.
fn synced(view: &View) -> impl Iterator<Item = String> {
    view.patterns().iter().filter(|_| view.kind() == ViewKind::Bucket).map(ToString::to_string)
}

impl Step {
    pub fn effect(&self) -> String {
        let phrase = |words: &str, names: Vec<&String>| {
            (!names.is_empty()).then(|| words.replace("{}", &Vec::from_iter(names.into_iter().cloned()).join(", ")))
        };
        let phrases = [
            phrase("download {} again", self.downloads.intersection(&self.removes).collect()),
            phrase("download {}", self.downloads.difference(&self.removes).collect()),
            phrase("get the rows of {} that differ", self.edits.iter().collect()),
            phrase("delete its rows of {}", self.removes.difference(&self.downloads).collect()),
        ];
        let phrases: Vec<String> = phrases.into_iter().flatten().collect();
        let effect = match (self.action, phrases.is_empty()) {
            (_, false) => format!("devices {}", phrases.join(" and ")),
            (Action::Build | Action::Edit, _) => {
                "only a lookup is built; devices download just the buckets that they gain".into()
            }
            (Action::Keep, _) if self.is_new => "new, and made of existing buckets".into(),
            (Action::Keep, _) => "devices keep its buckets".into(),
            (Action::Drop, _) => "its buckets live on in another stream".into(),
        };
        let effect = match self.estimate.describe() {
            Some(estimate) => format!("{effect}: {estimate}"),
            None if self.action == Action::Edit => format!("{effect}: none in the sample"),
            None => effect,
        };
        match self.auto_subscribe {
            Some(true) => format!("{effect}; those that do not subscribe now download it too"),
            Some(false) => format!("{effect}; those that do not subscribe now delete its rows"),
            None => effect,
        }
    }
}

#[cfg(test)]
mod tests {
    use sakia_rules::Sample;

    use super::*;

    fn told(old: &Rules, new: &Rules, collections: &[Sampled]) -> Vec<String> {
        let live = old.views().iter().map(|view| view.identity()).collect();
        let steps = steps(Some(old), new, &live, collections);
        steps.iter().map(|step| format!("{:?} {}: {}", step.action, step.name, step.effect())).collect()
    }

    fn rules(streams: &str) -> Rules {
        sakia_rules::compile(&format!("config: {{ edition: 3 }}\nstreams:\n{streams}")).rules.unwrap()
    }

    #[test]
    fn each_stream_is_told_what_devices_will_do() {
        let old = rules(
            "  same: { query: 'SELECT _id AS id FROM a' }
  wider: { query: 'SELECT _id AS id FROM b' }
  rekeyed: { query: 'SELECT _id AS id FROM h' }
  joined: { query: 'SELECT _id AS id FROM c WHERE k IN (SELECT k FROM m WHERE u = auth.user_id())' }
  before: { query: 'SELECT _id AS id FROM d' }
  opened: { query: 'SELECT _id AS id FROM g' }
  gone: { query: 'SELECT _id AS id FROM e' }",
        );
        let new = rules(
            "  same: { query: 'select   _id as id from a' }
  wider: { query: 'SELECT _id AS id, title FROM b' }
  rekeyed: { query: 'SELECT _id AS id FROM h WHERE u = auth.user_id()' }
  joined: { query: 'SELECT _id AS id FROM c WHERE k IN (SELECT k FROM m WHERE u = auth.user_id() AND ok = 1)' }
  after: { query: 'SELECT _id AS id FROM d' }
  opened: { auto_subscribe: true, query: 'SELECT _id AS id FROM g' }
  added: { query: 'SELECT _id AS id FROM f' }",
        );
        let expected = [
            "Keep same: devices keep its buckets",
            "Edit wider: devices get the rows of b that differ: none in the sample",
            "Build rekeyed: devices download h again",
            "Build joined: only a lookup is built; devices download just the buckets that they gain",
            "Keep after: new, and made of existing buckets",
            "Keep opened: devices keep its buckets; those that do not subscribe now download it too",
            "Build added: devices download f",
            "Drop before: its buckets live on in another stream",
            "Drop gone: devices delete its rows of e",
        ];
        assert_eq!(told(&old, &new, &[]), expected);
    }

    #[test]
    fn an_edit_is_estimated_from_the_sample_and_one_of_most_rows_of_a_large_collection_is_a_build() {
        let documents = (0..10).map(|n| bson::rawdoc! { "_id": n, "n": n }.into_bytes()).collect();
        let sample = Sample { name: "t".into(), is_default_database: true, documents, ..Sample::default() };
        let old = rules("  s: { query: 'SELECT _id AS id, n FROM t WHERE n < 9' }");
        let differ = "Edit s: devices get the rows of t that differ";
        for (query, size, expected) in [
            ("SELECT n, _id AS id FROM t WHERE n < 9", 10, format!("{differ}: none in the sample")),
            (
                "SELECT _id AS id, n FROM t WHERE n > 2",
                10,
                format!("{differ}: about 1 row to download (14 B), about 3 rows to delete"),
            ),
            ("SELECT _id AS id, n FROM t WHERE n < 4", 1_000_000, format!("{differ}: about 500,000 rows to delete")),
            ("SELECT _id AS id FROM t", 100_000, format!("{differ}: about 100,000 rows to download (781.25 KiB)")),
            (
                "SELECT _id AS id FROM t",
                131_072,
                "Build s: devices download t again: about 131,072 rows to download (1.00 MiB)".into(),
            ),
        ] {
            let new = rules(&format!("  s: {{ query: '{query}' }}"));
            assert_eq!(told(&old, &new, &[Sampled { sample: sample.clone(), size }]), [expected]);
        }
    }
}
