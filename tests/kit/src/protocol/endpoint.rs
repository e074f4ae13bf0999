use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::lines::Lines;
use super::response::Response;
use super::rsocket::Subscription;
use super::transport::Transport;
use crate::http::{Reply, http};

/// What a device asks of a service.
#[derive(Clone)]
pub struct Endpoint {
    url: String,
}

impl Endpoint {
    pub fn at(url: &str) -> Self {
        Self { url: url.into() }
    }

    /// Opens one sync connection. A refusal is an error that holds its status and body.
    pub async fn sync(&self, transport: Transport, token: &str, request: &Value) -> Result<Lines> {
        Ok(match transport {
            Transport::WebSocket => Subscription::open(&self.url, token, request).await?.into(),
            _ => Response::open(&self.url, transport, token, request).await?.into(),
        })
    }

    pub async fn write_checkpoint(&self, token: &str, client_id: &str) -> Result<i64> {
        let url = format!("{}/write-checkpoint2.json?client_id={client_id}", self.url);
        let reply = Reply::to(http().get(url).bearer_auth(token)).await?;
        ensure!(reply.status == 200, "{} {}", reply.status, reply.text);
        Ok(reply.json["data"]["write_checkpoint"].as_str().context("no number")?.parse()?)
    }

    /// The status that a probe, such as `liveness`, answers with.
    pub async fn probe(&self, name: &str) -> Result<u16> {
        Ok(Reply::to(http().get(format!("{}/probes/{name}", self.url))).await?.status)
    }
}
