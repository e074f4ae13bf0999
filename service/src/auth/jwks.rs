//! The keys of one JWKS URI, and their cache.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use parking_lot::Mutex;
use sakia_common::rate::Rate;
use sakia_net::http::{check_url, client};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::key::{Jwk, Key};

const REFRESH_AFTER: Duration = Duration::from_secs(5 * 60);
/// How long keys outlive a provider that is down.
const EXPIRE_AFTER: Duration = Duration::from_secs(60 * 60);
/// How long a client waits for a fetch. The fetch goes on, for the sake of the client's next try.
const WAIT: Duration = Duration::from_secs(3);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// Anyone can cause a fetch with a made-up key id, and must not get us banned by the provider.
const FETCH_RATE: Rate = Rate { burst: 10, interval: Duration::from_secs(10) };
const BODY_BYTES_MAX: usize = 1 << 20;

pub struct Provider {
    url: Url,
    client: reqwest::Client,
    rejected: Vec<IpNet>,
    cache: Mutex<Cache>,
}

struct Cache {
    keys: Arc<[Key]>,
    fetched_at: Instant,
    /// Why the last fetch failed, in words fit for a client.
    failure: Option<String>,
    /// Cancelled when the fetch in progress ends.
    fetching: Option<CancellationToken>,
    rested_at: Instant,
}

impl Provider {
    pub fn new(url: &Url, rejected: &[IpNet]) -> Result<Self, String> {
        let client = client(rejected)
            .timeout(FETCH_TIMEOUT)
            .build()
            .map_err(|error| format!("cannot set up HTTPS: {}", root_cause(&error)))?;
        let now = Instant::now();
        let cache = Cache { keys: Arc::new([]), fetched_at: now, failure: None, fetching: None, rested_at: now };
        Ok(Self { url: url.clone(), client, rejected: rejected.into(), cache: Mutex::new(cache) })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.url == other.url && self.rejected == other.rejected
    }

    /// The cached keys. Old ones are refreshed in the background.
    pub fn keys(self: &Arc<Self>) -> Arc<[Key]> {
        let mut cache = self.cache.lock();
        let age = cache.fetched_at.elapsed();
        if age > EXPIRE_AFTER {
            cache.keys = Arc::new([]);
        }
        if age > REFRESH_AFTER {
            self.start_fetch(&mut cache);
        }
        cache.keys.clone()
    }

    pub fn failure(&self) -> Option<String> {
        let cache = self.cache.lock();
        let is_awaited = cache.fetching.is_some() && cache.keys.is_empty();
        cache.failure.clone().or_else(|| is_awaited.then(|| "it has not answered yet".to_owned()))
    }

    /// Fetches the keys if the rate allows, and waits a short while for them.
    pub async fn refresh(self: &Arc<Self>) {
        let fetching = self.start_fetch(&mut self.cache.lock());
        if let Some(fetching) = fetching {
            let _ = timeout(WAIT, fetching.cancelled()).await;
        }
    }

    fn start_fetch(self: &Arc<Self>, cache: &mut Cache) -> Option<CancellationToken> {
        if cache.fetching.is_none() && FETCH_RATE.admits(&mut cache.rested_at, Instant::now()) {
            let provider = self.clone();
            let done = cache.fetching.insert(CancellationToken::new()).clone();
            tokio::spawn(async move {
                provider.store(provider.fetch().await);
                done.cancel();
            });
        }
        cache.fetching.clone()
    }

    fn store(&self, fetched: Result<Arc<[Key]>, String>) {
        let mut cache = self.cache.lock();
        cache.fetching = None;
        match fetched {
            Ok(keys) => {
                cache.keys = keys;
                cache.fetched_at = Instant::now();
                cache.failure = None;
            }
            Err(cause) => {
                if cache.failure.as_ref() != Some(&cause) {
                    tracing::warn!("cannot read the keys at {}: {cause}", self.address());
                }
                cache.failure = Some(cause);
            }
        }
    }

    async fn fetch(&self) -> Result<Arc<[Key]>, String> {
        check_url(&self.url, &self.rejected)?;
        let request = self.client.get(self.url.clone()).header("accept", "application/json");
        let mut response = request.send().await.map_err(|error| root_cause(&error.without_url()))?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error.without_url()))? {
            body.extend_from_slice(&chunk);
            if body.len() > BODY_BYTES_MAX {
                return Err(format!("its answer is larger than {BODY_BYTES_MAX} bytes"));
            }
        }
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        let set: Value = serde_json::from_slice(json).map_err(|_| "its answer is not JSON")?;
        let jwks = set["keys"].as_array().ok_or("its answer has no list of `keys`")?;
        let keys = jwks.iter().map(Jwk).filter(|jwk| jwk.is_for_verifying()).filter_map(|jwk| {
            let skip = |cause: &String| tracing::warn!("skipping key {} of {}: {cause}", jwk.0["kid"], self.address());
            Key::from_jwk(jwk).inspect_err(skip).ok()
        });
        Ok(keys.collect())
    }

    /// The URI without its password and query, which may hold secrets.
    fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
