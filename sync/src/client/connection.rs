//! One client's sync stream: the reads that its [`Access`] and [`Progress`] need. It holds no Postgres connection
//! between them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sakia_common::deployed::Deployed;
use sakia_rules::{Access, Regrant, ResolveError, Resolved, Subscribed};
use sakia_storage::{BucketKey, Checkpoint, DeviceIdentity, LookupKey, OpId};

use super::{
    pages::{Fetched, Pages, SMALL_PAGE_BYTES},
    progress::{ClientBucket, NextStep, Progress, Stage},
    release::{Past, needs_release},
};
use crate::hub::{Account, Current, Hub, Length, Mail, News, Size, SlowDownload, Watch, Watcher};
use crate::protocol::compress::WireLine;
use crate::protocol::download::Wire;
use crate::protocol::request::SyncRequest;
use crate::refusal::{Kind, Refusal};
use crate::token::Token;

/// A download is interrupted only after this many ops, so that it always gains ground.
const INTERRUPT_FROM_OPS: usize = 1000;
/// A download of no more ops passes longer ones on its way to storage.
const SHORT_OPS_MAX: usize = 1000;
/// An entry of the hub's B-tree of watches, or of a set of keys, with the room that stays free beside it.
const WATCH_BYTES: usize = 56;

pub struct Connection {
    hub: Arc<Hub>,
    watcher: Watcher,
    deployed: Arc<Deployed>,
    checkpoint: Checkpoint,
    device: DeviceIdentity,
    access: Access<LookupKey>,
    progress: Progress,
    pages: Pages,
    /// Buckets, or the device's write checkpoint, that must be read.
    unread: HashSet<Watch>,
    /// Until the first checkpoint is announced.
    greeting: Option<Box<Greeting>>,
    /// Read from storage since the last checkpoint was taken.
    ops_read: usize,
    /// Read from storage since the last complete checkpoint.
    ops_read_in_all: usize,
    /// From the checkpoint's first page to its last.
    download: Option<Arc<SlowDownload>>,
    lines: Vec<WireLine>,
    /// Of the lines that were made for this client alone, and that it may not have taken yet.
    line_bytes: usize,
    /// It comes last, so that it outlives what it counts.
    account: Account,
}

/// What only the first checkpoint needs.
struct Greeting {
    positions: HashMap<String, OpId>,
    streams: Vec<Subscribed>,
    /// Of the token and the request, which are held until then.
    bytes: usize,
}

enum Halt {
    /// The client should connect again, and go on from its positions.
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

impl Connection {
    /// Whoever owns the connection must drop it, or this future, at the account's eviction.
    pub async fn open(
        hub: Arc<Hub>,
        mut account: Account,
        token: &Token,
        request: SyncRequest,
        wire: Wire,
    ) -> Result<Self, Refusal> {
        hub.memory().admit(&token.user)?;
        account.hold(token.bytes() + request.bytes())?;
        // Another process may have served this client a newer checkpoint than this one has seen. Its positions need not
        // show that, yet they may have passed PUTs that were hidden there, and that an older checkpoint needs.
        let poll = (!request.positions.is_empty()).then(|| hub.polls().ask());
        hub.unless_out(async {
            let _turn = hub.admit().await?;
            // Boxed, so that those who wait for their turn stay small.
            Box::pin(async {
                if let Some(poll) = poll {
                    hub.polls().until(poll).await;
                }
                let current = hub.current().await?;
                let opening = async {
                    let mut connection = Self::new(hub.clone(), account, current, token, request, wire)?;
                    connection.count_memory().map_err(Halt::Failed)?;
                    connection.advance().await.map(|()| connection)
                };
                match opening.await {
                    Ok(connection) => Ok(connection),
                    Err(Halt::Failed(refusal)) => Err(refusal),
                    Err(_) => Err(Refusal::new(Kind::NoCheckpoint, "The sync rules have just changed; connect again")),
                }
            })
            .await
        })
        .await
    }

    fn new(
        hub: Arc<Hub>,
        account: Account,
        current: Current,
        token: &Token,
        request: SyncRequest,
        wire: Wire,
    ) -> Result<Self, Halt> {
        let bytes = token.bytes() + request.bytes();
        let SyncRequest { positions, client_id, parameters, include_defaults, subscriptions, .. } = request;
        let request =
            sakia_rules::Request { claims: token.claims.clone(), parameters, include_defaults, subscriptions };
        let (access, streams) = Access::new(&current.deployed.rules, &request, hub.limits().of_request())?;
        let device = DeviceIdentity::new(&token.user, client_id.as_deref());
        let watcher = Watcher::new(hub.clone(), Some(account.sibling()));
        watcher.watch([Watch::Device(device.key())], &current.checkpoint);
        Ok(Self {
            hub,
            watcher,
            deployed: current.deployed,
            checkpoint: current.checkpoint,
            device,
            access,
            progress: Progress::new(wire.format),
            pages: Pages::new(wire),
            unread: HashSet::from_iter([Watch::Device(device.key())]),
            greeting: Some(Box::new(Greeting { positions: positions.into_iter().collect(), streams, bytes })),
            ops_read: 0,
            ops_read_in_all: 0,
            download: None,
            lines: Vec::new(),
            line_bytes: 0,
            account,
        })
    }

    /// Waits until there are lines to send. Each holds its share of the process's byte budget until it is dropped.
    /// `None` ends the stream cleanly. Not cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Vec<WireLine>, Refusal>> {
        // Only the first checkpoint's line is made before it is asked for.
        self.line_bytes = self.lines.iter().map(WireLine::size).sum();
        loop {
            if let Err(refusal) = self.count_memory() {
                return Some(Err(refusal));
            }
            // The rare paths are boxed, so that an idle connection stays small.
            let mut outcome = match self.progress.step() {
                NextStep::Send(line) => {
                    self.lines.push(line.into());
                    continue;
                }
                NextStep::Download(_)
                    if self.lines.iter().map(WireLine::size).sum::<usize>() >= SMALL_PAGE_BYTES / 2 =>
                {
                    break;
                }
                NextStep::Download(_) if self.should_skip_ahead() => Box::pin(self.advance()).await,
                NextStep::Download(keys) => match self.pages.at_hand(&self.hub, &self.progress, &keys) {
                    Some(fetched) => {
                        self.send(fetched);
                        continue;
                    }
                    None => Box::pin(self.send_page(&keys)).await,
                },
                NextStep::Wait if !self.lines.is_empty() => break,
                NextStep::Wait => {
                    self.watcher.until_mail().await;
                    Box::pin(self.advance()).await
                }
            };
            if let Err(Halt::Moved) = outcome {
                // No completion line is sent for the checkpoint that is left: rows may be missing from it now.
                outcome = Box::pin(self.catch_up()).await;
            }
            match outcome {
                Ok(()) => {}
                Err(Halt::Failed(refusal)) => return Some(Err(refusal)),
                Err(_) => return None,
            }
        }
        if self.is_complete() {
            self.download = None;
            self.ops_read_in_all = 0;
        }
        Some(Ok(std::mem::take(&mut self.lines)))
    }

    fn count_memory(&mut self) -> Result<(), Refusal> {
        let Size { own, shared } = self.progress.size();
        let watches = self.progress.bucket_count() + self.access.lookup_count() + self.unread.len();
        let greeting = self.greeting.as_ref().map_or(0, |greeting| greeting.bytes);
        let own = own + self.access.bytes() + watches * WATCH_BYTES + greeting + self.line_bytes;
        self.account.resize(Size { own, shared })
    }

    /// Whether the lines so far end with a whole checkpoint.
    pub fn is_complete(&self) -> bool {
        matches!(self.progress.stage(), Stage::Complete(_))
    }

    /// A long download gives way to a change of access, or to a change in a more urgent bucket. Once the client has
    /// been sent more ops than it has rows, they change faster than its link carries them. It would never finish if it
    /// kept giving way, so from then on it stays with its checkpoint.
    fn should_skip_ahead(&self) -> bool {
        let changes_access = |watch: &Watch| matches!(watch, Watch::Lookup(key) if self.access.depends_on(key));
        self.ops_read >= INTERRUPT_FROM_OPS
            && self.watcher.peek(|mail| {
                mail.everything
                    || mail.stale.iter().any(changes_access)
                    || mail.lookups.keys().any(|(key, _)| self.access.depends_on(key))
                    || mail.buckets.keys().any(|key| self.progress.is_urgent(key))
            })
            && self.ops_read_in_all as i64 <= self.progress.rows()
    }

    async fn catch_up(&mut self) -> Result<(), Halt> {
        self.hub.refresh().await.map_err(Halt::Failed)?;
        self.advance().await
    }

    /// Moves to the hub's checkpoint, and announces it.
    async fn advance(&mut self) -> Result<(), Halt> {
        loop {
            let (current, mail) = self.watcher.take().ok_or(Halt::End)?;
            if !Arc::ptr_eq(&current.deployed, &self.deployed) {
                return Err(Halt::End);
            }
            self.checkpoint = current.checkpoint;
            self.absorb(mail)?;
            if self.access.is_resolved() && self.unread.is_empty() {
                break;
            }
            // Boxed, since most changes come whole in the mail, and would pay for the room that a read needs.
            match Box::pin(self.read()).await {
                Err(Halt::Moved) => Box::pin(self.hub.refresh()).await.map_err(Halt::Failed)?,
                outcome => break outcome?,
            }
        }
        let streams = self.greeting.take().map(|greeting| greeting.streams).unwrap_or_default();
        if let Some(line) = self.progress.announce(self.checkpoint.op, &streams) {
            self.line_bytes += line.len();
            self.lines.push(line.into());
        }
        self.ops_read = 0;
        self.download = None;
        Ok(())
    }

    fn absorb(&mut self, mut mail: Mail) -> Result<(), Halt> {
        if mail.everything {
            mail.stale.extend(self.watches());
        }
        let mut stale_lookups = Vec::new();
        for watch in mail.stale {
            match watch {
                Watch::Lookup(key) => stale_lookups.push(key),
                Watch::Bucket(_) | Watch::Device(_) => _ = self.unread.insert(watch),
            }
        }
        let changes = mail.lookups.iter().map(|((key, value), entries)| (*key, &**value, *entries));
        self.access.hear(stale_lookups.into_iter(), changes)?;
        for (key, news) in mail.buckets {
            self.progress.update(key, news);
        }
        if let Some(number) = mail.write_checkpoint {
            self.progress.reach(number);
        }
        Ok(())
    }

    /// Reads whatever is not known as of the checkpoint. It can be repeated at a later one if that one has moved.
    async fn read(&mut self) -> Result<(), Halt> {
        while !self.access.is_resolved() {
            self.resolve().await?;
            self.count_memory().map_err(Halt::Failed)?;
        }
        if self.unread.is_empty() {
            return Ok(());
        }
        self.read_states().await?;
        if self.unread.contains(&Watch::Device(self.device.key())) {
            self.read_write_checkpoint().await?;
        }
        self.unread = HashSet::default();
        Ok(())
    }

    async fn resolve(&mut self) -> Result<(), Halt> {
        let key_of = |view, parameters: &str| self.deployed.key(view, parameters).as_lookup();
        match self.access.resolve(key_of)? {
            Resolved::Missing { keys, new } => {
                self.watcher.watch(new.into_iter().map(Watch::Lookup), &self.checkpoint);
                let store = self.hub.storage().serve();
                let found = store.lookups(&self.checkpoint, &keys, self.access.read_limit()).await?;
                self.access.fill(&keys, &found)?;
            }
            Resolved::Granted(regrant) => self.regrant(regrant),
        }
        Ok(())
    }

    fn regrant(&mut self, Regrant { granted, revoked, unused }: Regrant<LookupKey>) {
        self.watcher.unwatch(unused.into_iter().map(Watch::Lookup));
        let key_of = |view, parameters: &str| self.deployed.key(view, parameters).as_bucket();
        let left: Vec<_> = revoked.iter().map(|(view, parameters)| key_of(*view, parameters)).collect();
        left.iter().for_each(|key| self.progress.revoke(*key));
        self.watcher.unwatch(left.into_iter().map(Watch::Bucket));

        let granted = granted.iter().map(|bucket| {
            let name = self.deployed.bucket_name(bucket.view, &bucket.parameters);
            let claimed = self.greeting.as_ref().and_then(|greeting| greeting.positions.get(&name).copied());
            let reasons = bucket.reasons.iter().map(Into::into).collect();
            let key = key_of(bucket.view, &bucket.parameters);
            let description = self.hub.descriptions().share(key, name, bucket.priority, reasons);
            (key, ClientBucket::new(description, claimed.unwrap_or(OpId::ZERO), self.checkpoint.op))
        });
        let added = self.progress.grant(granted).into_iter().map(Watch::Bucket);
        self.watcher.watch(added.clone(), &self.checkpoint);
        self.unread.extend(added);
    }

    async fn read_states(&mut self) -> Result<(), Halt> {
        let buckets = self.unread.iter().filter_map(|watch| match watch {
            Watch::Bucket(key) if self.progress.holds(key) => Some(*key),
            _ => None,
        });
        let keys: Vec<BucketKey> = buckets.collect();
        if keys.is_empty() {
            return Ok(());
        }
        let states = self.hub.storage().serve().bucket_states(&self.checkpoint, &keys).await?;
        let states: HashMap<_, _> = states.into_iter().collect();
        for key in keys {
            self.progress.update(key, News { state: states.get(&key).copied().unwrap_or_default(), tails: Vec::new() });
        }
        Ok(())
    }

    async fn read_write_checkpoint(&mut self) -> Result<(), Halt> {
        let storage = self.hub.storage();
        let reached = match &self.greeting {
            None => storage.serve().write_checkpoint(&self.checkpoint, self.device.key()).await?,
            Some(greeting) => {
                let buckets = greeting.positions.iter().map(|(name, position)| (name.as_str(), *position));
                let past =
                    Past::of(buckets, |name| self.deployed.views.iter().any(|view| name.starts_with(&view.name)));
                let history = storage.serve().device_history(&self.checkpoint, &self.device, past.positions()).await?;
                if needs_release(&history, &past) {
                    // Clients are served even while Postgres refuses writes.
                    if let Err(error) = storage.requests().allocate_write_checkpoint(&self.device).await {
                        self.hub.failed_releases().note(&error);
                    }
                    // The stored number may be below the device's, and would hold it up until the new one is reached.
                    None
                } else {
                    history.reached
                }
            }
        };
        if let Some(number) = reached {
            self.progress.reach(number);
        }
        Ok(())
    }

    async fn send_page(&mut self, keys: &[BucketKey]) -> Result<(), Halt> {
        self.download.get_or_insert_with(|| self.hub.downloads().begin(self.checkpoint.op)).note_progress();
        let ops = self.ops_read_in_all + keys.iter().map(|key| self.progress.held(key).first_ops()).sum::<usize>();
        let length = if ops <= SHORT_OPS_MAX { Length::Short } else { Length::Long };
        let fetched = self.pages.read(&self.hub, &self.checkpoint, &self.progress, keys, length).await?;
        self.ops_read += fetched.ops;
        self.ops_read_in_all += fetched.ops;
        // The hub's budgets cover the rest of a larger page.
        self.line_bytes += fetched.bytes().min(2 * SMALL_PAGE_BYTES);
        self.send(fetched);
        Ok(())
    }

    fn send(&mut self, fetched: Fetched) {
        for (key, cursor) in fetched.cursors {
            self.progress.sent(key, cursor);
        }
        self.hub.metrics().operations_synced.inc_by(fetched.ops as u64);
        self.lines.extend(fetched.lines);
    }

    fn watches(&self) -> impl Iterator<Item = Watch> {
        let buckets = self.progress.keys().map(Watch::Bucket);
        let lookups = self.access.lookups().map(Watch::Lookup);
        buckets.chain(lookups).chain([Watch::Device(self.device.key())])
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.watcher.unwatch(self.watches());
    }
}
