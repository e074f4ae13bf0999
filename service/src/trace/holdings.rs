//! What one device would download: its buckets, and the stored rows of one of them.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sakia_common::deployed::Deployed;
use sakia_rules::Bucket;
use sakia_storage::{BucketKey, Checkpoint, Error, ServeStore};
use serde::Serialize;

use super::grants::Grants;
use super::rows::{LiveRow, ShownRow, walk_buckets};

const BUCKETS_SHOWN: usize = 200;
const ROWS_SHOWN: usize = 200;

#[derive(Serialize)]
pub struct Holdings {
    /// The first few buckets are listed, and the open one. A search lists only those that hold a row with a matching id.
    buckets: Vec<ShownBucket>,
    bucket_count: usize,
    /// This is the open bucket, whose rows follow.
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
pub struct RowSelection<'a> {
    /// If the device has no bucket of this name, the first that has rows is opened.
    pub bucket: Option<&'a str>,
    /// Only rows whose id contains this text are shown.
    pub search: &'a str,
}

impl RowSelection<'_> {
    fn matches(&self, row: &LiveRow) -> bool {
        String::from_utf8_lossy(row.key.id.as_bytes()).contains(self.search)
    }
}

impl Holdings {
    pub async fn read(
        store: &ServeStore,
        checkpoint: &Checkpoint,
        deployed: &Deployed,
        grants: &Grants<'_>,
        selection: RowSelection<'_>,
    ) -> Result<Self, Error> {
        let name = |bucket: &Bucket| deployed.bucket_name(bucket.view, &bucket.parameters);
        let key = |bucket: &Bucket| grants.key(bucket);
        let all = match selection.search {
            "" => grants.buckets().iter().collect(),
            _ => buckets_with_match(store, checkpoint, grants, &selection).await?,
        };
        let named = all.iter().position(|bucket| selection.bucket == Some(&name(bucket)));
        let places = (0..all.len().min(BUCKETS_SHOWN)).chain(named.filter(|place| *place >= BUCKETS_SHOWN));
        let listed: Vec<_> = places.map(|place| all[place]).collect();

        let keys: Vec<_> = listed.iter().map(|bucket| key(bucket)).collect();
        let states: HashMap<_, _> = store.bucket_states(checkpoint, &keys).await?.into_iter().collect();
        let state = |bucket: &Bucket| states.get(&key(bucket)).copied().unwrap_or_default();
        let with_rows = listed.iter().copied().find(|bucket| state(bucket).live > 0);
        let open = named.map(|place| all[place]).or(with_rows).or(all.first().copied());
        let mut rows = match open {
            Some(bucket) => matching_rows(store, checkpoint, key(bucket), &selection).await?,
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
            bucket_count: grants.buckets().len(),
            bucket: open.map(name),
            rows,
            has_more,
            warnings: grants.warnings(),
        })
    }
}

/// The device's first buckets that hold a matching row.
async fn buckets_with_match<'a>(
    store: &ServeStore,
    at: &Checkpoint,
    grants: &'a Grants<'_>,
    selection: &RowSelection<'_>,
) -> Result<Vec<&'a Bucket>, Error> {
    let keys: Vec<_> = grants.buckets().iter().map(|bucket| grants.key(bucket)).collect();
    let mut found = Vec::new();
    let _ = walk_buckets(store, at, keys, |row| {
        if found.last() != Some(&row.bucket) && selection.matches(&row) {
            found.push(row.bucket);
        }
        if found.len() < BUCKETS_SHOWN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })
    .await?;
    Ok(found.into_iter().filter_map(|key| grants.bucket(key)).collect())
}

/// The bucket's first matching rows, and at most one more than is shown.
async fn matching_rows(
    store: &ServeStore,
    at: &Checkpoint,
    bucket: BucketKey,
    selection: &RowSelection<'_>,
) -> Result<Vec<ShownRow>, Error> {
    let mut rows = Vec::new();
    let _ = walk_buckets(store, at, [bucket], |row| {
        if selection.matches(&row) {
            rows.push(ShownRow::new(row.key.table, row.key.id.as_bytes(), row.data));
        }
        if rows.len() > ROWS_SHOWN { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .await?;
    Ok(rows)
}
