//! A collection's documents, evaluated, in pages.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use sakia_source::{Existence, Feed, Id, Scan, Time};
use sakia_storage::CollectionId;

use crate::context::Context;
use crate::metrics::Metrics;
use crate::rows::{self, Evaluated, Input, Target};

/// The rows of one diff. They fit the processor's caches, and a scan has at most two pages in memory.
const PAGE_BYTES: usize = 2 << 20;
/// A slow scan still hands its progress to the writer this often.
const PAGE_PERIOD: Duration = Duration::from_millis(500);

pub struct Page {
    pub collection: CollectionId,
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

/// `has_long_pages` is for a build beside clients, where a page may be all that a commit's segments hold.
pub fn scan(context: Context, target: Target, after: Vec<u8>, has_long_pages: bool) -> Feed<Page> {
    Feed::spawn(async move |outlet| {
        let Context { source, metrics, faults, .. } = context;
        let target = Arc::new(target);
        let page = |evaluated, as_of, after| Page { collection: target.collection, evaluated, as_of, after };
        let Some(collection) = source.collection(&target.namespace).await?.filter(|_| target.is_read()) else {
            // It may have had documents until just now.
            outlet.send(page(Vec::new(), source.head().await?.time, None)).await;
            return Ok(());
        };
        tracing::info!(collection = %target.namespace, "scanning");
        let after = (!after.is_empty()).then(|| Id::of(&after)).transpose()?;
        let scan = source.lean_scan(&collection, after, |field| target.ignores(field)).await?;
        let mut replies = read_ahead(scan, metrics.clone());

        let page_bytes = if has_long_pages { 2 * PAGE_BYTES } else { PAGE_BYTES };
        // A test that crashes after a page wants many of them.
        let page_bytes = if faults.fails_at("scan.page") { PAGE_BYTES / 16 } else { page_bytes };
        let mut evaluated = Vec::new();
        let mut sent_at = Instant::now();
        loop {
            let Reply { documents, as_of } = replies.next().await?;
            let Some(documents) = documents else {
                outlet.send(page(evaluated, as_of, None)).await;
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
                if rows::bytes(&evaluated) >= page_bytes || sent_at.elapsed() >= PAGE_PERIOD {
                    let last = Id::of(&inputs[inputs.len() - rest.len() - 1].bson)?.wrapped("_id").into_bytes();
                    outlet.send(page(std::mem::take(&mut evaluated), as_of, Some(last))).await;
                    outlet.until_taken().await;
                    sent_at = Instant::now();
                }
            }
        }
    })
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
