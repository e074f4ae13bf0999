//! One client's sync stream: the reads that its [`Progress`] needs. It holds no Postgres connection between them.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use sakia_rules::{Resolution, ResolveError, Subscribed};
use sakia_storage::{BucketKey, Checkpoint, DeviceKey, LookupKey, OpId};
use tokio::sync::Notify;

use super::{
    Format, Hub, budget,
    download::{Cursor, Download, Encoded},
    mail::{Current, Mail, News, Watch},
    progress::{Held, Progress, Step},
    request::SyncRequest,
};
use crate::{
    auth::Token,
    base::refusal::{Kind, Refusal},
    deploy::deployed::Deployed,
    observe::metrics::METRICS,
};

/// Of encoded lines. About half as much is read.
const PAGE_BYTES: usize = 2 << 20;
/// What every connection may hold without a share of the budget.
const SMALL_PAGE_BYTES: usize = 32 << 10;
const PAGE_BUCKETS: usize = 500;
const FIRST_PAGE_SEGMENTS: usize = 64;
/// A download is interrupted only after this many ops, so that it always gains ground.
const INTERRUPT_FROM_OPS: usize = 1000;

/// Whole lines. Each holds its share of the process's byte budget until it is dropped.
pub struct Burst {
    pub lines: Vec<Bytes>,
}

pub struct Connection {
    hub: Arc<Hub>,
    id: u64,
    wake: Arc<Notify>,
    format: Format,
    request: sakia_rules::Request,
    deployed: Arc<Deployed>,
    checkpoint: Checkpoint,
    device: DeviceKey,
    progress: Progress,
    /// The lookups that its buckets depend on. `None` must be read.
    lookups: HashMap<LookupKey, Option<Arc<[String]>>>,
    /// Buckets, or the device's write checkpoint, that must be read.
    unread: HashSet<Watch>,
    must_resolve: bool,
    /// Needed for the first checkpoint only.
    positions: HashMap<String, OpId>,
    streams: Vec<Subscribed>,
    ops_sent: usize,
    /// How many segments the next page may have. It follows their size.
    page_segments: usize,
    lines: Vec<Bytes>,
}

enum Halt {
    /// The client should connect again.
    End,
    /// Go on to the newest checkpoint.
    Moved,
    Failed(Refusal),
}

impl From<sakia_storage::Error> for Halt {
    fn from(error: sakia_storage::Error) -> Self {
        match error {
            sakia_storage::Error::Moved => Self::Moved,
            error => Self::Failed(Refusal::internal(error)),
        }
    }
}

impl From<ResolveError> for Halt {
    fn from(error: ResolveError) -> Self {
        let past = |key: &str| {
            Refusal::new(Kind::TooManyBuckets, error.to_string())
                .with_details(format!("Narrow the stream, or raise api.parameters.{key}"))
        };
        Self::Failed(match error {
            ResolveError::TooManyBuckets { .. } => past("max_buckets_per_connection"),
            ResolveError::TooManyLookupResults { .. } => past("max_parameter_query_results"),
            ResolveError::Evaluation { .. } => Refusal::new(Kind::Failed, error.to_string()),
        })
    }
}

impl Hub {
    pub async fn connect(
        self: &Arc<Self>,
        token: &Token,
        request: SyncRequest,
        format: Format,
    ) -> Result<Connection, Refusal> {
        let SyncRequest { positions, client_id, parameters, include_defaults, subscriptions, .. } = request;
        let mut current = self.current().await?;
        if positions.iter().any(|(_, position)| *position > current.checkpoint.op) {
            // Another process has served this client a checkpoint that this one has yet to see.
            self.refresh().await;
            current = self.current().await?;
        }
        let device = DeviceKey::new(&token.user, client_id.as_deref());
        self.release(device, &positions, &current).await;

        let wake = Arc::new(Notify::new());
        let id = self.office.lock().open(wake.clone());
        self.office.lock().watch(id, &[Watch::Device(device)], &current.checkpoint);
        let mut connection = Connection {
            hub: self.clone(),
            id,
            wake,
            format,
            request: sakia_rules::Request { claims: token.claims.clone(), parameters, include_defaults, subscriptions },
            deployed: current.deployed,
            checkpoint: current.checkpoint,
            device,
            progress: Progress::default(),
            lookups: HashMap::default(),
            unread: [Watch::Device(device)].into_iter().collect(),
            must_resolve: true,
            positions: positions.into_iter().collect(),
            streams: Vec::new(),
            ops_sent: 0,
            page_segments: FIRST_PAGE_SEGMENTS,
            lines: Vec::new(),
        };
        match Box::pin(connection.advance()).await {
            Ok(()) => Ok(connection),
            Err(Halt::Failed(error)) => Err(error),
            Err(_) => Err(Refusal::new(Kind::NoCheckpoint, "The sync rules have just changed; connect again")),
        }
    }

    /// A device that has synced with another server, or with commits that Postgres has lost, may be waiting for a write
    /// checkpoint that is not stored here. It would show no change until its next local write.
    async fn release(&self, device: DeviceKey, positions: &[(String, OpId)], current: &Current) {
        let is_ours = |name: &str| current.deployed.views.iter().any(|view| name.starts_with(&view.name));
        let is_ahead = positions.iter().any(|(name, position)| current.checkpoint.has_lost(*position) && is_ours(name));
        if (is_ahead || positions.iter().any(|(name, _)| !is_ours(name)))
            && let Err(error) = self.storage.requests().release_device(device, is_ahead).await
        {
            // Clients are served even while Postgres refuses writes.
            tracing::warn!("cannot store a write checkpoint for a device that has moved here: {error}");
        }
    }
}

impl Connection {
    /// Waits until there is something to send. `None` ends the stream cleanly. Not cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Burst, Refusal>> {
        loop {
            // The rare paths are boxed, so that an idle connection stays small.
            let outcome = match self.progress.step(self.format, PAGE_BUCKETS) {
                Step::Send(line) => {
                    self.lines.push(line);
                    continue;
                }
                Step::Download(_) if self.lines.iter().map(Bytes::len).sum::<usize>() >= SMALL_PAGE_BYTES / 2 => break,
                Step::Download(_) if self.should_skip_ahead() => Box::pin(self.advance()).await,
                Step::Download(keys) if self.send_tails(&keys) => continue,
                Step::Download(keys) => Box::pin(self.send_page(&keys)).await,
                Step::Wait if !self.lines.is_empty() => break,
                Step::Wait => {
                    self.wake.notified().await;
                    Box::pin(self.advance()).await
                }
            };
            let outcome = match outcome {
                // No completion line is sent for the checkpoint that is left: rows may be missing from it now.
                Err(Halt::Moved) => {
                    Box::pin(async {
                        self.hub.refresh().await;
                        self.advance().await
                    })
                    .await
                }
                other => other,
            };
            match outcome {
                Ok(()) => {}
                Err(Halt::Failed(error)) => return Some(Err(error)),
                Err(_) => return None,
            }
        }
        Some(Ok(Burst { lines: std::mem::take(&mut self.lines) }))
    }

    /// A long download gives way to a change of access, or to a change in a more urgent bucket.
    fn should_skip_ahead(&self) -> bool {
        let priority = self.progress.priority();
        let is_urgent =
            |key: &BucketKey| self.progress.buckets.get(key).is_some_and(|held| Some(held.priority) < priority);
        self.ops_sent >= INTERRUPT_FROM_OPS && {
            let mut office = self.hub.office.lock();
            let mail = office.mail(self.id);
            mail.everything
                || mail.stale.iter().any(|watch| matches!(watch, Watch::Lookup(key) if self.lookups.contains_key(key)))
                || mail.buckets.keys().any(is_urgent)
        }
    }

    /// Moves to the newest checkpoint, and announces it.
    async fn advance(&mut self) -> Result<(), Halt> {
        loop {
            let (current, mail) = {
                let mut office = self.hub.office.lock();
                (office.current.clone().ok_or(Halt::End)?, std::mem::take(office.mail(self.id)))
            };
            if !Arc::ptr_eq(&current.deployed, &self.deployed) || current.checkpoint.has_lost(self.checkpoint.op) {
                return Err(Halt::End);
            }
            self.checkpoint = current.checkpoint;
            self.absorb(mail);
            match self.read().await {
                Err(Halt::Moved) => self.hub.refresh().await,
                outcome => break outcome?,
            }
        }
        self.lines.extend(self.progress.announce(self.checkpoint.op, &self.streams, self.format));
        (self.positions, self.streams, self.ops_sent) = Default::default();
        Ok(())
    }

    fn absorb(&mut self, mut mail: Mail) {
        if mail.everything {
            mail.stale.extend(self.keys());
        }
        for watch in mail.stale {
            let lookup = match watch {
                Watch::Lookup(key) => self.lookups.get_mut(&key),
                _ => None,
            };
            match lookup {
                Some(values) => (*values, self.must_resolve) = (None, true),
                None => self.unread.extend([watch]),
            }
        }
        for (key, news) in mail.buckets {
            self.progress.update(key, news);
        }
        mail.write_checkpoint.into_iter().for_each(|number| self.progress.reach(number));
    }

    /// Reads whatever is not known as of the checkpoint. It can be repeated at a later one if that one has moved.
    async fn read(&mut self) -> Result<(), Halt> {
        if self.must_resolve {
            let resolution = self.resolve().await?;
            self.grant(resolution);
            self.must_resolve = false;
        }
        if self.unread.is_empty() {
            return Ok(());
        }
        let storage = &self.hub.storage;
        if self.unread.contains(&Watch::Device(self.device))
            && let Some(number) = storage.serve().write_checkpoint(&self.checkpoint, self.device).await?
        {
            self.progress.reach(number);
        }
        let keys: Vec<BucketKey> = self
            .unread
            .iter()
            .filter_map(|watch| match watch {
                Watch::Bucket(key) => Some(*key),
                _ => None,
            })
            .filter(|key| self.progress.buckets.contains_key(key))
            .collect();
        if !keys.is_empty() {
            let states: HashMap<_, _> =
                storage.serve().bucket_states(&self.checkpoint, &keys).await?.into_iter().collect();
            for key in keys {
                self.progress.update(key, News { state: states.get(&key).copied().unwrap_or_default(), tails: None });
            }
        }
        self.unread = HashSet::default();
        Ok(())
    }

    /// Each round fetches the lookups that the last one found missing, so a subquery's depth costs one query.
    async fn resolve(&mut self) -> Result<Resolution, Halt> {
        let limits =
            sakia_rules::Limits { buckets: self.hub.limits.buckets, lookup_results: self.hub.limits.lookup_results };
        let mut is_cut_short = false;
        loop {
            let (mut used, mut missing) = (HashSet::default(), Vec::new());
            let resolution = self.deployed.rules.resolve(&self.request, limits, &mut |view, parameters| {
                let key = self.deployed.key(view, parameters).as_lookup();
                let values = self.lookups.get(&key).cloned().flatten();
                if used.insert(key) && values.is_none() {
                    missing.push(key);
                }
                values
            });
            if is_cut_short {
                // The rules' own error names the stream, so it is preferred.
                resolution?;
                return Err(
                    ResolveError::TooManyLookupResults { stream: String::new(), limit: limits.lookup_results }.into()
                );
            }
            if missing.is_empty() {
                let unused = self.lookups.extract_if(|key, _| !used.contains(key)).map(|(key, _)| Watch::Lookup(key));
                self.hub.office.lock().unwatch(self.id, unused);
                return Ok(resolution?);
            }
            let unwatched: Vec<LookupKey> =
                missing.iter().copied().filter(|key| !self.lookups.contains_key(key)).collect();
            self.lookups.extend(unwatched.iter().map(|key| (*key, None)));
            let watches: Vec<Watch> = unwatched.into_iter().map(Watch::Lookup).collect();
            self.hub.office.lock().watch(self.id, &watches, &self.checkpoint);

            let found = self
                .hub
                .storage
                .serve()
                .lookups(&self.checkpoint, &missing, limits.lookup_results.saturating_add(1))
                .await?;
            is_cut_short = found.len() > limits.lookup_results;
            let mut values: HashMap<LookupKey, Vec<String>> =
                missing.into_iter().map(|key| (key, Vec::new())).collect();
            found.into_iter().for_each(|(key, value)| values.entry(key).or_default().push(value));
            self.lookups.extend(values.into_iter().map(|(key, values)| (key, Some(values.into()))));
        }
    }

    fn grant(&mut self, resolution: Resolution) {
        let granted = resolution.buckets.iter().map(|bucket| {
            let name = [self.deployed.views[bucket.view].name.as_str(), &bucket.parameters].concat();
            // A client that claims more than exists still gets what comes later, and its checksum tells it the rest.
            let position = self.positions.get(&name).map_or(OpId::ZERO, |position| self.checkpoint.op.min(*position));
            let held = Held::new(name, bucket.priority, bucket.reasons.iter().map(Into::into).collect(), position);
            (self.deployed.key(bucket.view, &bucket.parameters).as_bucket(), held)
        });
        let (added, left) = self.progress.grant(granted.collect());
        let added: Vec<Watch> = added.into_iter().map(Watch::Bucket).collect();
        let mut office = self.hub.office.lock();
        office.watch(self.id, &added, &self.checkpoint);
        office.unwatch(self.id, left.into_iter().map(Watch::Bucket));
        self.unread.extend(added);
        self.streams = resolution.streams;
    }

    /// Sends the buckets whose new ops the hub has brought. Returns whether there were any.
    fn send_tails(&mut self, keys: &[BucketKey]) -> bool {
        let lines_before = self.lines.len();
        for key in keys {
            let held = &self.progress.buckets[key];
            let encoded: Option<Vec<_>> =
                held.tails.iter().map(|tail| tail.lines(self.format, &held.name, &self.hub.tails)).collect();
            let Some(encoded) = encoded.filter(|encoded| !encoded.is_empty()) else { continue };
            for Encoded { lines, ops } in encoded {
                self.lines.extend_from_slice(lines);
                METRICS.operations_synced.inc_by(*ops as u64);
            }
            self.progress.sent(*key, Cursor { position: held.state.last_op, running: Some(held.state.checksum) });
        }
        self.lines.len() > lines_before
    }

    async fn send_page(&mut self, keys: &[BucketKey]) -> Result<(), Halt> {
        let positions: Vec<(BucketKey, OpId)> =
            keys.iter().map(|key| (*key, self.progress.buckets[key].cursor.position)).collect();
        let mut large_row = None;
        loop {
            let read = self.hub.reads.acquire().await;
            let share = self.hub.pages.try_take(PAGE_BYTES);
            let limit = if share.is_some() { PAGE_BYTES } else { SMALL_PAGE_BYTES };
            let most = (limit / 2, self.page_segments.max(keys.len()));
            let segments = self.hub.storage.serve().segments(&self.checkpoint, &positions, most).await?;
            self.page_segments = (2 * segments.len()).clamp(8, 1024);
            let (mut download, mut cursors) = (Download::default(), Vec::new());
            for segments in segments.chunk_by(|a, b| a.bucket == b.bucket) {
                let (key, held) = (segments[0].bucket, &self.progress.buckets[&segments[0].bucket]);
                if download.bytes < limit {
                    cursors.push((
                        key,
                        download.add(self.format, &held.name, segments, held.cursor, held.state.last_op, limit)?,
                    ));
                }
            }
            if download.lines.is_empty() {
                return Err(sakia_storage::Error::DamagedSegment { bucket: keys[0], last_op: positions[0].1 }.into());
            }
            let share = if download.bytes <= 2 * limit {
                share
            } else if let Some(share) = large_row.take().or_else(|| self.hub.large_rows.try_take(download.bytes)) {
                Some(share)
            } else {
                // Nothing is held while it waits, so the page is read again.
                let bytes = download.bytes;
                drop((download, segments, share, read));
                large_row = Some(self.hub.large_rows.take(bytes).await);
                continue;
            };
            cursors.into_iter().for_each(|(key, cursor)| self.progress.sent(key, cursor));
            METRICS.operations_synced.inc_by(download.ops as u64);
            self.ops_sent += download.ops;
            self.lines.extend(budget::hold(download.lines, share));
            return Ok(());
        }
    }

    /// All that it watches.
    fn keys(&self) -> impl Iterator<Item = Watch> {
        let buckets = self.progress.buckets.keys().copied().map(Watch::Bucket);
        buckets.chain(self.lookups.keys().copied().map(Watch::Lookup)).chain([Watch::Device(self.device)])
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.hub.office.lock().close(self.id, self.keys());
    }
}
