//! A seed's settings and steps. They depend on the seed alone; only their timing against the service varies.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sakia_testkit::Topology;

use super::documents::{COLLECTIONS, Fields, Key, Write};
use super::oracle::Compaction;
use super::rules::{Columns, Rules, WINDOW_SECONDS};
use super::step::{Edit, Obstacle, Outage, Step};

pub const CLIENTS: usize = 4;
pub const APIS: usize = 2;
pub const PEOPLE: i32 = 3;
const SHARDS: usize = 2;
const LISTS: i32 = 4;
const STEPS: usize = 70;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// `None` leaves the key out.
    pub post_images: Option<&'static str>,
    /// Whether MongoDB can be read at a past time. If not, the service has to read the present and hold checkpoints.
    pub keeps_snapshots: bool,
    pub compaction: Compaction,
    pub topology: Topology,
}

impl Settings {
    /// Any ten seeds in a row have each value.
    fn of(seed: u64, topology: Topology) -> Self {
        let post_images = match seed % 10 {
            7 => Some("off"),
            8 => Some("read_only"),
            9 => Some("auto_configure"),
            _ => None,
        };
        let compaction = if seed.is_multiple_of(3) { Compaction::Off } else { Compaction::Eager };
        let keeps_snapshots = seed % 7 != 4 || topology == Topology::Sharded;
        Self { post_images, keeps_snapshots, compaction, topology }
    }
}

pub struct Plan {
    pub settings: Settings,
    /// What both databases hold at the start.
    pub documents: Vec<Write>,
    pub rules: Rules,
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn of(seed: u64, topology: Topology) -> Self {
        let settings = Settings::of(seed, topology);
        let mut dice = Dice { random: StdRng::seed_from_u64(seed), compaction: settings.compaction, writes: 0 };
        let documents = dice.writes(80);
        let rules = dice.rules();
        let mut steps = vec![];
        while steps.len() < STEPS {
            steps.extend(dice.steps());
            if topology == Topology::Sharded {
                steps.extend(dice.cluster_steps());
            }
        }
        Self { settings, documents, rules, steps }
    }
}

struct Dice {
    random: StdRng,
    compaction: Compaction,
    writes: i32,
}

impl Dice {
    fn steps(&mut self) -> Vec<Step> {
        let client = self.random.random_range(0..CLIENTS);
        let api = self.random.random_range(0..APIS);
        let step = match self.random.random_range(0..1000) {
            0..160 => Step::Write(self.write()),
            160..200 => return self.tree(client),
            200..400 => Step::Transaction(self.writes(8)),
            400..430 => return self.burst(),
            430..445 => self.replace(),
            445..457 => Step::SwitchSource(self.writes(10)),
            457..500 => Step::Deploy(self.edit()),
            500..508 => return vec![Step::SlowCommits { milliseconds: 60 }, Step::DeployAndCancel(self.edit())],
            508..516 => Step::DeployAndUndo(self.edit()),
            516..535 => self.compact(),
            535..610 => Step::WriteCheckpoint { client },
            610..680 => Step::Settle { client },
            680..720 => return self.crash(client),
            720..728 => Step::KillOldestReplicator,
            728..736 => Step::KillApi { api },
            736..748 => Step::SlowCommits { milliseconds: self.pick(&[20, 20, 100, 100, 500]) },
            // These two wait for the service's deadlines, which take seconds.
            748..753 => Step::CutOffApi { api, outage: self.outage() },
            753..755 => Step::Obstruct { obstacle: self.obstacle(), write: self.write(), client },
            755..765 => Step::CutSource,
            765..775 => Step::CutStorage,
            775..790 => Step::CutClients,
            790..815 => Step::Disconnect { client },
            815..840 => Step::Move { client },
            840..870 => Step::PauseClient { client, after_lines: self.random.random_range(0..4) },
            870..915 => Step::Resume { client },
            915..940 => Step::NewDevice { client },
            _ => Step::Wait { milliseconds: self.random.random_range(1..40) },
        };
        vec![step]
    }

    fn cluster_steps(&mut self) -> Vec<Step> {
        let shard = self.random.random_range(0..SHARDS);
        let client = self.random.random_range(0..CLIENTS);
        match self.random.random_range(0..100) {
            // A replicator that is behind would never meet the transaction half done.
            0..6 => vec![Step::Settle { client }, Step::LateTransaction { writes: self.writes(8), shard }],
            6..9 => vec![Step::MoveChunk { key: self.write().key, shard }],
            _ => vec![],
        }
    }

    /// Writes that overtake each other, so that a document has moved on when the service reads it.
    fn burst(&mut self) -> Vec<Step> {
        (0..5).map(|_| Step::Transaction(self.writes(8))).collect()
    }

    /// Gives the client a list with an item and a note, and then does to them what is hard to follow.
    fn tree(&mut self, client: usize) -> Vec<Step> {
        let [site, other_site, list, other_list, item] = [(); 5].map(|()| self.random.random_range(0..LISTS));
        let person = client as i32 % PEOPLE;
        let mut under = |key: Key, parent: i32| {
            self.writes += 1;
            let fields = Fields { n: self.writes, person, list: parent, is_open: true, tag: None, due: 600 };
            Write { key, fields: Some(fields) }
        };
        let (list_key, item_key) = (("lists", list), ("items", item));
        let gone = |key| Write { key, fields: None };
        let family =
            vec![under(("notes", 0), item), under(item_key, list), under(list_key, site), under(("members", 0), site)];
        let cases = [
            // A value comes and goes within one batch, and so does a parent.
            vec![under(list_key, other_site), gone(item_key), under(list_key, site), under(item_key, list)],
            // A child changes its parent while both parents move.
            vec![under(item_key, other_list), under(list_key, other_site), under(("lists", other_list), site)],
            // A link changes in the middle of the chain, beside a new child.
            vec![under(("notes", 1), item), under(item_key, other_list)],
            // The subtree is orphaned.
            vec![gone(list_key), under(("posts", 0), list)],
        ];
        let back = Step::Write(under(list_key, site));
        let case = Step::Transaction(cases.choose(&mut self.random).unwrap().clone());
        let mut steps = vec![Step::Transaction(family), Step::Settle { client }];
        // The service restarts while the subtree is on its way.
        if self.random.random_bool(0.3) {
            steps.push(Step::CrashAt(format!("refile.step:{}", self.random.random_range(1..=2))));
        }
        steps.extend([case, Step::WriteCheckpoint { client }, back, Step::Settle { client }]);
        steps
    }

    /// Arms a crash point, and follows it with the work that leads there.
    fn crash(&mut self, client: usize) -> Vec<Step> {
        let (point, passes, work) = match self.random.random_range(0..12) {
            0 => ("commit.before", 3, Step::Transaction(self.writes(8))),
            1 => ("commit.after", 3, Step::Transaction(self.writes(8))),
            2 => ("commit.unclosed", 1, Step::BulkyTransaction(self.writes(8))),
            3 => ("scan.page", 3, Step::SwitchSource(self.writes(10))),
            4 => ("sweep.step", 1, self.replace()),
            5 => ("deploy.adopted", 1, Step::Deploy(self.edit())),
            6 => ("deploy.before_switch", 1, Step::Deploy(self.edit())),
            7 => ("deploy.switching", 1, Step::Deploy(self.pick(&[Edit::Column, Edit::TodoFilter, Edit::ListFilter]))),
            8 => ("deploy.after_switch", 1, Step::Deploy(self.edit())),
            9 => ("retire.step", 1, Step::Deploy(Edit::Nesting)),
            10 => ("due.step", 1, Step::Wait { milliseconds: 1100 }),
            _ => ("compact.step", 2, self.compact()),
        };
        let crash = Step::CrashAt(format!("{point}:{}", self.random.random_range(1..=passes)));
        vec![crash, work, Step::Transaction(self.writes(4)), Step::Settle { client }]
    }

    fn compact(&mut self) -> Step {
        match self.compaction {
            Compaction::Eager => Step::Compact,
            Compaction::Off => Step::Deploy(self.edit()),
        }
    }

    fn replace(&mut self) -> Step {
        let collection = self.pick(&COLLECTIONS);
        Step::Replace(collection, (0..6).map(|_| self.write_to(collection)).collect())
    }

    fn outage(&mut self) -> Outage {
        self.pick(&[Outage::Refused, Outage::Silent])
    }

    fn obstacle(&mut self) -> Obstacle {
        let source = Obstacle::Source(self.outage());
        self.pick(&[source, Obstacle::FrozenReplicator])
    }

    fn edit(&mut self) -> Edit {
        self.pick(&Edit::ALL)
    }

    fn rules(&mut self) -> Rules {
        Rules {
            columns: self.pick(&[Columns::Bare, Columns::TagLast, Columns::TagFirst]),
            only_open_todos: self.random.random(),
            only_open_seats: self.random.random_bool(0.3),
            todos_have_window: self.random.random(),
            seats_expire: self.random.random(),
            is_nested: self.random.random(),
            notices_first: self.random.random(),
            only_open_lists: self.random.random(),
            lists_expire: self.random.random_bool(0.3),
            has_closed_lists: self.random.random(),
            posts_kept: self.random.random_range(1..=3),
        }
    }

    fn writes(&mut self, count: usize) -> Vec<Write> {
        (0..count).map(|_| self.write()).collect()
    }

    fn write(&mut self) -> Write {
        let collection = self.pick(&COLLECTIONS);
        self.write_to(collection)
    }

    fn write_to(&mut self, collection: &'static str) -> Write {
        self.writes += 1;
        // Gone, about to leave the window, well inside it, or about to enter.
        let edge = self.pick(&[-10, 0, 0, 600, 600, WINDOW_SECONDS]);
        let random = &mut self.random;
        // Posts crowd into two lists, so that their groups pass the limit.
        let (ids, parents) = match collection {
            "lists" => (LISTS, LISTS),
            "posts" => (12, 2),
            _ => (8, LISTS),
        };
        let id = random.random_range(0..ids);
        let fields = Fields {
            n: self.writes,
            person: random.random_range(0..PEOPLE),
            list: random.random_range(0..parents),
            is_open: random.random_bool(0.6),
            tag: random.random_bool(0.3).then_some(-self.writes),
            due: edge + random.random_range(0..3),
        };
        Write { key: (collection, id), fields: random.random_bool(0.8).then_some(fields) }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }
}
