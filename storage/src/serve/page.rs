//! Segments on their way to clients.

use sqlx::{Row, postgres::PgRow};

use crate::{
    error::Error,
    format::segment::{Stored, superseded_ids},
    ids::{BucketKey, CommitNumber, OpId},
    postgres::rows,
};

/// A segment, with the PUTs that must not be sent once it is part of a client's checkpoint.
#[derive(Clone, Debug)]
pub struct Served {
    pub stored: Stored,
    /// The earlier PUTs that its ops replace or remove, and that compaction has yet to drop.
    pub supersedes: Vec<OpId>,
}

impl Served {
    pub(crate) fn from_row(row: &PgRow) -> Result<Self, Error> {
        Ok(Self { stored: rows::stored(row)?, supersedes: op_ids(row, "supersedes")? })
    }
}

/// How much a page may hold. It has one segment at least, if any is left.
#[derive(Clone, Copy, Debug)]
pub struct PageSize {
    /// Before compression.
    pub bytes: usize,
    pub segments: usize,
}

/// The buckets whose superseded PUTs the reader has from earlier pages.
#[derive(Debug, Default)]
pub struct Known {
    pub buckets: Vec<BucketKey>,
    /// Of the latest of those pages. Compaction forgets a superseded PUT once it is gone, so a replica that is at an
    /// earlier commit may hold one that the reader has not heard of.
    pub read_at: CommitNumber,
}

/// Only the last bucket in it may have more segments up to the checkpoint.
#[derive(Debug, Default)]
pub struct Page {
    pub segments: Vec<Stored>,
    /// Sorted. It holds every PUT of the page that is superseded at the checkpoint, and every such PUT in the rest of
    /// the last bucket, unless the reader said that it knows those of that bucket.
    pub superseded: Vec<OpId>,
    pub read_at: CommitNumber,
}

impl Page {
    pub(super) fn from_rows(found: &[PgRow]) -> Result<Self, Error> {
        let mut page = Self::default();
        for row in found {
            page.read_at = row.try_get("read_at")?;
            page.segments.push(rows::stored(row)?);
            page.superseded.extend(op_ids(row, "supersedes")?);
            page.superseded.extend(op_ids(row, "rest_supersedes")?);
        }
        page.superseded.sort_unstable();
        Ok(page)
    }
}

fn op_ids(row: &PgRow, column: &str) -> Result<Vec<OpId>, Error> {
    let bytes: Option<&[u8]> = row.try_get(column)?;
    Ok(superseded_ids(bytes.unwrap_or_default()).collect())
}
