//! The change stream as versions of documents.
//!
//! An update's event names only its document, unless there is a post-image. One read for all of a run's dirty
//! documents, at the run's own time, gives versions that existed together.

use super::{
    fetch::Fetch,
    lookahead::{Cut, Lookahead, Reading},
    version::{LastChanges, Version},
};
use crate::{
    Demand, Error, Exactness, Feed, Outlet, Passed, Source, Start, Time,
    stream::{Event, Run},
    topology::Topology,
};

/// Further behind than this, the stream just has to catch up: that brings it back into MongoDB's history.
const LOOKAHEAD_SECONDS_MAX: u32 = 3;
/// For one message, for the events that wait in a lookahead, and for each of its readings.
const BYTES_MAX: usize = 4 << 20;
const LOOKAHEAD_READINGS_MAX: usize = 6;

/// Versions of changed documents. A run whose versions fill several pages is passed only by its last `Changes`.
#[derive(Debug)]
pub struct Changes {
    pub versions: Vec<Version>,
    /// No version is later than this, so they show the source at one moment once this time has closed.
    pub as_of: Time,
    pub passed: Option<Passed>,
    /// How many transactions and single writes they stand for.
    pub transactions: usize,
}

impl Changes {
    pub async fn follow(
        source: &Source,
        start: Start<'_>,
        demand: Demand,
        exactness: Exactness,
    ) -> Result<Feed<Self>, Error> {
        let runs = start.open(source, demand.clone(), exactness).await?;
        let source = source.clone();
        Ok(Feed::spawn(async move |outlet| {
            let mut resolver = Resolver { source, runs, demand, exactness, outlet };
            loop {
                let mut next = Some(resolver.runs.next().await?);
                while let Some(run) = next {
                    next = resolver.resolve(run).await?;
                }
            }
        }))
    }

    fn passing(run: Run, versions: Vec<Version>, as_of: Time) -> Self {
        let transactions = run.events.chunk_by(|a, b| a.time == b.time).count();
        Self { versions, as_of, passed: Some(run.passed), transactions }
    }
}

struct Resolver {
    source: Source,
    runs: Feed<Run>,
    demand: Demand,
    exactness: Exactness,
    outlet: Outlet<Changes>,
}

impl Resolver {
    /// Returns the events that it read ahead and has not sent.
    async fn resolve(&mut self, run: Run) -> Result<Option<Run>, Error> {
        let time = run.time();
        let LastChanges { known: mut versions, dirty } = LastChanges::of(&run.events);
        let mut fetch = match self.exactness {
            Exactness::Exact | Exactness::NoFence => Fetch::at(&self.source, time, dirty)?,
            Exactness::NoExactRead => Fetch::after(&self.source, time, dirty)?,
        };
        let is_whole = fill(&mut versions, &mut fetch).await?;
        // On a cluster, events do not tell when a version began.
        let can_look_ahead =
            self.exactness == Exactness::Exact && self.source.topology().await? == Topology::ReplicaSet;
        if can_look_ahead && fetch.as_of() > time {
            let is_near = fetch.as_of().seconds() - time.seconds() <= LOOKAHEAD_SECONDS_MAX;
            if is_near && is_whole && run.passed.closed.is_some() && run.passed.reshapes.is_empty() {
                return self.look_ahead(Lookahead::new(run)).await;
            }
        }
        self.send(run, versions, fetch).await?;
        Ok(None)
    }

    async fn look_ahead(&mut self, mut lookahead: Lookahead) -> Result<Option<Run>, Error> {
        'readings: for _ in 0..LOOKAHEAD_READINGS_MAX {
            let from = self.source.head().await?.time;
            let mut fetch = Fetch::after(&self.source, from, LastChanges::of(&lookahead.run().events).dirty)?;
            let mut versions = Vec::new();
            if !fill(&mut versions, &mut fetch).await? {
                break;
            }
            lookahead.add(Reading::new(from, fetch.as_of(), versions)?);
            self.demand.want(fetch.as_of());
            while lookahead.run().passed.closed < Some(fetch.as_of()) {
                lookahead.extend(self.runs.next().await?);
                let run = lookahead.run();
                let is_full = run.events.iter().map(Event::size).sum::<usize>() > BYTES_MAX;
                if is_full || !run.passed.reshapes.is_empty() {
                    break 'readings;
                }
            }
            match lookahead.cut() {
                Ok(Cut { exact, versions, rest }) => {
                    let as_of = exact.time();
                    self.outlet.send(Changes::passing(exact, versions, as_of)).await;
                    return Ok(rest);
                }
                Err(uncut) => lookahead = *uncut,
            }
        }
        let run = lookahead.into_run();
        let LastChanges { known, dirty } = LastChanges::of(&run.events);
        let fetch = Fetch::at(&self.source, run.time(), dirty)?;
        self.send(run, known, fetch).await?;
        Ok(None)
    }

    /// Sends `versions` and all that `fetch` has left.
    async fn send(&self, run: Run, mut versions: Vec<Version>, mut fetch: Fetch) -> Result<(), Error> {
        let as_of = |fetch: &Fetch| if self.exactness == Exactness::NoExactRead { run.time() } else { fetch.as_of() };
        while !fill(&mut versions, &mut fetch).await? {
            let versions = std::mem::take(&mut versions);
            self.outlet.send(Changes { versions, as_of: as_of(&fetch), passed: None, transactions: 0 }).await;
        }
        let as_of = as_of(&fetch);
        self.outlet.send(Changes::passing(run, versions, as_of)).await;
        Ok(())
    }
}

/// Fetches until `versions` is as large as one message should be. Returns whether nothing is left.
async fn fill(versions: &mut Vec<Version>, fetch: &mut Fetch) -> Result<bool, Error> {
    let size = |versions: &[Version]| versions.iter().map(|version| version.bson.len()).sum::<usize>();
    let mut bytes = size(versions);
    while !fetch.is_done() && bytes < BYTES_MAX {
        let page = fetch.next().await?;
        bytes += size(&page);
        versions.extend(page);
    }
    Ok(fetch.is_done())
}
