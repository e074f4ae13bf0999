//! A stretch of the change stream, and the place that it leads to.

use std::fmt;

use super::event::{Change, Event};
use crate::{Error, Lsn, Namespace, Time, Witness};

/// Changes to documents, in order.
#[derive(Debug)]
pub(crate) struct Run {
    pub events: Vec<Event>,
    pub passed: Passed,
}

/// Where the stream stands once a run is stored.
#[derive(Clone, Debug)]
pub struct Passed {
    /// Where to resume.
    pub position: Lsn,
    /// The closed time at which the run ends, or `None` if more events of its last time may follow.
    pub closed: Option<Time>,
    /// What happened to whole collections, after the run's last change to a document.
    pub reshapes: Vec<Reshape>,
    /// The run's last event.
    pub witness: Option<Witness>,
    /// When that happened, in epoch milliseconds of MongoDB's clock.
    pub written_ms: Option<i64>,
    /// Whether MongoDB had nothing more to send.
    pub is_head: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reshape {
    /// The name holds no documents now. Any later ones come through the stream.
    Emptied(Namespace),
    /// The name may hold other documents than the stream has shown.
    Replaced(Namespace),
}

impl fmt::Display for Reshape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Emptied(namespace) => write!(out, "{namespace} was dropped or renamed"),
            Self::Replaced(namespace) => write!(out, "{namespace} was replaced, moved or dropped"),
        }
    }
}

impl Run {
    /// Splits the events after each one that changes a whole collection. Only the last run ends at `closed`.
    pub fn split(events: Vec<Event>, position: Lsn, closed: Option<Time>) -> Result<Vec<Self>, Error> {
        let mut runs = Vec::new();
        let mut current = Vec::with_capacity(events.len());
        let mut events = events.into_iter().peekable();
        while let Some(event) = events.next() {
            let ends_run = event.key().is_none() && events.peek().is_some();
            current.push(event);
            if ends_run {
                let position = Lsn::from_token(&current[current.len() - 1].token)?;
                runs.push(Self::new(std::mem::take(&mut current), position, None));
            }
        }
        runs.push(Self::new(current, position, closed));
        Ok(runs)
    }

    /// Only the last event may change a whole collection.
    pub fn new(mut events: Vec<Event>, position: Lsn, closed: Option<Time>) -> Self {
        let witness = events.last().map(|last| Witness {
            database: last.namespace.database.clone(),
            token: String::from_utf8_lossy(&last.token).into_owned(),
        });
        let written_ms = events.last().map(|last| last.wall_ms);
        let reshapes = events.pop_if(|last| last.key().is_none()).map(reshapes).unwrap_or_default();
        Self { events, passed: Passed { position, closed, reshapes, witness, written_ms, is_head: false } }
    }

    /// The time whose versions of the changed documents belong to this run.
    pub fn time(&self) -> Time {
        self.passed.closed.unwrap_or(self.passed.position.time())
    }
}

fn reshapes(event: Event) -> Vec<Reshape> {
    let from = (*event.namespace).clone();
    match event.change {
        Change::Drop => vec![Reshape::Emptied(from)],
        Change::Rename { to } => vec![Reshape::Emptied(from), Reshape::Replaced(to)],
        Change::Doubt { to } => [from].into_iter().chain(to).map(Reshape::Replaced).collect(),
        Change::Put { .. } | Change::Delete { .. } | Change::Dirty { .. } => Vec::new(),
    }
}
