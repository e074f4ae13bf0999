use anyhow::Result;
use serde_json::Value;

/// The ways in which lines reach a client.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Transport {
    /// NDJSON over HTTP, uncompressed: the cheapest for the client.
    #[default]
    Json,
    Bson,
    /// BSON and gzip over HTTP, as the SDKs ask.
    BsonGzip,
    /// BSON in RSocket frames.
    WebSocket,
}

impl Transport {
    pub fn is_bson(self) -> bool {
        self != Self::Json
    }

    pub fn decode(self, line: &[u8]) -> Result<Value> {
        if self.is_bson() {
            Ok(bson::Bson::Document(bson::Document::from_reader(line)?).into_relaxed_extjson())
        } else {
            Ok(serde_json::from_slice(line)?)
        }
    }
}
