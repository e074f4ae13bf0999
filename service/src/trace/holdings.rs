//! What one device would download: its buckets, and the stored rows of one of them.

use std::collections::HashMap;

use sakia_common::deployed::Deployed;
use sakia_rules::Bucket;
use sakia_storage::segment::Action;
use sakia_storage::{BucketKey, Checkpoint, Error, Known, OpId, PageSize, ServeStore};
use serde::Serialize;

use super::grants::Grants;
use super::row::ShownRow;

const BUCKETS_SHOWN: usize = 200;
const ROWS_SHOWN: usize = 200;
const PAGE: PageSize = PageSize { bytes: 2 << 20, segments: 1024 };

#[derive(Serialize)]
pub struct Holdings {
    /// The first few, and the open one.
    buckets: Vec<ShownBucket>,
    bucket_count: usize,
    /// The open one, whose rows follow.
    bucket: Option<String>,
    rows: Vec<ShownRow>,
    has_more: bool,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ShownBucket {
    name: String,
    streams: Vec<String>,
    priority: i32,
    ops: i64,
}

/// Which rows to show.
pub struct Choice<'a> {
    /// If the device has no bucket of this name, the first that has rows is opened.
    pub bucket: Option<&'a str>,
    /// Part of a row's id.
    pub search: &'a str,
}

impl Holdings {
    pub async fn read(
        store: &ServeStore,
        checkpoint: &Checkpoint,
        deployed: &Deployed,
        grants: &Grants<'_>,
        choice: Choice<'_>,
    ) -> Result<Self, Error> {
        let name = |bucket: &Bucket| deployed.bucket_name(bucket.view, &bucket.parameters);
        let key = |bucket: &Bucket| deployed.key(bucket.view, &bucket.parameters).as_bucket();
        let all = grants.buckets();
        let named = all.iter().position(|bucket| choice.bucket == Some(&name(bucket)));
        let places = (0..all.len().min(BUCKETS_SHOWN)).chain(named.filter(|place| *place >= BUCKETS_SHOWN));
        let listed: Vec<_> = places.map(|place| &all[place]).collect();

        let keys: Vec<_> = listed.iter().map(|bucket| key(bucket)).collect();
        let states: HashMap<_, _> = store.bucket_states(checkpoint, &keys).await?.into_iter().collect();
        let state = |bucket: &Bucket| states.get(&key(bucket)).copied().unwrap_or_default();
        let with_rows = listed.iter().copied().find(|bucket| state(bucket).live > 0);
        let open = named.map(|place| &all[place]).or(with_rows).or(all.first());
        let mut rows = match open {
            Some(bucket) => live_rows(store, checkpoint, key(bucket), choice.search).await?,
            None => Vec::new(),
        };
        let has_more = rows.len() > ROWS_SHOWN;
        rows.truncate(ROWS_SHOWN);
        rows.sort_by(|a, b| a.table.cmp(&b.table).then_with(|| a.id.cmp(&b.id)));

        let buckets = listed.iter().map(|bucket| ShownBucket {
            name: name(bucket),
            streams: grants.streams_of(bucket).into_iter().map(Into::into).collect(),
            priority: bucket.priority,
            ops: state(bucket).count,
        });
        Ok(Self {
            buckets: buckets.collect(),
            bucket_count: all.len(),
            bucket: open.map(name),
            rows,
            has_more,
            warnings: grants.warnings(),
        })
    }
}

/// The bucket's first rows whose id contains `search`, and at most one more than is shown.
async fn live_rows(
    store: &ServeStore,
    at: &Checkpoint,
    bucket: BucketKey,
    search: &str,
) -> Result<Vec<ShownRow>, Error> {
    let mut page = store.page(at, &[(bucket, OpId::default())], PAGE, &Known::default()).await?;
    // The first page names those of the whole bucket.
    let superseded = std::mem::take(&mut page.superseded);
    let known = Known { buckets: vec![bucket], read_at: page.read_at };
    let mut rows = Vec::new();
    while let Some(last_op) = page.segments.last().map(|segment| segment.last_op) {
        for segment in &page.segments {
            for op in segment.decode()?.ops(OpId::default(), None)? {
                let Action::Put(row, data) = op.action else { continue };
                let id = String::from_utf8_lossy(row.id.as_bytes());
                if id.contains(search) && superseded.binary_search(&op.id).is_err() {
                    rows.push(ShownRow::new(&String::from_utf8_lossy(row.table), &id, &String::from_utf8_lossy(data)));
                }
                if rows.len() > ROWS_SHOWN {
                    return Ok(rows);
                }
            }
        }
        page = store.page(at, &[(bucket, last_op)], PAGE, &known).await?;
    }
    Ok(rows)
}
