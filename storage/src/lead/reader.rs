//! What the leader reads, published or not.

use sqlx::Row;

use super::{
    compact::{Backlog, Job, Outline, Run},
    inbox::Inbox,
    ledger::{bounds, page},
};
use crate::{
    error::Error,
    format::{
        ledger::LedgerRow,
        segment::{BucketState, Stored, Tally},
    },
    ids::{BucketKey, CollectionId, DeviceKey, DocumentKey, Generation, OpId, ViewId, WriteCheckpoint},
    postgres::{LONG, Line, Pool, SHORT, rows},
};

/// The writer's second connection, so that it can read the ledger for one batch while another commits.
pub struct LeadReader(Line);

impl LeadReader {
    pub(super) fn new(pool: &Pool) -> Self {
        Self(Line::new(pool))
    }

    pub async fn inbox(&mut self) -> Result<Inbox, Error> {
        let sql = "SELECT (SELECT max(version) FROM sakia.deployments WHERE state IN ('requested', 'building')),
                (SELECT max(id) FROM sakia.compactions), array_agg(key), array_agg(number)
            FROM (SELECT key, number FROM sakia.write_checkpoints WHERE number > reached LIMIT 50000) pending";
        let row = self.0.fetch(SHORT, sqlx::query(sql)).await?.pop().ok_or(Error::Damaged("state"))?;
        let keys = row.try_get::<Option<Vec<DeviceKey>>, _>(2)?.unwrap_or_default();
        let numbers = row.try_get::<Option<Vec<WriteCheckpoint>>, _>(3)?.unwrap_or_default();
        let write_checkpoints = keys.into_iter().zip(numbers).collect();
        Ok(Inbox { deployment: row.try_get(0)?, compaction: row.try_get(1)?, write_checkpoints })
    }

    /// Every view's row for these documents.
    pub async fn ledger(&mut self, documents: &[DocumentKey]) -> Result<Vec<LedgerRow>, Error> {
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "SELECT document, view, generation, entries, problem FROM sakia.ledger WHERE document = ANY($1)";
        let documents: Vec<&[u8]> = documents.iter().map(DocumentKey::as_bytes).collect();
        let rows = self.0.fetch(LONG, sqlx::query(sql).bind(documents)).await?;
        rows.iter()
            .map(|row| {
                Ok(LedgerRow {
                    document: document(row.try_get(0)?)?,
                    view: row.try_get(1)?,
                    generation: row.try_get(2)?,
                    entries: row.try_get(3)?,
                    problem: row.try_get(4)?,
                })
            })
            .collect()
    }

    /// One step of a sweep: the documents that `generation` has not seen, and where to go on, if anywhere.
    pub async fn unseen(
        &mut self,
        collection: CollectionId,
        views: &[ViewId],
        generation: Generation,
        after: &[u8],
    ) -> Result<(Vec<DocumentKey>, Option<Vec<u8>>), Error> {
        let sql = concat!(
            page!(),
            "SELECT last, ARRAY(SELECT DISTINCT document FROM sakia.ledger
                WHERE document > $1 AND document <= last AND view = ANY($4) AND generation <> $5) FROM page"
        );
        let (start, end) = bounds(collection, after);
        let query = sqlx::query(sql).bind(start).bind(&end).bind(10_000i64).bind(views).bind(generation);
        let row = self.0.fetch(LONG, query).await?.pop().ok_or(Error::Damaged("ledger data"))?;
        let documents =
            row.try_get::<Vec<Vec<u8>>, _>(1)?.iter().map(|bytes| document(bytes)).collect::<Result<_, _>>()?;
        Ok((documents, Some(row.try_get(0)?).filter(|last| *last != end)))
    }

    /// The newest state of each bucket that is not empty, published or not.
    pub async fn bucket_states(&mut self, buckets: &[BucketKey]) -> Result<Vec<(BucketKey, BucketState)>, Error> {
        if buckets.is_empty() {
            return Ok(Vec::new());
        }
        let sql =
            "SELECT s.* FROM unnest($1::bytea[]) w(bucket), LATERAL (SELECT last_op, checksum, count, live, bucket
            FROM sakia.segments WHERE bucket = w.bucket ORDER BY last_op DESC LIMIT 1) s";
        rows::bucket_states(&self.0.fetch(LONG, sqlx::query(sql).bind(buckets)).await?)
    }

    /// The segment that holds this op, or else the next one.
    pub async fn segment_from(&mut self, bucket: BucketKey, op: OpId) -> Result<Option<Stored>, Error> {
        let sql = "SELECT last_op, checksum, bucket, body FROM sakia.segments
            WHERE bucket = $1 AND last_op >= $2 ORDER BY last_op LIMIT 1";
        self.0.fetch(LONG, sqlx::query(sql).bind(bucket.0).bind(op)).await?.first().map(rows::stored).transpose()
    }

    pub async fn compaction_backlog(&mut self) -> Result<Backlog, Error> {
        let sql = "SELECT floor, surveyed < floor OR EXISTS (SELECT FROM sakia.chores WHERE due_at <= now())
            OR EXISTS (SELECT FROM sakia.write_checkpoints WHERE expires_at < now())
            OR EXISTS (SELECT FROM sakia.lookups WHERE removed_op <= floor) FROM sakia.state";
        let row = self.0.fetch(LONG, sqlx::query(sql)).await?.pop().ok_or(Error::Damaged("state"))?;
        Ok(Backlog { floor: row.try_get(0)?, has_work: row.try_get(1)? })
    }

    /// Plans some due chores, or with `all` any chores. The survey must have reached the floor.
    pub async fn jobs(&mut self, all: bool) -> Result<Vec<Job>, Error> {
        // The window takes whole buckets until about 4 MB of superseded ids and segment rows.
        let sql = "SELECT s.last_op, s.checksum, s.count, s.live, c.bucket, s.size, s.puts, s.removes, s.moves, s.supersedes
            FROM (SELECT bucket, sum(superseded + segments * 16) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM (SELECT * FROM sakia.chores WHERE due_at <= CASE WHEN $1 THEN 'infinity' ELSE now() END
                    ORDER BY due_at LIMIT 250) due) c
            LEFT JOIN sakia.segments s ON s.bucket = c.bucket AND s.last_op <= (SELECT floor FROM sakia.state)
            WHERE coalesce(before, 0) < 500000 ORDER BY c.bucket, s.last_op";
        let mut buckets: Vec<(BucketKey, Vec<Outline>)> = Vec::new();
        for row in self.0.fetch(LONG, sqlx::query(sql).bind(all)).await? {
            let bucket = row.try_get("bucket")?;
            if buckets.last().is_none_or(|(last, _)| *last != bucket) {
                buckets.push((bucket, Vec::new()));
            }
            if let (Some(size), Some((_, outlines))) = (row.try_get(5)?, buckets.last_mut()) {
                let tally = Tally { size, puts: row.try_get(6)?, removes: row.try_get(7)?, moves: row.try_get(8)? };
                outlines.push(Outline { state: rows::bucket_state(&row)?, tally, supersedes: row.try_get(9)? });
            }
        }
        Ok(buckets.into_iter().map(|(bucket, outlines)| Job::new(bucket, outlines)).collect())
    }

    /// The segments of each run.
    pub async fn runs(&mut self, runs: &[Run]) -> Result<Vec<Vec<Stored>>, Error> {
        let sql = "SELECT s.last_op, s.checksum, s.bucket, s.body, r.n
            FROM unnest($1::bytea[], $2::bigint[], $3::bigint[]) WITH ORDINALITY r(bucket, first, last, n)
            JOIN sakia.segments s ON s.bucket = r.bucket AND s.last_op BETWEEN r.first AND r.last ORDER BY r.n, s.last_op";
        let buckets: Vec<[u8; 20]> = runs.iter().map(|run| run.bucket.0).collect();
        let (firsts, lasts): (Vec<OpId>, Vec<OpId>) = runs.iter().map(|run| (run.first, run.last)).unzip();
        let mut segments = vec![Vec::new(); runs.len()];
        for row in self.0.fetch(LONG, sqlx::query(sql).bind(buckets).bind(firsts).bind(lasts)).await? {
            segments[row.try_get::<i64, _>(4)? as usize - 1].push(rows::stored(&row)?);
        }
        Ok(segments)
    }
}

fn document(bytes: &[u8]) -> Result<DocumentKey, Error> {
    DocumentKey::from_bytes(bytes).ok_or(Error::Damaged("ledger data"))
}
