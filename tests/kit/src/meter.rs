//! A sync client that times checkpoints. Data lines are searched, not parsed, so that it costs less than the server.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::{Endpoint, Transport};
use crate::token::token;

/// Bounds a hang. It is long enough for a slow server to take a large snapshot.
const PATIENCE: Duration = Duration::from_secs(900);
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Connects again, from its last checkpoint, whenever a connection fails or ends. Dropping it disconnects.
pub struct Meter {
    pub user: String,
    endpoint: Endpoint,
    state: watch::Receiver<State>,
    _connection: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// When the first checkpoint completed.
    synced_at: Option<Instant>,
    /// When a completed checkpoint first held each mark.
    seen_at: HashMap<String, Instant>,
    /// Marks that wait for their checkpoint to complete.
    unconfirmed: Vec<String>,
    buckets: HashSet<String>,
    announced_op_id: String,
    completed_op_id: String,
    ops: usize,
    puts: usize,
    data_bytes: usize,
    last_error: String,
}

impl Meter {
    pub fn connect(endpoint: &Endpoint, transport: Transport, user: &str, positions: Vec<Value>) -> Self {
        let (sender, state) = watch::channel(State::default());
        let connection = tokio::spawn(stay_connected(endpoint.clone(), transport, user.into(), positions, sender));
        Self { user: user.into(), endpoint: endpoint.clone(), state, _connection: AbortOnDropHandle::new(connection) }
    }

    /// When the first checkpoint completed.
    pub async fn synced(&self) -> Result<Instant> {
        self.wait("a checkpoint", |state| state.synced_at).await
    }

    /// When a completed checkpoint first held a row with the text `~mark:MARK;`.
    pub async fn sees(&self, mark: impl Display) -> Result<Instant> {
        let mark = mark.to_string();
        self.wait(&format!("mark {mark}"), |state| state.seen_at.get(&mark).copied()).await
    }

    /// Asks for a write checkpoint, and returns when a completed checkpoint first carried it.
    pub async fn catches_up(&self) -> Result<Instant> {
        let number = self.endpoint.write_checkpoint(&token(&self.user), &client_id(&self.user)).await?;
        self.sees(write_mark(&number.to_string())).await
    }

    /// How many ops of any kind have arrived.
    pub fn ops(&self) -> usize {
        self.state.borrow().ops
    }

    pub fn puts(&self) -> usize {
        self.state.borrow().puts
    }

    /// The size of all data lines so far, uncompressed.
    pub fn data_bytes(&self) -> usize {
        self.state.borrow().data_bytes
    }

    /// The `buckets` of a request that resumes from this client's last checkpoint.
    pub fn positions(&self) -> Vec<Value> {
        self.state.borrow().positions()
    }

    async fn wait(&self, what: &str, moment: impl Fn(&State) -> Option<Instant>) -> Result<Instant> {
        let mut state = self.state.clone();
        match timeout(PATIENCE, state.wait_for(|state| moment(state).is_some())).await {
            Ok(found) => moment(&*found?).context("the moment was forgotten"),
            Err(_) => bail!("{} gave up waiting for {what}. {}", self.user, self.state.borrow().last_error),
        }
    }
}

/// Users who shared a device would be given write checkpoints unasked, in place of those that they wait for.
fn client_id(user: &str) -> String {
    format!("device-{}", user.replace(|char: char| !char.is_ascii_alphanumeric(), "-"))
}

async fn stay_connected(
    endpoint: Endpoint,
    transport: Transport,
    user: String,
    mut positions: Vec<Value>,
    state: watch::Sender<State>,
) {
    loop {
        let request = json!({ "raw_data": true, "client_id": client_id(&user), "buckets": positions });
        let follow = async {
            let mut lines = endpoint.sync(transport, &token(&user), &request).await?;
            while let Some(line) = lines.next().await? {
                let mut completed = Ok(false);
                state.send_if_modified(|state| {
                    completed = state.read(line, transport);
                    matches!(completed, Ok(true))
                });
                completed?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = follow.await {
            state.send_modify(|state| state.last_error = format!("Its last error: {error:#}"));
        }
        if state.borrow().synced_at.is_some() {
            positions = state.borrow().positions();
        }
        sleep(RETRY_DELAY).await;
    }
}

#[derive(Deserialize)]
struct Line {
    checkpoint: Option<Checkpoint>,
    checkpoint_diff: Option<Checkpoint>,
    checkpoint_complete: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Checkpoint {
    last_op_id: String,
    write_checkpoint: Option<String>,
    #[serde(alias = "updated_buckets")]
    buckets: Vec<Bucket>,
}

#[derive(Deserialize)]
struct Bucket {
    bucket: String,
}

impl State {
    /// Returns whether the line completes a checkpoint.
    fn read(&mut self, line: &[u8], transport: Transport) -> Result<bool> {
        const MARK: &[u8] = b"~mark:";
        let is_bson = transport.is_bson();
        let is_data = if is_bson { line.get(4..10) == Some(b"\x03data\0") } else { line.starts_with(br#"{"data""#) };
        if is_data {
            self.data_bytes += line.len();
            self.ops += memmem::find_iter(line, b"op_id").count();
            self.puts += memmem::find_iter(line, if is_bson { b"PUT\0" } else { b"PUT\"" }).count();
            for at in memmem::find_iter(line, MARK) {
                let mark = line[at + MARK.len()..].iter().take_while(|byte| **byte != b';');
                self.unconfirmed.push(mark.map(|byte| char::from(*byte)).collect());
            }
            return Ok(false);
        }

        let line: Line = if is_bson { bson::deserialize_from_slice(line)? } else { serde_json::from_slice(line)? };
        if let Some(checkpoint) = line.checkpoint.or(line.checkpoint_diff) {
            self.announced_op_id = checkpoint.last_op_id;
            self.buckets.extend(checkpoint.buckets.into_iter().map(|bucket| bucket.bucket));
            self.unconfirmed.extend(checkpoint.write_checkpoint.as_deref().map(write_mark));
        }
        if line.checkpoint_complete.is_some() {
            let now = Instant::now();
            self.synced_at.get_or_insert(now);
            self.completed_op_id.clone_from(&self.announced_op_id);
            for mark in self.unconfirmed.drain(..) {
                self.seen_at.entry(mark).or_insert(now);
            }
        }
        Ok(line.checkpoint_complete.is_some())
    }

    fn positions(&self) -> Vec<Value> {
        self.buckets.iter().map(|name| json!({ "name": name, "after": self.completed_op_id })).collect()
    }
}

fn write_mark(number: &str) -> String {
    format!("write checkpoint {number}")
}
