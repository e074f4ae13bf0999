//! The tasks that feed a session: the change stream, a scan, and stamped write checkpoints.
//!
//! Reading and evaluating each run a step ahead of the writer. Every channel holds one batch of bounded size: a second
//! would add memory, not speed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use sakia_source::{
    Change, Changes, Error, Event, Hurry, Id, Lsn, Namespace, Pattern, PostImages, Source, Time, Witness,
};
use sakia_storage::{DeviceKey, Inbox, WriteCheckpoint};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    evaluate::{self, Evaluated, Input, Target},
    plan::Plan,
};
use crate::observe::metrics::METRICS;

/// The rows of one commit of changes. Larger batches give longer segments, and cost memory several times over.
pub const BATCH_BYTES: usize = 12 << 20;
/// The same for a scan, which keeps at most two pages in memory. Tests cross many pages with little data.
const PAGE_BYTES: usize = if cfg!(debug_assertions) { 128 << 10 } else { 16 << 20 };
/// A slow scan still saves its progress this often.
const PAGE_PERIOD: Duration = Duration::from_millis(500);
/// Documents fetched at once for updates that have no post-image.
const FETCH_COUNT: usize = 64;

/// A task and what it sends. Its last message is its error, if it fails.
pub struct Feed<T> {
    receiver: mpsc::Receiver<Result<T, Error>>,
    peeked: Option<Result<T, Error>>,
    _task: AbortOnDropHandle<()>,
}

struct Outlet<T>(mpsc::Sender<Result<T, Error>>);

impl<T> Outlet<T> {
    async fn send(&self, item: T) {
        // If the receiver is gone, this task is about to be aborted.
        let _ = self.0.send(Ok(item)).await;
    }

    async fn until_taken(&self) {
        let _ = self.0.reserve().await;
    }
}

impl<T: Send + 'static> Feed<T> {
    fn spawn<F: Future<Output = Result<(), Error>> + Send + 'static>(work: impl FnOnce(Outlet<T>) -> F) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let work = work(Outlet(sender.clone()));
        let task = tokio::spawn(async move {
            if let Err(error) = work.await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Self { receiver, peeked: None, _task: AbortOnDropHandle::new(task) }
    }

    /// Keeps a request to MongoDB under way while the last reply is evaluated.
    fn read_ahead(replies: impl Stream<Item = Result<T, Error>> + Send + 'static) -> Self {
        Self::spawn(|outlet| async move {
            let mut replies = std::pin::pin!(replies);
            while let Some(reply) = replies.next().await {
                outlet.send(reply?).await;
            }
            Ok(())
        })
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<T, Error> {
        if let Some(peeked) = self.peeked.take() {
            return peeked;
        }
        self.receiver.recv().await.unwrap_or_else(|| Err(Error::Reply("reading ended without a reason".into())))
    }

    /// The next item, if it is ready and wanted.
    pub fn next_if(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        self.peeked = self.peeked.take().or_else(|| self.receiver.try_recv().ok());
        self.peeked.take_if(|item| item.as_ref().is_ok_and(&is_wanted))?.ok()
    }
}

/// Evaluated changes.
pub struct Piece {
    pub evaluated: Vec<Evaluated>,
    pub position: Lsn,
    /// The closed time at which it ends, if it does.
    pub closed: Option<Time>,
    /// Its last event, and when that happened in epoch milliseconds.
    pub witness: Option<(Witness, i64)>,
    /// Collections that were created, dropped or renamed.
    pub replaced: Vec<Namespace>,
    /// It holds later versions of some documents, so it is consistent only once this time has closed.
    pub ahead_until: Time,
    /// A collection has lost its post-images since they were checked.
    pub is_misconfigured: bool,
}

pub fn bytes(evaluated: &[Evaluated]) -> usize {
    evaluated.iter().map(|one| one.bytes).sum()
}

/// What the stream's task knows of the source's collections.
pub struct Catalog {
    pub plan: Arc<Plan>,
    pub filter: Vec<Pattern>,
    pub targets: HashMap<Namespace, Arc<Target>>,
    pub found: HashMap<Namespace, sakia_source::Collection>,
    /// A head from before they were listed.
    pub listed_at: Time,
    /// A head from after post-images were enabled.
    pub configured_at: Time,
}

pub fn follow(source: Source, changes: sakia_source::Stream, catalog: Arc<Catalog>) -> Feed<Piece> {
    Feed::spawn(|outlet| async move {
        let mut replies =
            Feed::read_ahead(stream::unfold(changes, |mut changes| async { Some((changes.next().await, changes)) }));
        loop {
            evaluate_changes(&source, &catalog, replies.next().await?, &outlet).await?;
        }
    })
}

async fn evaluate_changes(
    source: &Source,
    catalog: &Catalog,
    changes: Changes,
    outlet: &Outlet<Piece>,
) -> Result<(), Error> {
    let Changes { events, position, closed } = changes;
    if !events.is_empty() {
        count_read(events.len(), events.iter().map(Event::size).sum());
        METRICS.transactions_replicated.inc_by(events.chunk_by(|a, b| a.time == b.time).count() as u64);
    }
    let (evaluated, replaced, ahead_until) = Default::default();
    let mut piece =
        Piece { evaluated, position, closed, witness: None, replaced, ahead_until, is_misconfigured: false };
    let mut rest = &events[..];
    while !rest.is_empty() {
        let (events, inputs) = take_inputs(source, catalog, &mut rest, &mut piece).await?;
        let mut unevaluated = &inputs[..];
        while !unevaluated.is_empty() {
            piece.evaluated.extend(evaluate::next_round(&catalog.plan, &mut unevaluated)?);
            let last = events[inputs.len() - unevaluated.len() - 1];
            let reached = Lsn::from_token(&last.token)?;
            let token = reached.token().unwrap_or_default().to_owned();
            piece.witness = Some((Witness { database: last.namespace.database.clone(), token }, last.wall_ms));
            if bytes(&piece.evaluated) >= BATCH_BYTES {
                let (evaluated, replaced) = (std::mem::take(&mut piece.evaluated), std::mem::take(&mut piece.replaced));
                outlet
                    .send(Piece {
                        evaluated,
                        replaced,
                        position: reached,
                        closed: None,
                        witness: piece.witness.take(),
                        ..piece
                    })
                    .await;
            }
        }
    }
    outlet.send(piece).await;
    Ok(())
}

/// Takes events from the front, and gives those that change a known collection's document, each with its input.
async fn take_inputs<'a>(
    source: &Source,
    catalog: &Catalog,
    rest: &mut &'a [Event],
    piece: &mut Piece,
) -> Result<(Vec<&'a Event>, Vec<Input>), Error> {
    let (mut events, mut inputs, mut imageless) = (Vec::new(), Vec::new(), Vec::new());
    while imageless.len() < FETCH_COUNT
        && let Some(event) = rest.split_off_first()
    {
        let (bson, exists) = match &event.change {
            Change::Put { document, .. } => (document, true),
            Change::Delete { key } | Change::Unknown { key } => (key, false),
            Change::Collection { to } => {
                piece.replaced.extend([&*event.namespace].into_iter().chain(to).cloned());
                continue;
            }
        };
        // Before the listing, this is a collection whose drop is yet to come. After it, it is a new one.
        let found = catalog.found.get(&*event.namespace);
        let target =
            catalog.targets.get(&*event.namespace).filter(|_| found.is_some() || event.time <= catalog.listed_at);
        let Some(target) = target else {
            if !piece.replaced.contains(&event.namespace) {
                piece.replaced.push((*event.namespace).clone());
            }
            continue;
        };
        // With post-images off the server has looked the document up, and found it gone.
        if matches!(event.change, Change::Unknown { .. }) && source.settings().post_images != PostImages::Off {
            imageless.push(inputs.len());
        }
        events.push(event);
        inputs.push(Input { target: target.clone(), bson: bson.clone(), exists });
    }

    for group in imageless.chunk_by(|&a, &b| events[a].namespace == events[b].namespace) {
        let namespace = &*events[group[0]].namespace;
        let present = fetch(source, namespace, group.iter().map(|&index| &inputs[index].bson)).await?;
        for &index in group {
            if let Some(document) = present.get(&key(&inputs[index].bson)?) {
                (inputs[index].bson, inputs[index].exists) = (document.clone(), true);
            }
        }
        // Where post-images are off for good, holding checkpoints back would stall them under steady writes.
        if catalog.found.get(namespace).is_none_or(|found| found.has_post_images) {
            piece.ahead_until = source.head().await?.time;
            piece.is_misconfigured |= group.iter().any(|&index| events[index].time > catalog.configured_at);
        }
    }
    Ok((events, inputs))
}

async fn fetch(
    source: &Source,
    namespace: &Namespace,
    keys: impl Iterator<Item = &Bytes>,
) -> Result<HashMap<Vec<u8>, Bytes>, Error> {
    let ids = keys.map(|key| Id::of(key)).collect::<Result<Vec<_>, _>>()?;
    let (mut scan, mut present) = (source.fetch(namespace, &ids).await?, HashMap::new());
    while let Some(page) = scan.next().await? {
        for document in page {
            present.insert(key(&document)?, document);
        }
    }
    Ok(present)
}

fn key(document: &[u8]) -> Result<Vec<u8>, Error> {
    let mut key = Vec::new();
    Id::of(document)?.write_key(&mut key);
    Ok(key)
}

/// Evaluated documents of a scan.
#[derive(Default)]
pub struct Page {
    pub evaluated: Vec<Evaluated>,
    /// Where the scan goes on. `None` at its end.
    pub after: Option<Vec<u8>>,
}

pub fn scan(
    source: Source,
    plan: Arc<Plan>,
    collection: sakia_source::Collection,
    target: Target,
    after: Vec<u8>,
) -> Feed<Page> {
    Feed::spawn(|outlet| async move {
        let target = Arc::new(target);
        let scan = source.scan(&collection, (!after.is_empty()).then(|| Id::of(&after)).transpose()?).await?;
        let mut replies = Feed::read_ahead(stream::unfold(Some(scan), |scan| async {
            let (mut scan, started) = (scan?, Instant::now());
            let reply = scan.next().await;
            METRICS.read_seconds.observe(started.elapsed().as_secs_f64());
            let goes_on = matches!(reply, Ok(Some(_)));
            Some((reply, goes_on.then_some(scan)))
        }));
        let (mut evaluated, mut sent_at) = (Vec::new(), Instant::now());
        while let Some(documents) = replies.next().await? {
            count_read(documents.len(), documents.iter().map(Bytes::len).sum());
            let inputs: Vec<Input> =
                documents.into_iter().map(|bson| Input { target: target.clone(), bson, exists: true }).collect();
            let mut rest = &inputs[..];
            while !rest.is_empty() {
                evaluated.extend(evaluate::next_round(&plan, &mut rest)?);
                if bytes(&evaluated) >= PAGE_BYTES || sent_at.elapsed() >= PAGE_PERIOD {
                    let after = Id::of(&inputs[inputs.len() - rest.len() - 1].bson)?.wrapped("_id").into_bytes();
                    outlet.send(Page { evaluated: std::mem::take(&mut evaluated), after: Some(after) }).await;
                    outlet.until_taken().await;
                    sent_at = Instant::now();
                }
            }
        }
        outlet.send(Page { evaluated, after: None }).await;
        Ok(())
    })
}

fn count_read(documents: usize, bytes: usize) {
    METRICS.chunks_replicated.inc();
    METRICS.rows_replicated.inc_by(documents as u64);
    METRICS.data_replicated_bytes.inc_by(bytes as u64);
}

/// Pending write checkpoints, with a head that was read after they were requested.
pub fn stamp(
    source: Source,
    mut inbox: watch::Receiver<Inbox>,
    hurry: Hurry,
) -> Feed<(Vec<(DeviceKey, WriteCheckpoint)>, Time)> {
    Feed::spawn(|outlet| async move {
        loop {
            let pending = inbox.borrow_and_update().write_checkpoints.clone();
            if !pending.is_empty() {
                // They come in runs.
                hurry.during(Duration::from_secs(1));
                outlet.send((pending, source.head().await?.time)).await;
            }
            if inbox.changed().await.is_err() {
                return Ok(());
            }
        }
    })
}
