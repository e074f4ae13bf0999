//! A sync client that times checkpoints. Data lines are searched, not parsed, so that it costs less than the server.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memchr::memmem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::transport::{Endpoint, Transport};

/// Bounds a hang. It is long enough for a slow server to take a large snapshot.
const PATIENCE: Duration = Duration::from_secs(900);
const RETRY_DELAY: Duration = Duration::from_millis(20);

/// Connects again, from its last checkpoint, whenever a connection fails or ends. Dropping it disconnects.
pub struct Client {
    pub user: String,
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
    puts: usize,
    data_bytes: usize,
    last_error: String,
}

impl Client {
    pub fn connect(endpoint: &Arc<Endpoint>, transport: Transport, user: &str, positions: Vec<Value>) -> Self {
        let (sender, state) = watch::channel(State::default());
        let connection = tokio::spawn(stay_connected(endpoint.clone(), transport, user.into(), positions, sender));
        Self { user: user.into(), state, _connection: AbortOnDropHandle::new(connection) }
    }

    /// When the first checkpoint completed.
    pub async fn synced(&self) -> Result<Instant> {
        self.wait("a checkpoint", |state| state.synced_at).await
    }

    /// When a completed checkpoint first held the task with this mark.
    pub async fn sees(&self, mark: impl Display) -> Result<Instant> {
        let mark = mark.to_string();
        self.wait(&format!("mark {mark}"), |state| state.seen_at.get(&mark).copied()).await
    }

    /// When a completed checkpoint first carried this write checkpoint.
    pub async fn sees_write_checkpoint(&self, number: &str) -> Result<Instant> {
        self.sees(write_mark(number)).await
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

async fn stay_connected(
    endpoint: Arc<Endpoint>,
    transport: Transport,
    user: String,
    mut positions: Vec<Value>,
    state: watch::Sender<State>,
) {
    loop {
        let request = json!({ "raw_data": true, "client_id": "device", "buckets": positions });
        let read = |line: &[u8]| {
            let mut completed = Ok(false);
            state.send_if_modified(|state| {
                completed = state.read(line, transport != Transport::Json);
                matches!(completed, Ok(true))
            });
            completed.map(drop)
        };
        if let Err(error) = endpoint.stream(transport, &user, &request, read).await {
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
    fn read(&mut self, line: &[u8], is_bson: bool) -> Result<bool> {
        const MARK: &[u8] = b"~mark:";
        let (is_data, put) = match is_bson {
            true => (line.get(4..10) == Some(b"\x03data\0"), b"PUT\0"),
            false => (line.starts_with(br#"{"data""#), b"PUT\""),
        };
        if is_data {
            self.data_bytes += line.len();
            self.puts += memmem::find_iter(line, put).count();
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
