//! A seed's steps. They depend on the seed alone; only their timing against the service varies between runs.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::oracle::{Fields, Key, Rules};

pub const COLLECTIONS: [&str; 5] = ["notices", "todos", "items", "members", "lists"];
pub const CLIENTS: usize = 4;
pub const PEOPLE: i32 = 3;
const LISTS: i32 = 4;
const STEPS: usize = 70;

/// `None` deletes.
pub type Write = (Key, Option<Fields>);

#[derive(Debug)]
pub enum Step {
    Write(Write),
    Transaction(Vec<Write>),
    /// Padded until it spans several of the replicator's batches.
    BulkyTransaction(Vec<Write>),
    /// Renames another collection, which holds these documents, onto this one.
    Replace(&'static str, Vec<Write>),
    /// Goes over to the other of two databases, after these writes to it.
    SwitchSource(Vec<Write>),
    Deploy(Rules),
    Compact,
    WriteCheckpoint {
        client: usize,
    },
    /// Waits for a write checkpoint, so that every seed has checkpoints all along.
    Settle {
        client: usize,
    },
    /// Kills the replicators and starts one, which aborts at the crash point if the build has them.
    Restart {
        crash_at: Option<String>,
    },
    AddStandby,
    KillApi,
    CutSource,
    CutStorage,
    CutClients,
    Disconnect {
        client: usize,
    },
    Stall {
        client: usize,
        after_lines: usize,
    },
    Resume {
        client: usize,
    },
    /// Replaces the client with one that has nothing.
    NewDevice {
        client: usize,
    },
    Pause {
        milliseconds: u64,
    },
}

pub struct Plan {
    /// What both databases hold at the start.
    pub documents: Vec<Write>,
    pub rules: Rules,
    pub steps: Vec<Step>,
}

struct Dice {
    random: StdRng,
    writes: i32,
}

impl Plan {
    pub fn of(seed: u64) -> Self {
        let mut dice = Dice { random: StdRng::seed_from_u64(seed), writes: 0 };
        let (documents, rules) = (dice.writes(50), dice.rules());
        let mut steps = vec![];
        while steps.len() < STEPS {
            dice.steps(&mut steps);
        }
        Self { documents, rules, steps }
    }
}

impl Dice {
    fn steps(&mut self, steps: &mut Vec<Step>) {
        let client = self.random.random_range(0..CLIENTS);
        let step = match self.random.random_range(0..100) {
            0..22 => Step::Write(self.write()),
            22..44 => Step::Transaction(self.writes(8)),
            44..46 => self.replace(),
            46..48 => Step::SwitchSource(self.writes(10)),
            48..51 => Step::Deploy(self.rules()),
            51..53 => Step::Compact,
            53..61 => Step::WriteCheckpoint { client },
            61..67 => Step::Settle { client },
            67..72 => return self.crash(steps, client),
            72 => Step::Restart { crash_at: None },
            73 => Step::AddStandby,
            74 => Step::KillApi,
            75 => Step::CutSource,
            76 => Step::CutStorage,
            77..79 => Step::CutClients,
            79..82 => Step::Disconnect { client },
            82..85 => Step::Stall { client, after_lines: self.random.random_range(0..4) },
            85..90 => Step::Resume { client },
            90..92 => Step::NewDevice { client },
            _ => Step::Pause { milliseconds: self.random.random_range(1..40) },
        };
        steps.push(step);
    }

    /// Arms a crash point, and follows it with the work that leads there.
    fn crash(&mut self, steps: &mut Vec<Step>, client: usize) {
        let (point, passes, work) = match self.random.random_range(0..10) {
            0 => ("commit.before", 3, Step::Transaction(self.writes(8))),
            1 => ("commit.after", 3, Step::Transaction(self.writes(8))),
            2 => ("commit.unclosed", 1, Step::BulkyTransaction(self.writes(8))),
            3 => ("scan.page", 3, Step::SwitchSource(self.writes(10))),
            4 => ("sweep.step", 1, self.replace()),
            5 => ("deploy.adopted", 1, Step::Deploy(self.rules())),
            6 => ("deploy.before_switch", 1, Step::Deploy(self.rules())),
            7 => ("deploy.after_switch", 1, Step::Deploy(self.rules())),
            8 => ("retire.step", 1, Step::Deploy(self.rules())),
            _ => ("compact.step", 2, Step::Compact),
        };
        let crash_at = Some(format!("{point}:{}", self.random.random_range(1..=passes)));
        steps.extend([Step::Restart { crash_at }, work, Step::Transaction(self.writes(4)), Step::Settle { client }]);
    }

    fn replace(&mut self) -> Step {
        let collection = *COLLECTIONS.choose(&mut self.random).unwrap();
        Step::Replace(collection, (0..6).map(|_| self.write_to(collection)).collect())
    }

    fn rules(&mut self) -> Rules {
        let [only_open_todos, is_nested, notices_first] = self.random.random();
        Rules { only_open_todos, is_nested, notices_first }
    }

    fn writes(&mut self, count: usize) -> Vec<Write> {
        (0..count).map(|_| self.write()).collect()
    }

    fn write(&mut self) -> Write {
        let collection = *COLLECTIONS.choose(&mut self.random).unwrap();
        self.write_to(collection)
    }

    fn write_to(&mut self, collection: &'static str) -> Write {
        self.writes += 1;
        let random = &mut self.random;
        let id = random.random_range(0..if collection == "lists" { LISTS } else { 8 });
        let (person, list) = (random.random_range(0..PEOPLE), random.random_range(0..LISTS));
        let fields = Fields { n: self.writes, person, list, is_open: random.random() };
        ((collection, id), random.random_bool(0.8).then_some(fields))
    }
}
