//! Finds documents that give the same row id.
//!
//! A device keeps one row for each table and id, and of several it shows the one with the highest op id. Nothing is
//! indexed by row id, since replication never needs that, so both searches here read rows up to a limit, and say when
//! they have reached it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::hash::BuildHasher;
use std::ops::ControlFlow;

use sakia_storage::{
    BucketKey, Checkpoint, Collection, DocumentKey, Error, Inspector, LedgerEntry, OpId, Storage, ViewId, ViewState,
};
use sakia_sync::refusal::excerpt;
use serde::Serialize;

use super::document::DocumentName;
use super::rows::walk_buckets;

/// A search takes about a second to read this many, of one collection or of one device.
pub const ROWS_SEARCHED: usize = 1_000_000;
const DOCUMENTS_SHOWN: usize = 5;

/// Several documents that give one row.
#[derive(Debug, Serialize)]
pub struct Clash {
    pub table: String,
    pub id: String,
    /// The first few are listed, starting with the one that devices show.
    pub documents: Vec<DocumentName>,
    pub document_count: usize,
    #[serde(skip)]
    pub winner: DocumentKey,
}

/// For one row, the highest op id of each document that gives it.
type Contenders = HashMap<DocumentKey, OpId>;

fn enter(contenders: &mut Contenders, document: DocumentKey, op: OpId) {
    let highest = contenders.entry(document).or_default();
    *highest = op.max(*highest);
}

impl Clash {
    fn among(table: &[u8], id: &[u8], contenders: Contenders, collections: &[Collection]) -> Option<Self> {
        let mut ranked: Vec<_> = contenders.into_iter().collect();
        ranked.sort_unstable_by_key(|(_, op)| std::cmp::Reverse(*op));
        (ranked.len() > 1).then(|| Self {
            table: String::from_utf8_lossy(table).into(),
            id: String::from_utf8_lossy(id).into(),
            documents: ranked
                .iter()
                .take(DOCUMENTS_SHOWN)
                .map(|(key, _)| DocumentName::new(key, collections))
                .collect(),
            document_count: ranked.len(),
            winner: ranked[0].0,
        })
    }
}

impl fmt::Display for Clash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, id, documents, document_count, .. } = self;
        let mut hidden: Vec<_> = documents[1..].iter().map(ToString::to_string).collect();
        hidden
            .extend((*document_count > documents.len()).then(|| format!("{} more", document_count - documents.len())));
        write!(
            out,
            "{document_count} documents give the row `{}` of `{table}`. Devices show {}, which hides {}. \
             Give each an id of its own.",
            excerpt(id),
            documents[0],
            hidden.join(" and ")
        )
    }
}

/// What a search has found.
#[derive(Debug, Default, Serialize)]
pub struct Clashes {
    /// This counts those that are not listed too.
    pub count: usize,
    pub rows: Vec<Clash>,
    /// The collections, or the device, of which only the first [`ROWS_SEARCHED`] rows were read.
    pub searched_in_part: Vec<String>,
}

impl Clashes {
    /// Lists up to `limit` rows that several documents give in one bucket, so that every device with it is affected.
    pub async fn in_any_bucket(inspector: &Inspector, limit: usize) -> Result<Self, Error> {
        let collections = inspector.collections().await?;
        let views = inspector.views().await?;
        let live = views.iter().filter(|view| view.state == ViewState::Live).map(|view| view.id).collect();
        let hasher = std::hash::RandomState::new();
        let hash = |entry: &LedgerEntry| hasher.hash_one((entry.key, entry.table, entry.id.as_bytes()));

        // The first pass keeps eight bytes of each row. Only if some repeat does a second look up their documents.
        let mut hashes = Vec::new();
        let searched_in_part = walk_rows(inspector, &collections, &live, |_, entry| hashes.push(hash(entry))).await?;
        hashes.sort_unstable();
        let repeated = hashes.chunk_by(u64::eq).filter(|equal| equal.len() > 1).map(|equal| equal[0]);
        let repeated: HashSet<_> = repeated.collect();
        let mut by_bucket = BTreeMap::<_, Contenders>::new();
        if !repeated.is_empty() {
            let note = |document, entry: &LedgerEntry| {
                if repeated.contains(&hash(entry)) {
                    let row = (entry.table.to_vec(), entry.id.as_bytes().to_vec(), entry.key);
                    enter(by_bucket.entry(row).or_default(), document, entry.op);
                }
            };
            walk_rows(inspector, &collections, &live, note).await?;
        }
        let clashes =
            by_bucket.into_iter().filter_map(|((table, id, _), all)| Clash::among(&table, &id, all, &collections));
        let mut rows: Vec<_> = clashes.collect();
        // The same documents may clash in several buckets.
        rows.dedup_by(|a, b| (&a.table, &a.id, &a.documents) == (&b.table, &b.id, &b.documents));
        let count = rows.len();
        rows.truncate(limit);
        Ok(Self { count, rows, searched_in_part })
    }

    /// Finds the other documents that give one of a document's rows to a device that has all these buckets.
    pub(super) async fn with_document(
        storage: &Storage,
        at: &Checkpoint,
        document: DocumentKey,
        entries: &[LedgerEntry<'_>],
        buckets: Vec<BucketKey>,
    ) -> Result<Self, Error> {
        let mut by_row = HashMap::<Vec<u8>, BTreeMap<Vec<u8>, Contenders>>::new();
        for entry in entries {
            let tables = by_row.entry(entry.id.as_bytes().into()).or_default();
            enter(tables.entry(entry.table.into()).or_default(), document, entry.op);
        }
        let mut read = 0;
        let walked = walk_buckets(storage.serve(), at, buckets, |row| {
            let contenders = by_row.get_mut(row.key.id.as_bytes()).and_then(|tables| tables.get_mut(row.key.table));
            if let Some((contenders, other)) = contenders.zip(DocumentKey::from_bytes(row.key.document)) {
                enter(contenders, other, row.op);
            }
            read += 1;
            if read < ROWS_SEARCHED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let searched_in_part = walked.await?.is_break().then(|| "the device".to_owned()).into_iter().collect();
        let collections = storage.inspect().collections().await?;
        let mut rows = Vec::new();
        for (id, tables) in by_row {
            rows.extend(tables.into_iter().filter_map(|(table, all)| Clash::among(&table, &id, all, &collections)));
        }
        rows.sort_by(|a, b| (&a.table, &a.id).cmp(&(&b.table, &b.id)));
        Ok(Self { count: rows.len(), rows, searched_in_part })
    }

    /// A sentence on what the search has left out, if anything.
    pub fn caveat(&self) -> Option<String> {
        let partly = self.searched_in_part.join(", ");
        (!partly.is_empty())
            .then(|| format!("Only the first {ROWS_SEARCHED} rows of {partly} were searched for ids that clash."))
    }
}

/// Shows `visit` the rows that these views hold in buckets. Returns the collections that had too many.
async fn walk_rows(
    inspector: &Inspector,
    collections: &[Collection],
    views: &HashSet<ViewId>,
    mut visit: impl FnMut(DocumentKey, &LedgerEntry),
) -> Result<Vec<String>, Error> {
    let mut unfinished = Vec::new();
    for collection in collections {
        let mut read = 0;
        let walked = inspector.walk_ledger(collection.id, |row| {
            let entries = row.entries()?;
            // The entries of lookups have no table.
            let rows = entries.iter().filter(|entry| !entry.table.is_empty() && views.contains(&row.view));
            rows.for_each(|entry| visit(row.document, entry));
            read += entries.len();
            Ok(if read < ROWS_SEARCHED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        if walked.await?.is_break() {
            unfinished.push(collection.qualified_name());
        }
    }
    Ok(unfinished)
}
