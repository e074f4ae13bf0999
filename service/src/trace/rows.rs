//! Reads the rows that buckets hold at a checkpoint, and shows them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use sakia_storage::segment::{Action, RowKey};
use sakia_storage::{BucketKey, Checkpoint, Error, Known, OpId, PageSize, ServeStore};
use sakia_sync::refusal::excerpt;
use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

const VALUE_BYTES_SHOWN: usize = 2048;
const PAGE: PageSize = PageSize { bytes: 2 << 20, segments: 1024 };

/// A PUT that no later op has replaced or removed.
pub struct LiveRow<'a> {
    pub bucket: BucketKey,
    pub op: OpId,
    pub key: RowKey<'a>,
    pub data: &'a [u8],
}

/// Shows `visit` the rows that a device would download from these buckets, bucket by bucket, until it breaks.
pub async fn walk_buckets(
    store: &ServeStore,
    at: &Checkpoint,
    buckets: impl IntoIterator<Item = BucketKey>,
    mut visit: impl FnMut(LiveRow<'_>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, Error> {
    let mut positions: Vec<_> = buckets.into_iter().map(|bucket| (bucket, OpId::ZERO)).collect();
    let mut known = Known::default();
    let mut superseded = HashSet::<OpId>::new();
    loop {
        let page = store.page(at, &positions, PAGE, &known).await?;
        let Some(last) = page.segments.last() else { return Ok(ControlFlow::Continue(())) };
        superseded.extend(&page.superseded);
        for segment in &page.segments {
            for op in segment.decode()?.ops(OpId::ZERO, None)? {
                if let Action::Put(key, data) = op.action
                    && !superseded.contains(&op.id)
                    && visit(LiveRow { bucket: segment.bucket, op: op.id, key, data }).is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        // Only the last bucket of a page can have more, and the page has listed what is superseded in all of it.
        positions.drain(..positions.iter().take_while(|(bucket, _)| *bucket != last.bucket).count());
        positions[0].1 = last.last_op;
        known = Known { buckets: vec![last.bucket], read_at: page.read_at };
    }
}

#[derive(Serialize)]
pub struct ShownRow {
    pub table: String,
    pub id: String,
    /// Values stay JSON text, since a browser would round large integers.
    columns: Vec<(String, String)>,
}

impl ShownRow {
    /// `data` is the row's JSON, which is how the rules give it and how it is stored.
    pub fn new(table: &[u8], id: &[u8], data: &[u8]) -> Self {
        let columns = serde_json::Deserializer::from_slice(data).deserialize_map(OrderedColumns).unwrap_or_default();
        Self { table: String::from_utf8_lossy(table).into(), id: String::from_utf8_lossy(id).into(), columns }
    }
}

/// Keeps the columns' order.
struct OrderedColumns;

impl<'de> Visitor<'de> for OrderedColumns {
    type Value = Vec<(String, String)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<Self::Value, A::Error> {
        let mut columns = Vec::new();
        while let Some((name, value)) = row.next_entry::<_, &RawValue>()? {
            let json = value.get();
            let shortened = || Value::from(excerpt(json.trim_start_matches('"'))).to_string();
            columns.push((name, if json.len() <= VALUE_BYTES_SHOWN { json.to_owned() } else { shortened() }));
        }
        Ok(columns)
    }
}
