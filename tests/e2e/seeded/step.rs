//! What a seed can do.

use super::documents::{Key, Write};
use super::rules::Rules;

#[derive(Debug)]
pub enum Step {
    Write(Write),
    Transaction(Vec<Write>),
    /// Padded until it spans several of the replicator's batches.
    BulkyTransaction(Vec<Write>),
    /// On a cluster: one shard commits its part well after the other.
    LateTransaction {
        writes: Vec<Write>,
        shard: usize,
    },
    /// On a cluster: starts to move the chunk of this document.
    MoveChunk {
        key: Key,
        shard: usize,
    },
    /// Renames another collection, which holds these documents, onto this one.
    Replace(&'static str, Vec<Write>),
    /// Goes over to the other of two databases, after these writes to it.
    SwitchSource(Vec<Write>),
    Deploy(Edit),
    /// Deploys, and cancels that if it is still under way.
    DeployAndCancel(Edit),
    /// Deploys, waits for it, and rolls it back.
    DeployAndUndo(Edit),
    Compact,
    WriteCheckpoint {
        client: usize,
    },
    /// Waits for a write checkpoint, so that every seed has checkpoints all along. Then the passing faults end.
    Settle {
        client: usize,
    },
    /// Replaces the replicators with one that aborts at the crash point, if the build has them.
    CrashAt(String),
    KillOldestReplicator,
    KillApi {
        api: usize,
    },
    /// Each commit takes this long, until the next `Settle`.
    SlowCommits {
        milliseconds: u32,
    },
    /// The process cannot reach Postgres, until the next `Settle`.
    CutOffApi {
        api: usize,
        outage: Outage,
    },
    /// A fault that lasts until the write has arrived in spite of it, or the probes tell of it.
    Obstruct {
        obstacle: Obstacle,
        write: Write,
        client: usize,
    },
    CutSource,
    CutStorage,
    CutClients,
    Disconnect {
        client: usize,
    },
    /// Connects the client to the other API process.
    Move {
        client: usize,
    },
    PauseClient {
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
    Wait {
        milliseconds: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    Refused,
    Silent,
}

#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    Source(Outage),
    FrozenReplicator,
}

/// A change to whichever rules were deployed last. Each gives another text.
#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Column,
    ColumnOrder,
    TodoFilter,
    SeatFilter,
    TodoWindow,
    SeatExpiry,
    Nesting,
    Priority,
    ListFilter,
    ListExpiry,
    ClosedLists,
    Limit,
}

impl Edit {
    pub const ALL: [Self; 12] = [
        Self::Column,
        Self::ColumnOrder,
        Self::TodoFilter,
        Self::SeatFilter,
        Self::TodoWindow,
        Self::SeatExpiry,
        Self::Nesting,
        Self::Priority,
        Self::ListFilter,
        Self::ListExpiry,
        Self::ClosedLists,
        Self::Limit,
    ];

    pub fn of(self, mut rules: Rules) -> Rules {
        use super::rules::Columns::{Bare, TagFirst, TagLast};
        match self {
            Self::Column => rules.columns = if rules.columns == Bare { TagLast } else { Bare },
            Self::ColumnOrder => rules.columns = if rules.columns == TagFirst { TagLast } else { TagFirst },
            Self::TodoFilter => rules.only_open_todos ^= true,
            Self::SeatFilter => rules.only_open_seats ^= true,
            Self::TodoWindow => rules.todos_have_window ^= true,
            Self::SeatExpiry => rules.seats_expire ^= true,
            Self::Nesting => rules.is_nested ^= true,
            Self::Priority => rules.notices_first ^= true,
            // With closed lists the filter is in the text either way.
            Self::ListFilter if !rules.has_closed_lists => rules.only_open_lists ^= true,
            Self::ListFilter | Self::ClosedLists => rules.has_closed_lists ^= true,
            Self::ListExpiry => rules.lists_expire ^= true,
            Self::Limit => rules.posts_kept = rules.posts_kept % 3 + 1,
        }
        rules
    }
}
