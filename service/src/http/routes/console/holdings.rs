//! "View as user". It connects to the hub as that user's device would, so it cannot disagree with what devices get.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{self, Request};
use axum::response::Response;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::unavailable;
use crate::auth::{Token, user_of};
use crate::base::refusal::{Refusal, excerpt};
use crate::http::{State, body, data};
use crate::sync::request::{SyncRequest, parse_object};
use crate::sync::{Connection, Format};

const ROWS_SHOWN: usize = 200;
const VALUE_BYTES_SHOWN: usize = 2048;
const DEADLINE: Duration = Duration::from_secs(30);

/// A user's device, as typed into the form. All but `user` is JSON, and any may be blank.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Device {
    user: String,
    claims: String,
    parameters: String,
    subscriptions: String,
}

#[derive(Deserialize)]
struct Asked {
    device: Device,
    /// By default the first that has ops.
    bucket: Option<String>,
    /// Part of a row's id.
    #[serde(default)]
    search: String,
}

/// The lines of the protocol, as far as they are read here.
#[derive(Deserialize)]
struct Line {
    checkpoint: Option<Checkpoint>,
    data: Option<Data>,
    checkpoint_complete: Option<Value>,
}

#[derive(Deserialize)]
pub struct Checkpoint {
    last_op_id: String,
    pub buckets: Vec<Bucket>,
    streams: Vec<Value>,
}

#[derive(Deserialize)]
pub struct Bucket {
    pub bucket: String,
    count: i64,
    priority: i32,
    subscriptions: Vec<Reason>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reason {
    Default(usize),
    Sub(usize),
}

#[derive(Deserialize)]
struct Data {
    bucket: String,
    data: Vec<Op>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Op {
    op: String,
    object_type: String,
    object_id: String,
    subkey: String,
    data: Option<String>,
}

pub async fn show(extract::State(state): extract::State<State>, request: Request) -> Result<Response, Refusal> {
    let asked: Asked = parse_object(&body::bytes(request).await?)?;
    let (token, mut request) = asked.device.parse()?;
    let checkpoint = checkpoint(&state, &token, request.clone()).await?;

    let stream_name = |reason: &Reason| match *reason {
        Reason::Default(index) => checkpoint.streams.get(index).and_then(|stream| stream["name"].as_str()),
        Reason::Sub(index) => request.subscriptions.get(index).map(|subscription| subscription.stream.as_str()),
    };
    let buckets = checkpoint.buckets.iter().map(|bucket| {
        let streams: Vec<_> = bucket.subscriptions.iter().filter_map(stream_name).collect();
        json!({ "name": bucket.bucket, "streams": streams, "priority": bucket.priority, "ops": bucket.count })
    });
    let (buckets, warnings): (Value, _) = (buckets.collect(), warnings(&checkpoint, &request));

    let named = checkpoint.buckets.iter().find(|bucket| Some(&bucket.bucket) == asked.bucket.as_ref());
    let chosen = named.or(checkpoint.buckets.iter().find(|bucket| bucket.count > 0)).or(checkpoint.buckets.first());
    let chosen = chosen.map(|bucket| bucket.bucket.as_str());
    let (mut rows, mut has_more) = (Vec::new(), false);
    if let Some(chosen) = chosen {
        // Claiming to hold the other buckets already spares reading them.
        let position = checkpoint.last_op_id.parse().map_err(Refusal::internal)?;
        let others = checkpoint.buckets.iter().filter(|bucket| bucket.bucket != chosen);
        request.positions = others.map(|bucket| (bucket.bucket.clone(), position)).collect();
        (rows, has_more) = read_rows(&state, &token, request, chosen, &asked.search).await?;
    }
    Ok(data(json!({ "buckets": buckets, "warnings": warnings, "bucket": chosen, "rows": rows, "has_more": has_more })))
}

impl Device {
    pub fn parse(&self) -> Result<(Token, SyncRequest), Refusal> {
        fn field<T: DeserializeOwned + Default>(name: &str, json: &str) -> Result<T, Refusal> {
            let parsed = if json.trim().is_empty() { Ok(T::default()) } else { serde_json::from_str(json) };
            parsed.map_err(|error| Refusal::invalid(format!("{name}: {error}")))
        }
        let mut claims: Map<String, Value> = field("the claims must be a JSON object", &self.claims)?;
        let user = user_of(claims.entry("sub").or_insert(self.user.as_str().into()));
        let parameters: Map<String, Value> = field("the parameters must be a JSON object", &self.parameters)?;
        let mut subscriptions: Vec<Map<String, Value>> =
            field("the subscriptions must be a list of objects", &self.subscriptions)?;
        for subscription in &mut subscriptions {
            subscription.entry("parameters").or_insert(Value::Null);
            subscription.entry("override_priority").or_insert(Value::Null);
        }
        let body = json!({ "parameters": parameters, "streams": { "subscriptions": subscriptions } });
        Ok((
            Token { claims, user, issued_at: 0, expires_at: i64::MAX },
            SyncRequest::from_json(body.to_string().as_bytes())?,
        ))
    }
}

/// What a device only logs, or is never told.
fn warnings(checkpoint: &Checkpoint, request: &SyncRequest) -> Vec<String> {
    let errors = checkpoint.streams.iter().flat_map(|stream| {
        let errors = stream["errors"].as_array().into_iter().flatten();
        errors.map(|error| format!("Stream {}: {}", stream["name"], error["message"].as_str().unwrap_or_default()))
    });
    let names = request.subscriptions.iter().map(|subscription| &subscription.stream);
    let unknown = names.filter(|name| !checkpoint.streams.iter().any(|stream| stream["name"] == **name));
    errors.chain(unknown.map(|name| format!("The active rules have no stream {name:?}"))).collect()
}

pub async fn checkpoint(state: &State, token: &Token, request: SyncRequest) -> Result<Checkpoint, Refusal> {
    read_until(state, token, request, |line| line.checkpoint).await
}

/// The bucket's first rows whose id contains `search`, and whether others were passed over.
async fn read_rows(
    state: &State,
    token: &Token,
    request: SyncRequest,
    bucket: &str,
    search: &str,
) -> Result<(Vec<Row>, bool), Refusal> {
    let (mut rows, mut has_more) = (BTreeMap::new(), false);
    read_until(state, token, request, |line| {
        for op in line.data.filter(|data| data.bucket == bucket).into_iter().flat_map(|data| data.data) {
            let key = (op.object_type, op.object_id, op.subkey);
            match (op.op.as_str(), op.data) {
                ("CLEAR", _) => rows.clear(),
                ("REMOVE", _) => drop(rows.remove(&key)),
                ("PUT", _) if !key.1.contains(search) => {}
                ("PUT", Some(data)) if rows.len() < ROWS_SHOWN || rows.contains_key(&key) => {
                    let row = Row::new(&key.0, &key.1, &data);
                    rows.insert(key, row);
                }
                ("PUT", _) => has_more = true,
                _ => {}
            }
        }
        line.checkpoint_complete
    })
    .await?;
    Ok((rows.into_values().collect(), has_more))
}

async fn read_until<T>(
    state: &State,
    token: &Token,
    request: SyncRequest,
    mut visit: impl FnMut(Line) -> Option<T>,
) -> Result<T, Refusal> {
    let read = async {
        let mut connection = Connection::open(state.hub()?.clone(), token, request, Format::Json).await?;
        while let Some(burst) = connection.next().await {
            for line in burst? {
                if let Some(found) = visit(serde_json::from_slice(&line).map_err(Refusal::internal)?) {
                    return Ok(found);
                }
            }
        }
        Err(unavailable("New rules became active meanwhile: try again"))
    };
    timeout(DEADLINE, read).await.map_err(|_| unavailable("Reading the bucket took too long"))?
}

#[derive(Serialize)]
pub struct Row {
    table: String,
    id: String,
    /// Values stay JSON text, since a browser would round large integers.
    columns: Vec<(String, String)>,
}

impl Row {
    pub fn new(table: &str, id: &str, data: &str) -> Self {
        struct Columns;
        impl<'de> Visitor<'de> for Columns {
            type Value = Vec<(String, String)>;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a row")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<Self::Value, A::Error> {
                let mut columns = Vec::new();
                while let Some((name, value)) = row.next_entry::<_, &RawValue>()? {
                    let is_short = value.get().len() <= VALUE_BYTES_SHOWN;
                    let shortened = || json!(excerpt(value.get().trim_start_matches('"'))).to_string();
                    columns.push((name, if is_short { value.get().to_owned() } else { shortened() }));
                }
                Ok(columns)
            }
        }
        let columns = serde_json::Deserializer::from_str(data).deserialize_map(Columns).unwrap_or_default();
        Self { table: table.into(), id: id.into(), columns }
    }
}
