//! The change stream as versions of documents.
//!
//! An update's event names only its document, unless there is a post-image. One read for all of a run's dirty
//! documents, at the run's own time, gives versions that existed together. After a lone write, that read is made while
//! its time closes.

use bytes::Bytes;

use super::{
    fetch::Fetch,
    lookahead::{Cut, Lookahead, Reading},
    version::{LastChanges, Version},
};
use crate::{
    Demand, Error, Exactness, Feed, Outlet, Passed, Preview, Source, Start, Time,
    stream::{Event, PreviewSender, Run},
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
    ) -> Result<(Feed<Self>, Preview), Error> {
        let sender = PreviewSender::default();
        let (mut preview, for_caller) = (sender.subscribe(), sender.subscribe());
        let runs = start.open(source, demand.clone(), sender, exactness).await?;
        let source = source.clone();
        let changes = Feed::spawn(async move |outlet| {
            let mut resolver = Resolver { source, runs, demand, exactness, outlet };
            let mut early = None;
            loop {
                tokio::select! {
                    biased;
                    run = resolver.runs.next() => resolver.resolve_all(run?, early.take()).await?,
                    events = preview.next() => early = resolver.read_early(&events).await?,
                }
            }
        });
        Ok((changes, for_caller))
    }

    fn passing(run: Run, versions: Vec<Version>, as_of: Time) -> Self {
        let transactions = run.events.chunk_by(|a, b| a.time == b.time).count();
        Self { versions, as_of, passed: Some(run.passed), transactions }
    }
}

/// The versions that some events leave, which were read at the events' time before that was closed.
struct EarlyRead {
    /// Of the events.
    tokens: Vec<Bytes>,
    versions: Vec<Version>,
}

impl EarlyRead {
    /// If the run has no other event, none of its documents has changed between the events' time and its own.
    fn is_of(&self, run: &Run) -> bool {
        run.passed.reshapes.is_empty() && run.events.iter().map(|event| &event.token).eq(&self.tokens)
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
    /// `None` unless the versions are exact and fit one message.
    async fn read_early(&self, events: &[Event]) -> Result<Option<EarlyRead>, Error> {
        let LastChanges { known: mut versions, dirty } = LastChanges::of(events);
        if dirty.is_empty() || self.exactness != Exactness::Exact {
            return Ok(None);
        }
        let time = events[0].time;
        let mut fetch = Fetch::at(&self.source, time, dirty)?;
        let is_exact = fill(&mut versions, &mut fetch).await? && fetch.as_of() == time;
        Ok(is_exact.then(|| EarlyRead { tokens: events.iter().map(|event| event.token.clone()).collect(), versions }))
    }

    async fn resolve_all(&mut self, run: Run, early: Option<EarlyRead>) -> Result<(), Error> {
        if let Some(EarlyRead { versions, .. }) = early.filter(|early| early.is_of(&run)) {
            let as_of = run.time();
            self.outlet.send(Changes::passing(run, versions, as_of)).await;
            return Ok(());
        }
        let mut next = Some(run);
        while let Some(run) = next {
            next = self.resolve(run).await?;
        }
        Ok(())
    }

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Lsn, stream::Change};

    #[test]
    fn an_early_read_serves_only_a_run_of_exactly_its_events() {
        let update = |time, index| Event::sample(time, index, Change::Dirty { key: Bytes::new(), must_exist: true });
        let early = EarlyRead { tokens: vec![update(5, 0).token], versions: Vec::new() };
        for (what, events, expected) in [
            ("the same event", vec![update(5, 0)], true),
            ("more of its transaction", vec![update(5, 0), update(5, 1)], false),
            ("a later write", vec![update(5, 0), update(6, 0)], false),
            ("another event alone", vec![update(6, 0)], false),
            ("a drop after it", vec![update(5, 0), Event::sample(6, 0, Change::Drop)], false),
        ] {
            assert_eq!(early.is_of(&Run::new(events, Lsn::before(Time(9)), Some(Time(7)))), expected, "{what}");
        }
    }
}
