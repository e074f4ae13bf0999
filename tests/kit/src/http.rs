use std::sync::LazyLock;

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::PATIENCE;

/// A client that keeps no connections, so it suits every runtime and never meets a socket of a dead process.
pub fn http() -> &'static reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([]).build().unwrap()
    });
    &CLIENT
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Reply {
    /// Sends a request. The endless body of a sync stream is not read.
    pub async fn to(request: RequestBuilder) -> anyhow::Result<Self> {
        let response = request.timeout(PATIENCE).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let is_endless = status == 200 && response.url().path() == "/sync/stream";
        let text = if is_endless { String::new() } else { response.text().await? };
        Ok(Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }
}
