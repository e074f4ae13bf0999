//! Just enough of a sync client to see rows arrive.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Response, StatusCode};
use serde_json::{Value, json};

pub struct DemoClient {
    response: Response,
    unread: Vec<u8>,
}

pub struct Row {
    pub id: String,
    /// The columns, as JSON.
    pub data: String,
}

impl DemoClient {
    /// Waits while the service starts and takes its first snapshot.
    pub async fn connect(url: &str, token: &str) -> Result<Self> {
        // The demo speaks plain HTTP, and has to work on a machine with no root certificates.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        loop {
            let request = http.post(format!("{url}/sync/stream")).bearer_auth(token).json(&json!({ "raw_data": true }));
            match request.send().await {
                Ok(response) if response.status().is_success() => return Ok(Self { response, unread: Vec::new() }),
                Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => {
                    bail!("the service refused the client: {}", response.text().await?)
                }
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// The rows that the next complete checkpoint adds or changes.
    pub async fn checkpoint(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            let line = self.line().await?;
            if line.get("checkpoint_complete").is_some() {
                return Ok(rows);
            }
            let ops = line["data"]["data"].as_array().into_iter().flatten();
            let put =
                |op: &Value| Some(Row { id: op["object_id"].as_str()?.into(), data: op["data"].as_str()?.into() });
            rows.extend(ops.filter_map(put));
        }
    }

    async fn line(&mut self) -> Result<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(serde_json::from_slice(self.unread.drain(..=end).as_slice())?);
            }
            self.unread.extend(self.response.chunk().await?.context("the service ended the sync stream")?);
        }
    }
}
