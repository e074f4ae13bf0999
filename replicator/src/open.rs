//! What a session starts from. Everything is read afresh from storage and checked against the source.

use std::sync::Arc;

use futures_util::{FutureExt, future::try_join_all};
use sakia_source::{Break, Changes, Demand, Feed, Identity, Lsn, Preview, Start, Time};

use super::{
    adopt::load_plan,
    context::Context,
    error::Error,
    gate::Waits,
    place::SourcePosition,
    plan::Stage,
    read::Catalog,
    reconcile::{Collections, History},
    session::{self, Session},
    writer::Writer,
};

const ESTIMATES_AT_ONCE: usize = 4;

/// What earlier sessions have found out.
#[derive(Default)]
pub struct Attempt {
    /// Why the stored position cannot be resumed.
    pub broken: Option<Break>,
    pub missed_deadlines: u32,
}

pub struct Opened {
    pub session: Session,
    pub demand: Demand,
    pub changes: Feed<Changes>,
    pub preview: Preview,
    pub warnings: Vec<String>,
}

pub async fn open(context: &Context, writer: &Writer, attempt: &Attempt) -> Result<Opened, Error> {
    let source = &context.source;
    let stored = writer.stored_position().await;
    let plan = Arc::new(load_plan(context, writer).await?);
    let mut records = context.inspector.collections().await?;
    if records.iter().any(|record| record.uuid.is_none()) {
        writer.with_lease(|lease| lease.forget_dropped_collections().boxed()).await;
        records = context.inspector.collections().await?;
    }
    if plan.stage() == Stage::Active && records.iter().any(|record| record.comparison.is_some()) {
        writer.with_lease(|lease| lease.forget_comparisons().boxed()).await;
    }

    let mut collections = Collections::new(&plan, records);
    let filter = plan.filter();
    let process = source.process().await?;
    let before = source.head().await?;
    let resumed = stored.lsn.as_deref().filter(|_| attempt.broken.is_none());
    let history = if resumed.is_some() { History::Resumed } else { History::NewEpoch };
    let catalog = Catalog::read(source, &filter).await?;
    let listed_at = source.head().await?.time;
    let mut waits = Waits::default();
    let mut place = match resumed {
        Some(lsn) => {
            let place = SourcePosition::stored(&stored, lsn)?;
            let uuids = collections.uuids(&plan);
            place.identity.verify(source, &place.lsn, &uuids, &catalog.collections, attempt.missed_deadlines).await?;
            // Times of another epoch may come from another clock, so they are kept only here.
            waits = Waits { publish_after: Time(stored.publish_after), switch_after: Time(stored.switch_after) };
            place
        }
        None => SourcePosition {
            epoch: stored.epoch + 1,
            // Just after the last write: that one may be the very event that ended the last epoch.
            lsn: Lsn::before(before.committed.next()),
            identity: Identity::new(plan.default_database(), &filter, &before),
        },
    };
    let demand = Demand::default();
    let start = Start {
        filter: &filter,
        position: &place.lsn,
        previous_filter: place.identity.filter(),
        missed_deadlines: attempt.missed_deadlines,
    };
    let (changes, preview) = Changes::follow(source, start, demand.clone(), context.faults.exactness()).await?;

    collections.align(&plan, &catalog.collections, history);
    if collections.starts_scan() {
        place.identity.note_scan(process);
    }
    // So that progress has a total from the start.
    let ids = collections.unestimated();
    let namespaces = Vec::from_iter(ids.iter().map(|id| collections.target(&plan, *id).namespace));
    for (ids, namespaces) in ids.chunks(ESTIMATES_AT_ONCE).zip(namespaces.chunks(ESTIMATES_AT_ONCE)) {
        let estimates = try_join_all(namespaces.iter().map(|namespace| source.estimate(namespace))).await?;
        ids.iter().zip(estimates).for_each(|(id, estimate)| collections.note_estimate(*id, estimate));
    }

    let start = session::Start { history, waits, listed_at, clock: before.clock };
    let session = Session::new(plan, collections, place, start);
    Ok(Opened { session, demand, changes, preview, warnings: catalog.warnings })
}
