//! Lines from the body of an HTTP response.

use std::io::Write;

use anyhow::{Result, ensure};
use flate2::write::GzDecoder;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::Value;

use super::transport::Transport;
use crate::http::http;

const BSON_STREAM: &str = "application/vnd.powersync.bson-stream";

pub(super) struct Response {
    body: reqwest::Response,
    transport: Transport,
    gzip: Option<GzDecoder<Vec<u8>>>,
    buffer: Vec<u8>,
    /// Where in the buffer the next line starts.
    start: usize,
    /// How many bytes of the next line are known to hold no line break, so that a long one is searched once.
    searched: usize,
}

impl Response {
    pub async fn open(url: &str, transport: Transport, token: &str, body: &Value) -> Result<Self> {
        let is_gzipped = transport == Transport::BsonGzip;
        let accept = if transport.is_bson() { BSON_STREAM } else { "application/x-ndjson" };
        let mut request = http().post(format!("{url}/sync/stream")).header(ACCEPT, accept).json(body);
        if is_gzipped {
            request = request.header(ACCEPT_ENCODING, "gzip");
        }
        let body = request.bearer_auth(token).send().await?;
        ensure!(body.status() == 200, "{} {}", body.status().as_u16(), body.text().await?);
        let has = |name, value| body.headers().get(name).is_some_and(|found| found == value);
        ensure!(has(CONTENT_TYPE, BSON_STREAM) == transport.is_bson(), "the answer is not {accept}");
        ensure!(has(CONTENT_ENCODING, "gzip") == is_gzipped, "the answer is not compressed as was asked");
        let gzip = is_gzipped.then(|| GzDecoder::new(Vec::new()));
        Ok(Self { body, transport, gzip, buffer: Vec::new(), start: 0, searched: 0 })
    }

    pub async fn line(&mut self) -> Result<Option<&[u8]>> {
        loop {
            if let Some(length) = self.line_length() {
                let line = self.start..self.start + length;
                self.start = line.end;
                self.searched = 0;
                return Ok(Some(&self.buffer[line]));
            }
            self.buffer.drain(..self.start);
            self.start = 0;
            self.searched = self.buffer.len();
            let Some(chunk) = self.body.chunk().await? else { return Ok(None) };
            match &mut self.gzip {
                Some(gzip) => {
                    gzip.write_all(&chunk)?;
                    gzip.flush()?;
                    self.buffer.append(gzip.get_mut());
                }
                None => self.buffer.extend_from_slice(&chunk),
            }
        }
    }

    /// The length of the next line, if it is whole.
    fn line_length(&self) -> Option<usize> {
        let unread = &self.buffer[self.start..];
        if self.transport.is_bson() {
            Some(u32::from_le_bytes(*unread.first_chunk()?) as usize).filter(|length| *length <= unread.len())
        } else {
            memchr::memchr(b'\n', &unread[self.searched..]).map(|index| self.searched + index + 1)
        }
    }
}
