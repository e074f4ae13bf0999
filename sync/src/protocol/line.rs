//! Every line of a sync stream but `data`.

use bytes::Bytes;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Bson,
    Json,
    /// Row data is an object, not text.
    LegacyJson,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<'a> {
    Checkpoint {
        last_op_id: Decimal,
        #[serde(skip_serializing_if = "Option::is_none")]
        write_checkpoint: Option<Decimal>,
        buckets: Vec<Bucket<'a>>,
        streams: Vec<StreamInfo<'a>>,
    },
    CheckpointDiff {
        last_op_id: Decimal,
        #[serde(skip_serializing_if = "Option::is_none")]
        write_checkpoint: Option<Decimal>,
        removed_buckets: &'a [String],
        updated_buckets: Vec<Bucket<'a>>,
    },
    PartialCheckpointComplete {
        last_op_id: Decimal,
        priority: i32,
    },
    CheckpointComplete {
        last_op_id: Decimal,
    },
    TokenExpiresIn(i32),
}

/// A number that travels as a string.
#[derive(Clone, Copy, Debug)]
pub struct Decimal(pub i64);

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(itoa::Buffer::new().format(self.0))
    }
}

#[derive(Debug, Serialize)]
pub struct Bucket<'a> {
    pub bucket: &'a str,
    /// Signed, since older Kotlin SDKs cannot read anything else.
    pub checksum: i32,
    pub count: i32,
    pub priority: i32,
    pub subscriptions: &'a [Reason],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Reason {
    Default { default: i32 },
    Subscription { sub: i32 },
}

impl From<&sakia_rules::Reason> for Reason {
    fn from(reason: &sakia_rules::Reason) -> Self {
        match *reason {
            sakia_rules::Reason::Default(index) => Self::Default { default: index as i32 },
            sakia_rules::Reason::Subscription(index) => Self::Subscription { sub: index as i32 },
        }
    }
}

#[derive(Debug, Serialize)]
pub struct StreamInfo<'a> {
    name: &'a str,
    is_default: bool,
    errors: Vec<StreamError<'a>>,
}

#[derive(Debug, Serialize)]
struct StreamError<'a> {
    #[serde(serialize_with = "subscription")]
    subscription: Reason,
    message: &'a str,
}

fn subscription<S: Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    match reason {
        Reason::Default { .. } => serializer.serialize_str("default"),
        Reason::Subscription { sub } => serializer.serialize_i32(*sub),
    }
}

impl<'a> From<&'a sakia_rules::Subscribed> for StreamInfo<'a> {
    fn from(stream: &'a sakia_rules::Subscribed) -> Self {
        let errors = stream.errors.iter().map(|(reason, message)| StreamError { subscription: reason.into(), message });
        Self { name: &stream.name, is_default: stream.is_default, errors: errors.collect() }
    }
}

impl Line<'_> {
    pub fn encode(&self, format: Format) -> Bytes {
        // Room for a change to one bucket.
        let mut line = Vec::with_capacity(320);
        if format == Format::Bson {
            bson::serialize_to_buffer(self, &mut line).expect("a line is a document with plain keys");
        } else {
            serde_json::to_writer(&mut line, self).expect("a line has plain keys");
            line.push(b'\n');
        }
        line.into()
    }
}

pub fn token_expires_in(format: Format, seconds: i32) -> Bytes {
    Line::TokenExpiresIn(seconds).encode(format)
}
