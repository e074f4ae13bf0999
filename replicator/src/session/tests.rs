//! Seeded runs of the session, with a source and a storage in memory and no clock but the one passed in.
//!
//! The oracle evaluates the active rules on the source as it was at each checkpoint's time, and knows nothing of scans,
//! holds or stages. A failure names its seed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bson::{RawDocumentBuf, rawdoc};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use sakia_common::deployed::Deployed;
use sakia_rules::{Output, Rules, Sample};
use sakia_source::{Existence, Identity, Lsn, Namespace};
use sakia_storage::{Collection, CollectionId, Position, Publication, View, ViewKey, ViewState};

use super::*;
use crate::forecast::{Baseline, Estimate, Sampled, adopt};
use crate::planner::{Reuse, building_plan, plan_deployment, planned_views};
use crate::rows::{Input, MemoryLedger};
use crate::writer::StoredRows;

const COLLECTIONS: [&str; 2] = ["a", "b"];
/// The queries of one line are matched to the request in the same way, so a stream's view can hold several of them.
const QUERIES: [&[&str]; 3] = [
    &[
        "SELECT _id AS id, n FROM a WHERE owner = auth.user_id()",
        "SELECT _id AS id, n FROM a WHERE owner = auth.user_id() AND n > 2",
        "SELECT _id AS id, n FROM a WHERE owner = auth.user_id() AND until > unixepoch('now')",
        "SELECT _id AS id, n FROM b WHERE owner = auth.user_id()",
        "SELECT _id AS id, n FROM b WHERE owner = auth.user_id() AND until < unixepoch('now')",
    ],
    &["SELECT _id AS id, owner FROM a", "SELECT _id AS id FROM a WHERE n < 4", "SELECT _id AS id, owner FROM b"],
    &["SELECT _id AS id FROM a WHERE n IN (SELECT n FROM b WHERE owner = auth.user_id() AND until > unixepoch('now'))"],
];

/// A collection and an `_id`.
type Key = (&'static str, i32);

struct World {
    seed: u64,
    random: StdRng,
    now: Instant,
    /// Each transaction, with the versions that it wrote. An empty one is a no-op.
    oplog: Vec<(Time, BTreeMap<Key, Option<RawDocumentBuf>>)>,
    storage: Storage,
    session: Option<Session>,
    /// The transactions up to this time have been given to the session.
    streamed: Time,
    scans: BTreeMap<CollectionId, Scan>,
    // What has happened, for comparing with a forecast.
    scanned: BTreeSet<String>,
    ops: HashMap<ViewId, Estimate>,
    checkpoints: usize,
}

struct Scan {
    target: Arc<Target>,
    after: Vec<u8>,
    /// A page that has been read and not yet given to the session.
    page: Option<Page>,
}

/// What survives a crash.
struct Storage {
    active: Option<(String, Vec<ViewId>)>,
    next: Option<(String, Vec<ViewId>)>,
    is_switching: bool,
    version: Version,
    views: Vec<View>,
    collections: BTreeMap<CollectionId, Collection>,
    ledger: MemoryLedger,
    position: Position,
    rows: StoredRows,
}

fn compile(text: &str) -> Rules {
    sakia_rules::compile(text).rules.unwrap()
}

fn namespace(name: &str) -> Namespace {
    Namespace { database: "app".into(), name: name.into() }
}

fn id_of(document: &[u8]) -> i32 {
    bson::RawDocument::from_bytes(document).unwrap().get_i32("_id").unwrap()
}

impl Storage {
    fn deployed(&self, (text, ids): &(String, Vec<ViewId>)) -> Deployed {
        let views = ids.iter().map(|id| self.views.iter().find(|view| view.id == *id).unwrap().clone()).collect();
        Deployed { version: self.version, rules: compile(text), views }
    }

    fn plan(&self) -> Plan {
        let planned = |one| {
            let Deployed { rules, views, .. } = self.deployed(one);
            planned_views(&rules, &views)
        };
        let active = self.active.as_ref().map(planned).unwrap_or_default();
        match self.next.as_ref().map(planned) {
            Some(next) if self.is_switching => Plan::new(next, Vec::new(), Stage::Switching(self.version), "app"),
            Some(next) => building_plan(active, next, self.version, &self.views, "app"),
            None => Plan::new(active, Vec::new(), Stage::Active, "app"),
        }
    }

    fn adopt(&mut self, text: String, reuse: Reuse) {
        let (active, rules) = (self.active.as_ref().map(|(text, _)| compile(text)), compile(&text));
        let bound = adopt(plan_deployment(&self.views, active.as_ref(), &rules, reuse), &rules, &mut self.views);
        self.next = Some((text, bound.iter().map(|view| view.id).collect()));
        self.version = self.version.next();
        self.forget_comparisons();
    }

    fn forget_comparisons(&mut self) {
        self.ledger.staged.clear();
        self.collections.values_mut().for_each(|collection| collection.comparison = None);
    }

    fn switch(&mut self) {
        let (text, ids) = self.next.as_ref().unwrap();
        for (rules, id) in compile(text).views().iter().zip(ids) {
            let view = self.views.iter_mut().find(|view| view.id == *id).unwrap();
            (view.state, view.identity) = (ViewState::Live, rules.identity());
        }
        self.is_switching = true;
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let storage = Storage {
            active: None,
            next: None,
            is_switching: false,
            version: Version(0),
            views: Vec::new(),
            collections: BTreeMap::new(),
            ledger: MemoryLedger::default(),
            position: Position::default(),
            rows: StoredRows::Published,
        };
        let mut world = Self {
            seed,
            random: StdRng::seed_from_u64(seed),
            now: Instant::now(),
            oplog: vec![(Time(100 << 32), BTreeMap::new())],
            storage,
            session: None,
            streamed: Time::default(),
            scans: BTreeMap::new(),
            scanned: BTreeSet::new(),
            ops: HashMap::new(),
            checkpoints: 0,
        };
        (0..8).for_each(|_| world.write());
        let rules = world.random_rules();
        world.storage.adopt(rules, Reuse::InPlace);
        world
    }

    fn random_rules(&mut self) -> String {
        let mut text = "config: { edition: 3 }\nstreams:\n".to_owned();
        for stream in 0..self.random.random_range(1..=3) {
            let (alike, count) = (QUERIES.choose(&mut self.random).unwrap(), self.random.random_range(1..=2));
            let queries: Vec<_> = alike.sample(&mut self.random, count).collect();
            text += &format!("  s{stream}: {{ queries: {queries:?} }}\n");
        }
        text
    }

    fn head(&self) -> Time {
        self.oplog.last().unwrap().0
    }

    fn write(&mut self) {
        let mut versions = BTreeMap::new();
        for _ in 0..self.random.random_range(1..=3) {
            let (collection, id) = (*COLLECTIONS.choose(&mut self.random).unwrap(), self.random.random_range(0..8));
            let owner = *["ann", "bea"].choose(&mut self.random).unwrap();
            let until = i64::from(self.head().seconds()) + self.random.random_range(-1..4);
            let document = rawdoc! { "_id": id, "owner": owner, "n": self.random.random_range(0..6), "until": until };
            versions.insert((collection, id), self.random.random_bool(0.8).then_some(document));
        }
        self.oplog.push((self.head().next(), versions));
    }

    fn pass_a_second(&mut self) {
        self.oplog.push((Time(self.head().0 + (1 << 32)), BTreeMap::new()));
        self.now += Duration::from_secs(1);
    }

    fn source_at(&self, time: Time) -> BTreeMap<Key, RawDocumentBuf> {
        let writes = self.oplog.iter().filter(|(at, _)| *at <= time).flat_map(|(_, versions)| versions.clone());
        writes.collect::<BTreeMap<_, _>>().into_iter().filter_map(|(key, version)| Some((key, version?))).collect()
    }

    fn open(&mut self) {
        let plan = Arc::new(self.storage.plan());
        if plan.stage() == Stage::Active {
            self.storage.forget_comparisons();
        }
        let used = plan.view_ids();
        let unused = self.storage.views.iter_mut().filter(|view| !used.contains(&view.id));
        unused.for_each(|view| view.state = ViewState::Retired);
        let stored = &self.storage.position;
        let (place, history) = match &stored.lsn {
            Some(lsn) => (SourcePosition::stored(stored, lsn).unwrap(), History::Resumed),
            None => (
                SourcePosition { epoch: 1, lsn: Lsn::before(self.head()), identity: Identity::default() },
                History::NewEpoch,
            ),
        };
        let found = |name: &str| sakia_source::Collection {
            namespace: namespace(name),
            uuid: name.into(),
            has_post_images: false,
            is_capped: false,
        };
        let mut collections = Collections::new(&plan, self.storage.collections.values().cloned().collect());
        collections.align(&plan, &COLLECTIONS.map(found), history);
        (self.streamed, self.scans) = (place.lsn.time(), BTreeMap::new());
        let waits = Waits { publish_after: Time(stored.publish_after), switch_after: Time(stored.switch_after) };
        let start = Start { waits, history, listed_at: self.head(), clock: Clock::new(self.now, 0) };
        self.session = Some(Session::new(plan, collections, place, start));
        self.tell(Event::Opened);
    }

    fn evaluate(target: &Arc<Target>, id: i32, version: Option<&RawDocumentBuf>, now: Time) -> Evaluated {
        let existence = if version.is_some() { Existence::Present } else { Existence::Absent };
        let bson = version.cloned().unwrap_or(rawdoc! { "_id": id }).into_bytes().into();
        Evaluated::of(&[Input { target: target.clone(), bson, existence }], now).unwrap()
    }

    /// Does what the driver would do next. Of the things that are ready, the seed chooses one.
    fn turn(&mut self) {
        let Some(session) = &mut self.session else { return self.open() };
        if let Some(step) = session.next_step().filter(|step| step.is_owed || self.random.random()) {
            return self.reread(step);
        }
        while let Some((job, target)) = session.start_job() {
            self.scanned.insert(target.namespace.to_string());
            self.scans.insert(job.collection, Scan { target: Arc::new(target), after: job.after, page: None });
        }
        let chosen = self.random.random_range(0..=session.jobs().count());
        let job = session.jobs().nth(chosen).cloned();
        match job {
            Some(job) if job.work == Work::Sweep => self.sweep(job),
            Some(job) => match self.scans.get_mut(&job.collection).unwrap().page.take() {
                Some(page) => self.tell(Event::Page(page)),
                None => self.read_page(job.collection),
            },
            None => self.stream(),
        }
    }

    /// Brings the next transaction, sometimes in two batches with a crash or another event between them.
    fn stream(&mut self) {
        let next = self.oplog.iter().find(|(time, _)| *time > self.streamed).cloned();
        let (time, versions) = next.unwrap_or((self.streamed, BTreeMap::new()));
        let is_whole = versions.len() < 2 || self.random.random_bool(0.7);
        let session = self.session.as_ref().unwrap();
        let targets: Vec<_> = session.collections.targets(&session.plan).map(Arc::new).collect();
        let evaluated =
            versions.iter().take(if is_whole { usize::MAX } else { 1 }).filter_map(|((name, id), version)| {
                let target = targets.iter().find(|target| target.namespace.name == *name && target.is_read())?;
                Some(Self::evaluate(target, *id, version.as_ref(), time))
            });
        let passed = is_whole.then(|| Passed {
            position: Lsn::before(time),
            closed: Some(time),
            reshapes: Vec::new(),
            witness: None,
            written_ms: None,
            is_head: true,
        });
        let batch = ChangeBatch {
            ranked: Vec::new(),
            evaluated: evaluated.collect(),
            as_of: time,
            appeared: Vec::new(),
            passed,
            read_at: self.now,
            real_time: Time(u64::MAX),
        };
        self.streamed = if is_whole { time } else { self.streamed };
        self.tell(Event::Changes(vec![batch]));
    }

    /// Reads the present, which may be ahead of the stream.
    fn read_page(&mut self, collection: CollectionId) {
        let (as_of, source) = (self.head(), self.source_at(self.head()));
        let Scan { target, after, page } = self.scans.get_mut(&collection).unwrap();
        let is_next = |(name, id): &Key| *name == target.namespace.name && (after.is_empty() || *id > id_of(after));
        let documents: Vec<_> = source.iter().filter(|(key, _)| is_next(key)).take(3).collect();
        let evaluated = documents.iter().map(|((_, id), one)| Self::evaluate(target, *id, Some(one), as_of)).collect();
        let last = documents.get(2).map(|((_, id), _)| rawdoc! { "_id": *id }.into_bytes());
        *after = last.clone().unwrap_or_default();
        *page = Some(Page { collection, evaluated, as_of, after: last });
    }

    fn sweep(&mut self, job: Job) {
        let rows =
            self.storage.ledger.rows.values().flatten().filter(|row| row.document.collection() == job.collection);
        let unseen = rows.filter(|row| job.views.contains(&row.view) && row.generation != job.generation);
        let unseen: BTreeSet<_> = unseen.map(|row| row.document).collect();
        let evaluated = vec![Evaluated::absent(unseen.into_iter().collect())];
        self.tell(Event::Page(Page { collection: job.collection, evaluated, as_of: Time::default(), after: None }));
    }

    fn reread(&mut self, RereadStep { kind, at, from, .. }: RereadStep) {
        let session = self.session.as_ref().unwrap();
        let ledger = &self.storage.ledger;
        let mut waiting: Vec<(DueCursor, Vec<u8>)> = if kind == Reread::Staged {
            ledger
                .staged
                .values()
                .map(|one| (DueCursor { second: 0, document: Some(one.key) }, one.id.clone()))
                .collect()
        } else {
            let rows = ledger.rows.values().flatten();
            let of_kind =
                rows.filter(|row| session.plan.view(row.view).is_some_and(|it| Reread::when_due_in(it) == kind));
            let dues = of_kind.filter_map(|row| Some((row.document, row.due.clone()?)));
            dues.map(|(key, due)| (DueCursor { second: due.second, document: Some(key) }, due.id)).collect()
        };
        waiting.sort();
        assert!(waiting.iter().all(|(place, _)| *place >= from), "seed {}: a cursor has passed a document", self.seed);
        let later = waiting.split_off(waiting.partition_point(|(place, _)| place.second <= at.seconds().into()));
        let next =
            waiting.last().map(|(place, _)| place.clone()).or(later.first().map(|(it, _)| DueCursor::at(it.second)));
        let source = self.source_at(at);
        let read = |(place, id): &(DueCursor, Vec<u8>)| {
            let target = Arc::new(session.collections.target(&session.plan, place.document.unwrap().collection()));
            let version = source.iter().find(|(key, _)| **key == (&*target.namespace.name, id_of(id)));
            Self::evaluate(&target, id_of(id), version.map(|(_, version)| version), at)
        };
        let evaluated: Vec<_> = waiting.iter().map(read).collect();
        if !evaluated.is_empty() {
            self.tell(Event::Reread { evaluated, as_of: at });
        }
        let documents = waiting.iter().filter_map(|(place, _)| place.document).collect();
        self.tell(Event::StepDone { kind, documents, took: Duration::from_millis(1), next });
    }

    fn tell(&mut self, event: Event) {
        for effect in self.session.as_mut().unwrap().on(event, self.now) {
            match effect {
                Effect::Apply(apply) => self.apply(*apply),
                Effect::Compare { comparison: Comparison { plan, evaluated, scopes }, collection, scanned, after } => {
                    let compare = |one: rows::Document| {
                        self.storage.ledger.compare(&plan, one, scopes.of(one.key().collection()))
                    };
                    let cost = SwitchCost { staged: rows::documents(&evaluated).map(compare).sum(), limits: 0 };
                    self.tell(Event::Compared { collection, scanned, cost, after });
                }
                Effect::Reopen => self.session = None,
                _ => {}
            }
        }
    }

    fn apply(&mut self, Apply { documents, unstaged, progress, .. }: Apply) {
        if let Some(Documents { plan, evaluated, scopes, meanwhile, .. }) = documents {
            for (document, index) in rows::documents(&evaluated).zip(0..) {
                // Any document could end a part of the batch.
                if index == 1 {
                    self.commit(meanwhile.clone(), true);
                }
                for op in self.storage.ledger.diff(&plan, document, scopes.of(document.key().collection())) {
                    *self.ops.entry(op.view).or_default() += op.into();
                }
            }
            self.storage.collections.extend(meanwhile.collections.into_iter().map(|one| (one.id, one)));
        }
        self.storage.ledger.staged.retain(|key, _| !unstaged.contains(key));
        self.commit(progress, true);
    }

    fn commit(&mut self, Progress { position, collections, checkpoint, .. }: Progress, has_ops: bool) {
        let storage = &mut self.storage;
        storage.position = position;
        storage.collections.extend(collections.into_iter().map(|one| (one.id, one)));
        storage.rows.advance(&checkpoint, has_ops);
        let Publication::New(checkpoint) = storage.rows.commit(checkpoint.unwrap_or_default()) else { return };
        if let Some(DeploymentStep::Activate(_)) = checkpoint.step {
            (storage.active, storage.is_switching) = (storage.next.take(), false);
        }
        self.check_checkpoint();
        if let Some(DeploymentStep::Switch(_)) = checkpoint.step {
            self.storage.switch();
        }
    }

    fn check_checkpoint(&mut self) {
        let Some(active) = self.storage.active.as_ref().map(|one| self.storage.deployed(one)) else { return };
        let at = self.storage.position.lsn.as_ref().unwrap().parse::<Lsn>().unwrap().time();
        let mut expected = BTreeSet::new();
        for ((name, _), document) in self.source_at(at) {
            let collection = sakia_rules::Collection { database: "app", name, is_default_database: true };
            for (rules, view) in active.rules.views().iter().zip(&active.views) {
                let mut output = Output::default();
                rules.evaluate(
                    &collection,
                    &sakia_rules::Document::new(document.as_bytes(), at.seconds().into()),
                    &mut output,
                );
                // Of two queries that give one row, the later wins.
                let rows: BTreeMap<_, _> = output.rows().map(|row| ((row.parameters, row.table), row.digest)).collect();
                let id = (name, id_of(document.as_bytes()));
                expected.extend(rows.into_iter().map(|((key, _), digest)| (ViewKey::new(view.id, key), digest, id)));
            }
        }
        let mut expected: Vec<_> = expected.into_iter().map(|(key, digest, _)| (key, digest)).collect();
        let rows = self.storage.ledger.rows.values().flatten();
        let live = rows.filter(|row| active.views.iter().any(|view| view.id == row.view));
        let mut stored: Vec<_> = live.flat_map(|row| row.entries().unwrap()).map(|one| (one.key, one.hash)).collect();
        stored.sort();
        expected.sort();
        assert_eq!(stored, expected, "seed {}: the checkpoint is not the source at {at:?}", self.seed);
        self.checkpoints += 1;
    }

    fn finish_deployment(&mut self) {
        for _ in 0..2000 {
            self.turn();
            if self.storage.next.is_none() && self.streamed == self.head() && self.storage.rows == StoredRows::Published
            {
                return;
            }
        }
        panic!("seed {}: the session has stalled", self.seed);
    }
}

#[test]
fn every_checkpoint_is_the_source_at_one_moment_under_one_set_of_rules() {
    let mut checkpoints = 0;
    for seed in 0..80 {
        let mut world = World::new(seed);
        for _ in 0..250 {
            match world.random.random_range(0..100) {
                0..10 => world.write(),
                10..13 => world.pass_a_second(),
                13..15 => world.session = None,
                15..17 if !world.storage.is_switching => {
                    let (rules, reuse) = (world.random_rules(), [Reuse::InPlace, Reuse::InPlace, Reuse::Unchanged]);
                    world.storage.adopt(rules, *reuse.choose(&mut world.random).unwrap());
                    world.session = None;
                }
                17 if !world.storage.is_switching && world.storage.active.is_some() => {
                    (world.storage.next, world.session) = (None, None);
                }
                _ => world.turn(),
            }
        }
        world.finish_deployment();
        checkpoints += world.checkpoints;
    }
    assert!(checkpoints > 2500, "only {checkpoints} checkpoints were checked");
}

#[test]
fn a_deployment_scans_and_sends_exactly_what_its_forecast_says() {
    let mut edits = 0;
    for seed in 0..200 {
        let mut world = World::new(seed);
        world.finish_deployment();
        world.open();
        let sampled = |name: &str| {
            let source = world.source_at(world.head()).into_iter().filter(|((own, _), _)| *own == name);
            let documents: Vec<_> = source.map(|(_, document)| document.into_bytes()).collect();
            let (size, now) = (documents.len() as u64, world.head().seconds().into());
            let sample =
                Sample { database: "app".into(), name: name.into(), is_default_database: true, documents, now };
            Sampled { sample, size }
        };
        let (sources, storage) = (COLLECTIONS.map(sampled), &world.storage);
        let baseline = Baseline {
            active: storage.active.as_ref().map(|one| storage.deployed(one)),
            views: storage.views.clone(),
            collections: storage.collections.values().cloned().collect(),
        };
        let rules = world.random_rules();
        let forecast = baseline.forecast(&compile(&rules), &sources, "app");

        world.storage.adopt(rules, Reuse::InPlace);
        (world.session, world.scanned, world.ops) = (None, BTreeSet::new(), HashMap::new());
        world.finish_deployment();
        assert_eq!(world.scanned, forecast.scans.into_keys().collect(), "seed {seed}");
        let (_, views) = world.storage.active.as_ref().unwrap();
        let sent: Vec<_> = views.iter().map(|view| world.ops.get(view).copied().unwrap_or_default()).collect();
        assert_eq!(sent, forecast.views.iter().map(|(_, estimate)| *estimate).collect::<Vec<_>>(), "seed {seed}");
        edits += usize::from(forecast.switch.documents > 0);
    }
    assert!(edits > 30, "only {edits} deployments changed rows in place");
}
