//! What a deployment would do, for `sakia rules plan`.
//!
//! Nothing here predicts. It runs the leader's own planner, its choice of scans and its diff, on samples of the
//! collections and a ledger in memory, and scales the counts to the collections' sizes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::AddAssign,
    sync::Arc,
};

use sakia_common::deployed::Deployed;
use sakia_rules::{EVALUATOR, Rules, Sample};
use sakia_source::{Existence, Namespace, Time};
use sakia_storage::{Collection, CollectionId, Generation, Placement, Storage, Version, View, ViewId, ViewState};
use serde::Serialize;

use crate::plan::{Origin, Plan, PlannedView, Stage};
use crate::planner::{Reuse, SWITCH_COST_MAX, building_plan, origin, plan_deployment, planned_views};
use crate::reconcile::{Collections, History};
use crate::rows::{self, Evaluated, EvaluatedSample, Input, Kin, MemoryLedger, MemoryOp, Scope, Target};

/// What storage holds before the deployment.
#[derive(Default)]
pub struct Baseline {
    pub active: Option<Deployed>,
    pub(crate) views: Vec<View>,
    pub(crate) collections: Vec<Collection>,
}

/// A collection that the active or the requested rules read.
pub struct Sampled {
    pub sample: Sample,
    /// About how many documents the whole collection has.
    pub size: u64,
}

pub struct Forecast {
    /// For each view of the requested rules.
    pub views: Vec<(Origin, Estimate)>,
    /// The identities of the active views whose buckets live on.
    pub carried: BTreeSet<[u8; 32]>,
    /// The size of each collection that must be read.
    pub scans: BTreeMap<String, u64>,
    pub switch: Switch,
}

/// What happens while checkpoints wait.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Switch {
    /// How many documents are read again.
    pub documents: u64,
    /// Whether streams are built anew because editing them in place would hold checkpoints for too long.
    pub rebuilds_edits: bool,
}

/// What devices get, over all buckets. Each bucket counts once, however many devices hold it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Estimate {
    /// Rows that devices download.
    pub rows: u64,
    /// The size of those rows' data, before compression.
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

impl From<MemoryOp> for Estimate {
    fn from(op: MemoryOp) -> Self {
        match op.put_bytes {
            Some(bytes) => Self { rows: 1, bytes: bytes as u64, removed: 0 },
            None => Self { removed: 1, ..Self::default() },
        }
    }
}

impl Baseline {
    pub async fn read(storage: &Storage, active: Option<Version>) -> anyhow::Result<Self> {
        let active = match active {
            Some(version) => Some(Deployed::load(storage, version).await?),
            None => None,
        };
        Ok(Self {
            active,
            views: storage.inspect().views().await?,
            collections: storage.inspect().collections().await?,
        })
    }

    /// Storage as the deployment of these rules leaves an empty one.
    pub fn after(rules: Rules, sources: &[Sampled], default_database: &str) -> Self {
        let mut stored = Vec::new();
        let mut views = adopt(plan_deployment(&[], None, &rules, Reuse::Nothing), &rules, &mut stored);
        views.iter_mut().chain(&mut stored).for_each(|view| view.state = ViewState::Live);
        let plan = Plan::new(planned_views(&rules, &views), Vec::new(), Stage::Active, default_database);
        let collections = align(&plan, Vec::new(), sources).take_unsaved();
        Self { active: Some(Deployed { version: Version(1), rules, views }), views: stored, collections }
    }

    pub fn forecast(&self, requested: &Rules, sources: &[Sampled], default_database: &str) -> Forecast {
        let (in_place, cost) = self.try_out(requested, sources, default_database, Reuse::InPlace);
        if cost <= SWITCH_COST_MAX {
            return in_place;
        }
        let (rebuilt, _) = self.try_out(requested, sources, default_database, Reuse::Unchanged);
        Forecast { switch: Switch { rebuilds_edits: true, ..rebuilt.switch }, ..rebuilt }
    }

    /// Also returns the cost of the switch.
    fn try_out(&self, requested: &Rules, sources: &[Sampled], database: &str, reuse: Reuse) -> (Forecast, u64) {
        let placements = plan_deployment(&self.views, self.active.as_ref().map(|one| &one.rules), requested, reuse);
        let mut stored = self.views.clone();
        let bound = adopt(placements, requested, &mut stored);
        let active = self.active.as_ref().map(|one| planned_views(&one.rules, &one.views)).unwrap_or_default();
        let next = planned_views(requested, &bound);
        let version = Version::default();
        let building = building_plan(active.clone(), next.clone(), version, &stored, database);
        let active = Plan::new(active, Vec::new(), Stage::Active, database);
        let switching = Plan::new(next.clone(), Vec::new(), Stage::Switching(version), database);
        let (kin, next_kin) = (kin(&active, sources), kin(&switching, sources));
        let trial = Trial { active, building, switching, kin, next_kin };

        // Adopting a deployment forgets the comparisons of an earlier one.
        let records = self.collections.iter().map(|one| Collection { comparison: None, ..one.clone() }).collect();
        let scanned: BTreeSet<Namespace> = align(&trial.building, records, sources).busy(&trial.building).collect();
        let mut scans = BTreeMap::new();
        let mut total = Counts::default();
        for source in sources.iter().filter(|source| scanned.contains(&source.namespace())) {
            scans.insert(source.namespace().to_string(), source.size);
            total.add(trial.run(&source.sample, source.namespace()), source);
        }

        let of_view = |view: &View| {
            let planned = next.iter().find(|next| next.id == view.id).expect("every bound view is planned");
            (origin(planned, &stored), total.ops.get(&view.id).copied().unwrap_or_default())
        };
        let forecast = Forecast {
            views: bound.iter().map(of_view).collect(),
            carried: bound.iter().filter(|view| view.state == ViewState::Live).map(|view| view.identity).collect(),
            scans,
            switch: Switch { documents: total.staged, rebuilds_edits: false },
        };
        (forecast, total.switch_cost)
    }
}

impl Sampled {
    fn namespace(&self) -> Namespace {
        Namespace { database: self.sample.database.clone(), name: self.sample.name.clone() }
    }

    /// How many documents each sampled one stands for.
    fn scale(&self) -> f64 {
        let sampled = self.sample.documents.len().max(1) as u64;
        sampled.max(self.size) as f64 / sampled as f64
    }
}

/// Does in memory what storage does with placements, and returns the stored view for each view of the rules.
pub(crate) fn adopt(placements: Vec<Placement>, rules: &Rules, stored: &mut Vec<View>) -> Vec<View> {
    let mut ids = HashMap::new();
    for placement in placements {
        match placement {
            Placement::Existing(binding) => ids.insert(binding.identity, binding.view),
            Placement::New { identity, name } => {
                let id = stored.iter().map(|view| view.id).max().unwrap_or_default().next();
                stored.push(View { id, identity, evaluator: EVALUATOR, name, state: ViewState::Building });
                ids.insert(identity, id)
            }
        };
    }
    let bound = rules.views().iter().filter_map(|view| stored.iter().find(|one| one.id == ids[&view.identity()]));
    bound.cloned().collect()
}

fn align(plan: &Plan, records: Vec<Collection>, sources: &[Sampled]) -> Collections {
    let found = |source: &Sampled| sakia_source::Collection {
        namespace: source.namespace(),
        uuid: String::new(),
        has_post_images: false,
        is_capped: false,
    };
    let mut collections = Collections::new(plan, records);
    collections.align(plan, &sources.iter().map(found).collect::<Vec<_>>(), History::Resumed);
    collections
}

fn kin(plan: &Plan, sources: &[Sampled]) -> Kin {
    let evaluate = |source: &Sampled| EvaluatedSample {
        evaluated: evaluate(&source.sample, Target::new(plan, CollectionId(1), source.namespace())),
        scale: source.scale(),
    };
    Kin::new(plan, &Vec::from_iter(sources.iter().map(evaluate)))
}

/// The plans that the leader would follow, one after another.
struct Trial {
    active: Plan,
    building: Plan,
    switching: Plan,
    /// Under the active rules, and under the requested ones.
    kin: Kin,
    next_kin: Kin,
}

#[derive(Default)]
struct Counts {
    ops: HashMap<ViewId, Estimate>,
    staged: u64,
    switch_cost: u64,
}

impl Trial {
    fn run(&self, sample: &Sample, namespace: Namespace) -> Counts {
        let target = |plan| Target::new(plan, CollectionId(1), namespace.clone());
        let scope = |views| Scope { views, generation: Generation::default(), reconciling: &[] };
        let ids = |views: &[PlannedView]| views.iter().map(|view| view.id).collect::<Vec<_>>();
        let mut ledger = MemoryLedger::default();
        ledger.kin = self.kin.clone();
        for document in rows::documents(&evaluate(sample, target(&self.active))) {
            ledger.diff(&self.active, document, scope(None));
        }

        ledger.kin = self.next_kin.clone();
        let mut ops = Vec::new();
        let mut new_views = ids(self.building.views());
        new_views.retain(|view| !self.building.is_live(*view));
        for document in rows::documents(&evaluate(sample, target(&self.building).for_reconcile(&new_views))) {
            ops.extend(ledger.diff(&self.building, document, scope(Some(&new_views))));
        }
        let mut counts = Counts::default();
        let next_views = ids(self.switching.views());
        for document in rows::documents(&evaluate(sample, target(&self.building).for_comparison(&self.building))) {
            counts.switch_cost += ledger.compare(&self.building, document, scope(Some(&next_views)));
        }
        counts.switch_cost += ledger.cost_of_edited_limits(&self.building);
        for document in rows::documents(&evaluate(sample, target(&self.switching))) {
            let is_staged = ledger.staged.remove(document.key()).is_some();
            // A document also comes or goes when its limit is edited, or when another of its group does.
            if is_staged || document.drafts().next().is_some() {
                let own = ledger.diff(&self.switching, document, scope(None));
                counts.staged += u64::from(is_staged || own.iter().any(|op| op.put_bytes.is_some()));
                ops.extend(own);
            }
        }

        for op in ops {
            *counts.ops.entry(op.view).or_default() += op.into();
        }
        counts
    }
}

fn evaluate(sample: &Sample, target: Target) -> Vec<Evaluated> {
    let target = Arc::new(target);
    let now = Time(u64::try_from(sample.now).unwrap_or_default() << 32);
    let evaluate = |bson: &Vec<u8>| {
        let input = Input { target: target.clone(), bson: bson.clone().into(), existence: Existence::Present };
        Evaluated::of(&[input], now).ok()
    };
    sample.documents.iter().filter_map(evaluate).collect()
}

impl Counts {
    /// Adds what a sample gave, scaled to its collection.
    fn add(&mut self, seen: Self, source: &Sampled) {
        let scale = |count: u64| (count as f64 * source.scale()).round() as u64;
        for (view, Estimate { rows, bytes, removed }) in seen.ops {
            *self.ops.entry(view).or_default() +=
                Estimate { rows: scale(rows), bytes: scale(bytes), removed: scale(removed) };
        }
        self.staged += scale(seen.staged);
        self.switch_cost += scale(seen.switch_cost);
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;

    /// The first `count` documents of a collection of `size`.
    fn sampled(name: &str, (count, size): (i32, u64), document: impl Fn(i32) -> RawDocumentBuf) -> Sampled {
        let documents = (0..count).map(|number| document(number).into_bytes()).collect();
        let sample = Sample { database: "app".into(), name: name.into(), is_default_database: true, documents, now: 1 };
        Sampled { sample, size }
    }

    /// The rows that devices download and delete, and whether the edit is too large for a switch.
    fn forecast(queries: [&str; 2], sources: &[Sampled]) -> (u64, u64, bool) {
        let [active, requested] = queries.map(|query| {
            let text = format!("config: {{edition: 3}}\nstreams:\n  only:\n    query: {query}\n");
            sakia_rules::compile(&text).rules.unwrap()
        });
        let forecast = Baseline::after(active, sources, "app").forecast(&requested, sources, "app");
        let mut total = Estimate::default();
        forecast.views.iter().for_each(|(_, estimate)| total += *estimate);
        (total.rows, total.removed, forecast.switch.rebuilds_edits)
    }

    #[test]
    fn an_edit_of_a_condition_on_parents_counts_their_children() {
        let query = |condition| {
            format!(
                "SELECT _id AS id FROM todos WHERE list IN (SELECT _id FROM lists WHERE owner = auth.user_id(){condition})"
            )
        };
        let queries = [&*query(""), &*query(" AND n >= 25")];
        let lists = |size| sampled("lists", (100, size), |n| rawdoc! { "_id": n, "owner": "ann", "n": n });
        let whole = sampled("todos", (1000, 1000), |n| rawdoc! { "_id": n, "list": n % 100 });
        assert_eq!(forecast(queries, &[lists(100), whole]), (0, 250, false));

        // No sampled to-do has its list among the samples.
        let todos = |size| sampled("todos", (1000, size), |n| rawdoc! { "_id": n, "list": 100 + n });
        let (rows, removed, is_rebuilt) = forecast(queries, &[lists(2000), todos(20_000)]);
        assert!(rows == 0 && (4000..6000).contains(&removed) && !is_rebuilt, "{removed} are removed");
        let (rows, _, is_rebuilt) = forecast(queries, &[lists(2000), todos(1_000_000)]);
        assert!((700_000..800_000).contains(&rows) && is_rebuilt, "{rows} are downloaded");
    }

    #[test]
    fn an_edit_of_a_limit_counts_the_rows_that_enter_or_leave() {
        let query = |limit| {
            format!("SELECT _id AS id FROM messages WHERE room = auth.user_id() ORDER BY n DESC LIMIT {limit} BY room")
        };
        let messages = |size| sampled("messages", (1000, size), |n| rawdoc! { "_id": n, "room": n % 10, "n": n });
        assert_eq!(forecast([&query(20), &query(30)], &[messages(1000)]), (100, 0, false));
        assert_eq!(forecast([&query(20), &query(5)], &[messages(1000)]), (0, 150, false));
        let (rows, _, is_rebuilt) = forecast([&query(1000), &query(9000)], &[messages(200_000)]);
        assert!((85_000..95_000).contains(&rows) && is_rebuilt, "{rows} are downloaded");
    }
}
