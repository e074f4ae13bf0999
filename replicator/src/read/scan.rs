//! A collection's documents, evaluated, in pages.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use sakia_source::{Existence, Feed, Id, Scan, Time};

use crate::context::Context;
use crate::metrics::Metrics;
use crate::rows::{self, Evaluated, Input, Target};

/// The rows of one commit. At most two pages are in memory.
const PAGE_BYTES: usize = 16 << 20;
/// A slow scan still saves its progress this often.
const PAGE_PERIOD: Duration = Duration::from_millis(500);

pub struct Page {
    pub evaluated: Vec<Evaluated>,
    /// No version is later than this.
    pub as_of: Time,
    /// Where the scan goes on. `None` at its end.
    pub after: Option<Vec<u8>>,
}

struct Reply {
    /// `None` at the end of the collection. That nothing is left is also true only as of some time.
    documents: Option<Vec<(Bytes, Existence)>>,
    as_of: Time,
}

/// `is_beside_clients` says that checkpoints go on meanwhile. Each waits for a page's commit, so the pages are smaller.
pub fn scan(context: Context, target: Target, after: Vec<u8>, is_beside_clients: bool) -> Feed<Page> {
    Feed::spawn(async move |outlet| {
        let Context { source, metrics, faults, .. } = context;
        let target = Arc::new(target);
        let Some(collection) = source.collection(&target.namespace).await?.filter(|_| target.is_read()) else {
            // It may have had documents until just now.
            outlet.send(Page { evaluated: Vec::new(), as_of: source.head().await?.time, after: None }).await;
            return Ok(());
        };
        tracing::info!(collection = %target.namespace, "scanning");
        let after = (!after.is_empty()).then(|| Id::of(&after)).transpose()?;
        let mut replies = read_ahead(source.scan(&collection, after).await?, metrics.clone());

        let page_bytes = if is_beside_clients { PAGE_BYTES / 4 } else { PAGE_BYTES };
        // A test that crashes after a page wants many of them.
        let page_bytes = if faults.fails_at("scan.page") { PAGE_BYTES / 128 } else { page_bytes };
        let mut evaluated = Vec::new();
        let mut sent_at = Instant::now();
        loop {
            let Reply { documents, as_of } = replies.next().await?;
            let Some(documents) = documents else {
                outlet.send(Page { evaluated, as_of, after: None }).await;
                return Ok(());
            };
            metrics.count_read(documents.iter().map(|(bson, _)| bson.len()));
            let input = |(bson, existence)| Input { target: target.clone(), bson, existence };
            let inputs: Vec<Input> = documents.into_iter().map(input).collect();
            let mut rest = &inputs[..];
            while !rest.is_empty() {
                let started = Instant::now();
                evaluated.extend(rows::next_round(&mut rest, source.rules_time(as_of))?);
                metrics.evaluate_seconds.observe(started.elapsed().as_secs_f64());
                if is_full(&evaluated, page_bytes) || sent_at.elapsed() >= PAGE_PERIOD {
                    let last = Id::of(&inputs[inputs.len() - rest.len() - 1].bson)?.wrapped("_id").into_bytes();
                    outlet.send(Page { evaluated: std::mem::take(&mut evaluated), as_of, after: Some(last) }).await;
                    outlet.until_taken().await;
                    sent_at = Instant::now();
                }
            }
        }
    })
}

/// A large page gives each bucket a longer segment. Where it would not, it only costs memory.
fn is_full(page: &[Evaluated], bytes_max: usize) -> bool {
    let bytes = rows::bytes(page);
    bytes >= bytes_max || bytes >= bytes_max / 4 && rows::are_scattered(page)
}

/// Keeps a request to MongoDB under way while the last reply is evaluated.
fn read_ahead(mut scan: Scan, metrics: Arc<Metrics>) -> Feed<Reply> {
    Feed::spawn(async move |outlet| {
        loop {
            let started = Instant::now();
            let documents = scan.next_unique().await?;
            let is_last = documents.is_none();
            metrics.read_seconds.observe(started.elapsed().as_secs_f64());
            outlet.send(Reply { documents, as_of: scan.as_of() }).await;
            if is_last {
                return Ok(());
            }
        }
    })
}
