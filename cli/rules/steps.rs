//! A deployment's forecast, in words for each stream.

use std::collections::BTreeSet;

use indicatif::{HumanBytes, HumanCount};
use sakia_replicator::Origin;
use sakia_replicator::forecast::{Estimate, Forecast, Switch};
use sakia_rules::{Rules, SyncStream, View, ViewKind};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct StreamChange {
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

pub fn steps(old: Option<&Rules>, new: &Rules, forecast: &Forecast) -> Vec<StreamChange> {
    let old_streams = old.map_or(&[][..], Rules::streams);
    let removes = |stream: &SyncStream| {
        let views = old.iter().flat_map(|old| stream.views.iter().map(|&view| &*old.views()[view]));
        views.filter(|view| !forecast.carried.contains(&view.identity())).flat_map(synced).collect()
    };
    let mut steps = Vec::new();
    for stream in new.streams() {
        let before = old_streams.iter().find(|one| one.name == stream.name);
        let mut step = StreamChange {
            name: stream.name.clone(),
            is_new: before.is_none(),
            auto_subscribe: before.filter(|before| before.is_default != stream.is_default).map(|_| stream.is_default),
            removes: before.map(removes).unwrap_or_default(),
            ..StreamChange::default()
        };
        for &index in &stream.views {
            let (view, (origin, estimate)) = (&new.views()[index], forecast.views[index]);
            match origin {
                Origin::Kept if estimate == Estimate::default() => continue,
                // A kept view gets ops where its rows must now win over those of another stream.
                Origin::Kept | Origin::Edited => step.edits.extend(synced(view)),
                Origin::New => step.downloads.extend(synced(view)),
            }
            step.estimate += estimate;
            step.action =
                if step.downloads.is_empty() && !step.edits.is_empty() { Action::Edit } else { Action::Build };
        }
        steps.push(step);
    }
    for gone in old_streams.iter().filter(|old| new.streams().iter().all(|new| new.name != old.name)) {
        steps.push(StreamChange {
            name: gone.name.clone(),
            action: Action::Drop,
            removes: removes(gone),
            ..StreamChange::default()
        });
    }
    steps
}

/// The view's collections, unless it is a lookup, which devices do not hold.
fn synced(view: &View) -> impl Iterator<Item = String> {
    view.patterns().iter().filter(|_| view.kind() == ViewKind::Bucket).map(ToString::to_string)
}

impl StreamChange {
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
        let effect = match describe(self.estimate) {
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

/// Gives `None` if nothing is expected.
fn describe(Estimate { rows, bytes, removed }: Estimate) -> Option<String> {
    let download = (rows > 0).then(|| format!("{} to download ({})", about(rows, "row"), HumanBytes(bytes)));
    let delete = (removed > 0).then(|| format!("{} to delete", about(removed, "row")));
    download.into_iter().chain(delete).reduce(|first, second| format!("{first}, {second}"))
}

fn about(count: u64, noun: &str) -> String {
    format!("about {} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// What the switch means for checkpoints, unless it has nothing to do.
pub fn describe_switch(Switch { documents, rebuilds_edits }: Switch) -> Option<String> {
    if rebuilds_edits {
        let text = "Too many documents differ for one short switch, so the streams that change are built anew, out of \
                    sight. Checkpoints do not wait for that. A large collection that you add in a stream of its own \
                    leaves the other streams as they are.";
        return Some(text.into());
    }
    (documents > 0).then(|| {
        format!("The switch writes {} while checkpoints wait, for less than a second.", about(documents, "document"))
    })
}

#[cfg(test)]
mod tests {
    use sakia_replicator::forecast::{Baseline, Sampled};
    use sakia_rules::Sample;

    use super::*;

    fn told(old: Rules, new: &Rules, collections: &[Sampled]) -> Vec<String> {
        let baseline = Baseline::after(old, collections, "app");
        let steps =
            steps(baseline.active.as_ref().map(|old| &old.rules), new, &baseline.forecast(new, collections, "app"));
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
        assert_eq!(told(old, &new, &[]), expected);
    }

    #[test]
    fn an_edit_is_estimated_from_the_sample_and_one_that_is_too_large_for_a_switch_is_a_build() {
        let documents = (0..10).map(|n| bson::rawdoc! { "_id": n, "n": n }.into_bytes()).collect();
        let sample = Sample {
            database: "app".into(),
            name: "t".into(),
            is_default_database: true,
            documents,
            ..Sample::default()
        };
        let old = || rules("  s: { query: 'SELECT _id AS id, n FROM t WHERE n < 9' }");
        let differ = "Edit s: devices get the rows of t that differ";
        for (query, size, expected) in [
            ("SELECT n, _id AS id FROM t WHERE n < 9", 10, format!("{differ}: none in the sample")),
            (
                "SELECT _id AS id, n FROM t WHERE n > 2",
                10,
                format!("{differ}: about 1 row to download (14 B), about 3 rows to delete"),
            ),
            ("SELECT _id AS id, n FROM t WHERE n < 4", 80_000, format!("{differ}: about 40,000 rows to delete")),
            ("SELECT _id AS id FROM t", 32_768, format!("{differ}: about 32,768 rows to download (256.00 KiB)")),
            (
                "SELECT _id AS id FROM t",
                131_072,
                "Build s: devices download t again: about 131,072 rows to download (1.00 MiB)".into(),
            ),
        ] {
            let new = rules(&format!("  s: {{ query: '{query}' }}"));
            assert_eq!(told(old(), &new, &[Sampled { sample: sample.clone(), size }]), [expected]);
        }
    }
}
