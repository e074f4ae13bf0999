//! What clients ask for, checked for shape and size before any work is done for them.

use bson::{RawBsonRef, RawDocument};
use sakia_rules::Subscription;
use sakia_storage::{OpId, WriteCheckpoint};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::refusal::{Kind, Refusal, excerpt};

/// Room for 10,000 buckets with names of 350 bytes.
pub const BODY_BYTES_MAX: usize = 4 << 20;
const POSITIONS_MAX: usize = 100_000;
const SUBSCRIPTIONS_MAX: usize = 10_000;
const CLIENT_ID_BYTES_MAX: usize = 1024;
/// For the connection's parameters and its subscriptions' together: they stay in memory as long as it lasts.
const PARAMETER_BYTES_MAX: usize = 512 << 10;
const APP_METADATA_BYTES_MAX: usize = 16 << 10;
const PARAMETER_DEPTH_MAX: usize = 32;

#[derive(Clone, Debug)]
pub struct SyncRequest {
    /// Each bucket that the client holds, with the last op id that it has.
    pub positions: Vec<(String, OpId)>,
    pub client_id: Option<String>,
    pub parameters: Map<String, Value>,
    pub include_defaults: bool,
    pub subscriptions: Vec<Subscription>,
    pub raw_data: bool,
    /// It only informs operators, so it is empty if it is too large or no object.
    pub app_metadata: Map<String, Value>,
}

#[derive(Deserialize)]
struct Body {
    #[serde(default)]
    buckets: Vec<Position>,
    #[serde(default, deserialize_with = "not_null")]
    client_id: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    parameters: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "not_null")]
    streams: Option<Streams>,
    #[serde(default)]
    raw_data: bool,
    app_metadata: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `name` and `after`")]
struct Position {
    name: String,
    #[serde(deserialize_with = "op_id")]
    after: OpId,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object with `subscriptions`")]
struct Streams {
    #[serde(default, deserialize_with = "not_null")]
    include_defaults: Option<bool>,
    subscriptions: Vec<Wanted>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `stream`, `parameters` and `override_priority`")]
struct Wanted {
    stream: String,
    #[serde(deserialize_with = "Option::deserialize")]
    parameters: Option<Box<RawValue>>,
    #[serde(deserialize_with = "priority")]
    override_priority: Option<i32>,
}

impl SyncRequest {
    pub fn from_json(json: &[u8]) -> Result<Self, Refusal> {
        let body: Body = parse_object(json)?;
        let streams = body.streams.unwrap_or_default();
        at_most("buckets", body.buckets.len(), POSITIONS_MAX)?;
        at_most("subscriptions", streams.subscriptions.len(), SUBSCRIPTIONS_MAX)?;
        body.client_id.as_deref().map_or(Ok(()), check_client_id)?;
        let all_parameters = streams.subscriptions.iter().map(|wanted| &wanted.parameters).chain([&body.parameters]);
        at_most("bytes of parameters", all_parameters.flatten().map(|raw| raw.get().len()).sum(), PARAMETER_BYTES_MAX)?;

        let subscriptions = streams.subscriptions.into_iter().map(|wanted| {
            let parameters = wanted.parameters.as_deref().map(parameters).transpose()?;
            Ok(Subscription { stream: wanted.stream, parameters, priority: wanted.override_priority })
        });
        Ok(Self {
            positions: body.buckets.into_iter().map(|position| (position.name, position.after)).collect(),
            client_id: body.client_id,
            parameters: body.parameters.as_deref().map(parameters).transpose()?.unwrap_or_default(),
            include_defaults: streams.include_defaults.unwrap_or(true),
            subscriptions: subscriptions.collect::<Result<_, Refusal>>()?,
            raw_data: body.raw_data,
            app_metadata: (body.app_metadata.filter(|raw| raw.get().len() <= APP_METADATA_BYTES_MAX))
                .and_then(|raw| parameters(&raw).ok())
                .unwrap_or_default(),
        })
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let positions = self.positions.iter().map(|(name, _)| 80 + name.len());
        let subscriptions = self.subscriptions.iter().map(|subscription| {
            size_of::<Subscription>()
                + subscription.stream.len()
                + subscription.parameters.iter().map(map_bytes).sum::<usize>()
        });
        positions.chain(subscriptions).sum::<usize>() + map_bytes(&self.parameters) + map_bytes(&self.app_metadata)
    }
}

/// Parsed JSON can be many times as large as its text.
pub(crate) fn map_bytes(map: &Map<String, Value>) -> usize {
    fn value_bytes(value: &Value) -> usize {
        2 * size_of::<Value>()
            + match value {
                Value::String(text) => text.len(),
                // An array makes room for four values at its first.
                Value::Array(values) => 2 * size_of::<Value>() + values.iter().map(value_bytes).sum::<usize>(),
                Value::Object(map) => map_bytes(map),
                _ => 0,
            }
    }
    // A map makes room for several entries at its first.
    let room = if map.is_empty() { 0 } else { 512 };
    room + map.iter().map(|(key, value)| 64 + key.len() + value_bytes(value)).sum::<usize>()
}

/// The body of `POST /sync/checkpoint-request`.
#[derive(Deserialize)]
pub struct CheckpointRequest {
    pub client_id: String,
    #[serde(rename = "checkpoint_request_id", deserialize_with = "request_id")]
    pub id: WriteCheckpoint,
}

impl CheckpointRequest {
    pub fn from_json(json: &[u8]) -> Result<Self, Refusal> {
        let request: Self = parse_object(json)?;
        check_client_id(&request.client_id)?;
        Ok(request)
    }
}

pub fn check_client_id(client_id: &str) -> Result<(), Refusal> {
    at_most("bytes in client_id", client_id.len(), CLIENT_ID_BYTES_MAX)
}

/// Reads a JSON object, and names the field that does not fit `T`.
pub fn parse_object<T: DeserializeOwned>(json: &[u8]) -> Result<T, Refusal> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let malformed = |cause: &dyn ToString| {
        Refusal::new(Kind::MalformedJson, "The body is not valid JSON").with_details(cause.to_string())
    };
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(malformed(&"expected an object"));
    }
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| match error.inner() {
        cause if cause.is_data() => Refusal::invalid(excerpt(&error.to_string())),
        cause => malformed(cause),
    })?;
    deserializer.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// Older SDKs send BSON over a WebSocket. It is checked as the JSON that newer ones send.
pub fn bson_to_json(bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut json = Vec::new();
    let document = RawDocument::from_bytes(bytes).ok();
    match document.and_then(|document| write_json(RawBsonRef::Document(document), 2 * PARAMETER_DEPTH_MAX, &mut json)) {
        Some(()) => Ok(json),
        None => Err(Refusal::invalid("the BSON is malformed, nested too deeply, or holds a type that JSON lacks")),
    }
}

/// It builds no tree, which for two bytes of BSON would take seventy.
fn write_json(value: RawBsonRef, depth_left: usize, json: &mut Vec<u8>) -> Option<()> {
    let depth_left = depth_left.checked_sub(1)?;
    let scalar: Value = match value {
        RawBsonRef::Document(document) => {
            json.push(b'{');
            let defined = document.iter().filter(|field| !matches!(field, Ok((_, RawBsonRef::Undefined))));
            for (index, field) in defined.enumerate() {
                let (name, value) = field.ok()?;
                json.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *json, name.as_str()).ok()?;
                json.push(b':');
                write_json(value, depth_left, json)?;
            }
            json.push(b'}');
            return Some(());
        }
        RawBsonRef::Array(array) => {
            json.push(b'[');
            for (index, item) in array.into_iter().enumerate() {
                json.extend((index > 0).then_some(b','));
                write_json(item.ok()?, depth_left, json)?;
            }
            json.push(b']');
            return Some(());
        }
        RawBsonRef::String(text) => text.into(),
        RawBsonRef::Boolean(flag) => flag.into(),
        RawBsonRef::Int32(number) => number.into(),
        RawBsonRef::Int64(number) => number.into(),
        // JavaScript writes whole numbers past 32 bits as doubles.
        RawBsonRef::Double(number) if number == number as i64 as f64 => (number as i64).into(),
        RawBsonRef::Double(number) => number.into(),
        RawBsonRef::Null | RawBsonRef::Undefined => Value::Null,
        _ => return None,
    };
    serde_json::to_writer(json, &scalar).ok()
}

fn at_most(what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count > limit { Err(Refusal::invalid(format!("too many {what}: {count} (limit of {limit})"))) } else { Ok(()) }
}

fn parameters(raw: &RawValue) -> Result<Map<String, Value>, Refusal> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    let value = sakia_rules::read_json(raw.get(), usize::MAX)
        .map_err(|error| Refusal::invalid(format!("parameters: {error}")))?;
    at_most("levels of nesting in parameters", depth(&value), PARAMETER_DEPTH_MAX)?;
    match value {
        Value::Object(fields) => Ok(fields),
        _ => Err(Refusal::invalid("parameters: expected an object")),
    }
}

fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

fn op_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<OpId, D::Error> {
    let id = String::deserialize(deserializer)?.parse().ok().filter(|id| *id >= 0);
    id.map(OpId).ok_or_else(|| D::Error::custom("expected an op id in decimal digits"))
}

fn request_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<WriteCheckpoint, D::Error> {
    let id = Box::<RawValue>::deserialize(deserializer)?.get().trim_matches('"').parse().ok().filter(|id| *id >= 1);
    id.map(WriteCheckpoint).ok_or_else(|| D::Error::custom(format!("expected a whole number from 1 to {}", i64::MAX)))
}

/// A client drops the connection at a checkpoint with any other priority, so it is told here, where it can read why.
fn priority<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(number) if number >= 0.0 && number == f64::from(number as i32) => Ok(Some(number as i32)),
        Some(_) => Err(D::Error::custom("expected null or a whole number, 0 or more")),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(body: Value) -> Result<SyncRequest, Refusal> {
        SyncRequest::from_json(body.to_string().as_bytes())
    }

    fn subscribing(parameters: Value, priority: Value, count: usize) -> Value {
        let wanted = json!({ "stream": "list", "parameters": parameters, "override_priority": priority });
        json!({ "streams": { "subscriptions": vec![wanted; count] } })
    }

    #[test]
    fn every_field_is_read_and_has_a_default() {
        let request = parse(json!({ "from_the_future": [1] })).unwrap();
        assert!(request.include_defaults && !request.raw_data && request.client_id.is_none());

        let mut body = subscribing(json!({ "id": 7 }), json!(1), 1);
        body["streams"]["include_defaults"] = json!(false);
        body["buckets"] = json!([{ "name": "a", "after": "9007199254740993" }]);
        body["parameters"] = json!({ "store": "x" });
        let request = parse(body).unwrap();
        assert_eq!(request.positions, [("a".to_owned(), OpId(9007199254740993))]);
        assert_eq!(request.parameters["store"], "x");
        assert_eq!(request.subscriptions[0].parameters.as_ref().unwrap()["id"], 7);
        assert_eq!((request.include_defaults, request.subscriptions[0].priority), (false, Some(1)));
    }

    #[test]
    fn a_refusal_names_the_field_or_the_limit() {
        let deep = (0..PARAMETER_DEPTH_MAX).fold(json!({}), |inner, _| json!({ "a": inner }));
        for (body, cause) in [
            (json!({ "buckets": [{ "name": "a", "after": "seven" }] }), "buckets[0].after"),
            (json!({ "buckets": [{ "name": "a" }] }), "`after`"),
            (json!({ "buckets": vec![json!({ "name": "", "after": "0" }); POSITIONS_MAX + 1] }), "too many buckets"),
            (json!({ "client_id": null }), "client_id"),
            (json!({ "client_id": "x".repeat(CLIENT_ID_BYTES_MAX + 1) }), "client_id"),
            (json!({ "parameters": null }), "expected an object"),
            (json!({ "parameters": deep }), "nesting"),
            (json!({ "streams": {} }), "`subscriptions`"),
            (subscribing(json!(null), json!(-1), 1), "override_priority"),
            (subscribing(json!(null), json!(null), SUBSCRIPTIONS_MAX + 1), "too many subscriptions"),
            (subscribing(json!({ "a": "x".repeat(1024) }), json!(null), 512), "bytes of parameters"),
        ] {
            let error = parse(body).unwrap_err();
            assert!(error.kind.status() == 400 && error.to_string().contains(cause), "{cause}: {error}");
        }
    }

    #[test]
    fn ten_thousand_long_bucket_names_fit_in_a_body() {
        let body =
            json!({ "buckets": vec![json!({ "name": "n".repeat(350), "after": i64::MAX.to_string() }); 10_000] });
        assert!(body.to_string().len() < BODY_BYTES_MAX);
        assert_eq!(parse(body).unwrap().positions.len(), 10_000);
    }

    #[test]
    fn bson_reads_as_json_and_cannot_exhaust_the_stack() {
        let document = bson::rawdoc! { "a": [1, 2.5, 5e9, null], "b": { "c": "d" }, "e": bson::RawBson::Undefined };
        assert_eq!(bson_to_json(document.as_bytes()).unwrap(), br#"{"a":[1,2.5,5000000000,null],"b":{"c":"d"}}"#);
        let deep = (0..5000).fold(bson::rawdoc! {}, |inner, _| bson::rawdoc! { "a": inner });
        assert!(bson_to_json(deep.as_bytes()).is_err());
        assert!(bson_to_json(b"\x05\0\0").is_err());
    }
}
