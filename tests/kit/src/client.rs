use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::fixtures::merge;
use crate::health::Health;
use crate::{Checkpoint, Endpoint, Replica, Transport, noise, same_rows, token_with};

const RETRY_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(400);

#[derive(Clone, Default)]
pub struct ClientOptions {
    /// Another process than the app's own, or a proxy.
    pub url: Option<String>,
    /// Laid over the request.
    pub body: Value,
    /// Laid over the token's claims.
    pub claims: Value,
    pub transport: Transport,
    /// See [`Replica::heals`].
    pub heals: bool,
    /// Reads only this many lines until [`Client::resume`].
    pub pause_after: Option<usize>,
}

/// What became of a client's connections.
#[derive(Clone, Default)]
pub struct Connections {
    /// Responses with status 200, or WebSockets.
    pub opened: usize,
    /// Responses that the service ended in good order.
    pub ended: usize,
    /// Why the latest attempt failed: the status and body of a refusal, or a network error.
    pub last_error: Option<String>,
}

/// A sync client that shares no code with the SDKs. It reconnects and resumes as they do, and verifies every line.
pub struct Client {
    pub user: String,
    pub id: String,
    pub url: String,
    shared: Arc<Shared>,
    task: Option<AbortOnDropHandle<()>>,
}

struct Shared {
    options: ClientOptions,
    replica: Mutex<Replica>,
    connections: Mutex<Connections>,
    /// The number of lines at which reading stops.
    limit: watch::Sender<usize>,
    health: Arc<Health>,
}

impl Client {
    pub(crate) fn new(user: &str, url: &str, options: ClientOptions, health: Arc<Health>) -> Self {
        let mut replica = Replica::default();
        replica.heals = options.heals;
        let url = options.url.clone().unwrap_or_else(|| url.into());
        let limit = watch::Sender::new(options.pause_after.unwrap_or(usize::MAX));
        let shared = Shared { options, replica: Mutex::new(replica), connections: Mutex::default(), limit, health };
        Self { user: user.into(), id: noise(16), url, shared: Arc::new(shared), task: None }
    }

    /// Connects to `self.url`, and again whenever the connection ends.
    pub fn connect(&mut self) {
        let (shared, url, user, id) = (self.shared.clone(), self.url.clone(), self.user.clone(), self.id.clone());
        self.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut delay = RETRY_DELAY;
            while shared.health.violation.lock().is_none() {
                let lines = shared.replica.lock().lines.len();
                let error = shared.follow(&url, &user, &id).await.err();
                shared.connections.lock().last_error = error.map(|error| format!("{error:#}"));
                let has_received = shared.replica.lock().lines.len() > lines;
                delay = if has_received { RETRY_DELAY } else { delay.mul_f32(1.2).min(RETRY_DELAY_MAX) };
                tokio::time::sleep(delay).await;
            }
        })));
    }

    /// Goes offline and keeps what it has.
    pub async fn disconnect(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
            let _ = task.await;
        }
    }

    /// Whether it is connected or trying to be.
    pub fn is_online(&self) -> bool {
        self.task.is_some()
    }

    /// Stops reading from the socket, after `lines` more.
    pub fn pause_after(&self, lines: usize) {
        self.shared.limit.send_replace(self.replica().lines.len() + lines);
    }

    pub fn resume(&self) {
        self.shared.limit.send_replace(usize::MAX);
    }

    /// All that it has received. Do not hold this across an `await`.
    pub fn replica(&self) -> MutexGuard<'_, Replica> {
        self.shared.replica.lock()
    }

    pub fn connections(&self) -> Connections {
        self.shared.connections.lock().clone()
    }

    pub fn checkpoints(&self) -> Vec<Checkpoint> {
        self.replica().checkpoints.clone()
    }

    pub fn op_count(&self) -> usize {
        self.replica().ops().count()
    }

    fn latest(&self) -> Result<Checkpoint> {
        self.replica().checkpoints.last().cloned().context("no checkpoint has completed")
    }

    /// The rows at the latest complete checkpoint.
    pub fn rows(&self, table: &str) -> Vec<Value> {
        self.latest().unwrap().rows(table)
    }

    async fn until<T>(&self, what: &str, condition: impl Fn() -> Result<T>) -> T {
        let explain = || format!("last connection error: {:?}", self.connections().last_error);
        self.shared.health.until(&format!("{} {what}", self.user), async || condition().with_context(explain)).await
    }

    /// Waits for a complete checkpoint, and returns the latest.
    pub async fn synced(&self) -> Checkpoint {
        self.until("has synced", || self.latest()).await
    }

    /// Waits until `table` holds exactly these rows.
    pub async fn shows(&self, table: &str, expected: impl AsRef<[Value]>) {
        // Comparing is costly with many rows, so each checkpoint is judged once.
        let verdict = Mutex::new((usize::MAX, String::new()));
        self.until(&format!("shows the expected {table}"), || {
            let (latest, mut verdict) = (self.latest()?, verdict.lock());
            if verdict.0 != latest.line {
                match same_rows(&latest.rows(table), expected.as_ref()) {
                    Ok(()) => return Ok(()),
                    Err(error) => *verdict = (latest.line, error.to_string()),
                }
            }
            anyhow::bail!("{}", verdict.1)
        })
        .await;
    }

    pub fn token(&self) -> String {
        token_with(&self.user, &self.shared.options.claims)
    }

    pub async fn try_write_checkpoint(&self) -> Result<i64> {
        Endpoint::at(&self.url).write_checkpoint(&self.token(), &self.id).await
    }

    pub async fn write_checkpoint(&self) -> i64 {
        self.try_write_checkpoint().await.unwrap()
    }

    /// Waits for, and returns, the first checkpoint that acknowledges write checkpoint `number`.
    pub async fn acknowledged(&self, number: i64) -> Checkpoint {
        let find = || self.replica().checkpoints.iter().find(|done| done.write_checkpoint >= Some(number)).cloned();
        self.until(&format!("sees write checkpoint {number}"), || find().context("not acknowledged")).await
    }

    /// Waits for a checkpoint that holds every write made so far. It lets a test show that something did not arrive.
    pub async fn caught_up(&self) -> Checkpoint {
        let number =
            self.shared.health.until("a write checkpoint is given", async || self.try_write_checkpoint().await);
        self.acknowledged(number.await).await
    }
}

impl Shared {
    /// Reads one response to its end.
    async fn follow(&self, url: &str, user: &str, id: &str) -> Result<()> {
        let mut body = json!({ "buckets": self.replica.lock().resume(), "client_id": id, "raw_data": true });
        merge(&mut body, &self.options.body);
        let transport = self.options.transport;
        let mut lines = Endpoint::at(url).sync(transport, &token_with(user, &self.options.claims), &body).await?;
        self.connections.lock().opened += 1;

        let mut limit = self.limit.subscribe();
        while let Some(line) = lines.next().await? {
            let count = self.replica.lock().lines.len();
            limit.wait_for(|limit| count < *limit).await?;
            match transport.decode(line).and_then(|line| self.replica.lock().apply(line)) {
                Ok(goes_on) => ensure!(goes_on, "a checksum mismatch"),
                Err(error) => {
                    self.health.violation.lock().get_or_insert(format!("the client of {user} objects {error:#}"));
                    return Err(error);
                }
            }
        }
        self.connections.lock().ended += 1;
        Ok(())
    }
}
