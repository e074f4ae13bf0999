//! Storing a batch: its ops, ledger, lookups and progress, with the position that they lead to, in one transaction.

use sqlx::{Connection, PgConnection, Row, types::Json};

use super::{
    lease::Lease,
    ledger::{LedgerChange, LedgerWrites},
    lookups::LookupWrites,
    position::Position,
    views,
};
use crate::{
    error::Error,
    format::{collection::Collection, report::Report, segment::Segment},
    ids::{CommitNumber, DeviceKey, Version, WriteCheckpoint},
    postgres::{LONG, Query, copy, within},
};

/// From here `COPY` repays its round trips.
const COPY_FROM_ROWS: usize = 200;

#[derive(Default)]
pub struct Commit {
    pub position: Position,
    pub report: Report,
    /// Whether the position becomes the checkpoint.
    pub publish: bool,
    /// The deployment that becomes active with that checkpoint, unless it has been cancelled or superseded.
    pub activate: Option<Version>,
    /// The write checkpoints that the checkpoint reaches.
    pub reached: Vec<(DeviceKey, WriteCheckpoint)>,
    pub segments: Vec<Segment>,
    pub ledger: LedgerWrites,
    pub lookups: LookupWrites,
    pub collections: Vec<Collection>,
}

/// One statement, so that a small batch costs one round trip. Nothing happens unless the swap does.
const STORE: &str = "
    WITH swap AS (
        UPDATE sakia.state SET commit = commit + 1, committed_at = now(), last_op = $3, epoch = $4, lsn = $5,
            identity = $6, publish_after = $7, activate_after = $8, report = $9,
            checkpoint_commit = CASE WHEN $10 THEN commit + 1 ELSE checkpoint_commit END,
            checkpoint_op = CASE WHEN $10 THEN $3 ELSE checkpoint_op END,
            checkpoint_lsn = CASE WHEN $10 THEN $5 ELSE checkpoint_lsn END,
            checkpoint_at = CASE WHEN $10 THEN now() ELSE checkpoint_at END
        WHERE lease = $1 AND commit = $2 RETURNING commit
    ), reached AS (
        UPDATE sakia.write_checkpoints w SET reached = r.number, reached_commit = (SELECT commit FROM swap)
        FROM unnest($12::bytea[], $13::bigint[]) r(key, number)
        WHERE EXISTS (TABLE swap) AND w.key = r.key AND w.reached < r.number AND r.number <= w.number
    ), segments AS (
        INSERT INTO sakia.segments SELECT last_op, count, live, checksum, size, puts, removes, 0, announced, bucket, supersedes, body
        FROM unnest($14::bigint[], $15::bigint[], $16::bigint[], $17::int[], $18::int[], $19::int[], $20::int[], $21::boolean[],
            $22::bytea[], $23::bytea[], $24::bytea[]) s(last_op, count, live, checksum, size, puts, removes, announced, bucket, supersedes, body)
        WHERE EXISTS (TABLE swap)
    ), inserted AS (
        INSERT INTO sakia.ledger SELECT * FROM unnest($25::int[], $26::int[], $27::bytea[], $28::bytea[], $29::bytea[])
        WHERE EXISTS (TABLE swap)
    ), updated AS (
        UPDATE sakia.ledger l SET generation = u.generation, entries = u.entries, problem = u.problem
        FROM unnest($30::int[], $31::int[], $32::bytea[], $33::bytea[], $34::bytea[]) u(view, generation, document, entries, problem)
        WHERE EXISTS (TABLE swap) AND l.document = u.document AND l.view = u.view
    ), deleted AS (
        DELETE FROM sakia.ledger l USING unnest($35::int[], $36::bytea[]) d(view, document)
        WHERE EXISTS (TABLE swap) AND l.document = d.document AND l.view = d.view
    ), added AS (
        INSERT INTO sakia.lookups (key, added_op, announced, value)
        SELECT * FROM unnest($37::bytea[], $38::bigint[], $39::boolean[], $40::bytea[]) WHERE EXISTS (TABLE swap)
    ), removed AS (
        UPDATE sakia.lookups l SET removed_op = r.op FROM unnest($41::bytea[], $42::bigint[], $43::bigint[]) r(key, added_op, op)
        WHERE EXISTS (TABLE swap) AND l.key = r.key AND l.added_op = r.added_op
    )
    SELECT commit, CASE WHEN $11 THEN pg_notify('sakia_checkpoints', '') END FROM swap";

impl Lease {
    pub async fn commit(&mut self, commit: &Commit) -> Result<(), Error> {
        assert!(commit.publish || commit.reached.is_empty() && commit.activate.is_none());
        let is_bulk = commit.ledger.len() + commit.segments.len() >= COPY_FROM_ROWS;
        let is_news =
            commit.position.last_op > self.checkpoint_op || !commit.reached.is_empty() || commit.activate.is_some();
        let store = commit.statement(self, commit.publish && is_news, is_bulk);
        let connection = &mut self.connection;
        self.commit = within(LONG, async {
            if !is_bulk && commit.collections.is_empty() && commit.activate.is_none() {
                return swap(connection, store).await;
            }
            let mut transaction = connection.begin().await?;
            let number = swap(&mut transaction, store).await?;
            if is_bulk {
                copy::segments(&mut transaction, &commit.segments).await?;
                commit.ledger.copy_inserts(&mut transaction).await?;
            }
            if !commit.collections.is_empty() {
                save_collections(&commit.collections).execute(&mut *transaction).await?;
            }
            if let Some(version) = commit.activate {
                views::activate(&mut transaction, version).await?;
            }
            transaction.commit().await?;
            Ok(number)
        })
        .await?;
        if commit.publish {
            self.checkpoint_op = commit.position.last_op;
        }
        Ok(())
    }
}

async fn swap(connection: &mut PgConnection, store: Query<'_>) -> Result<CommitNumber, Error> {
    // Not `fetch_optional`, which returns before the statement has committed.
    Ok(store.fetch_all(connection).await?.first().ok_or(Error::LeaseLost)?.try_get(0)?)
}

fn save_collections(collections: &[Collection]) -> Query<'_> {
    let sql = "INSERT INTO sakia.collections SELECT * FROM jsonb_populate_recordset(NULL::sakia.collections, $1)
        ON CONFLICT (id) DO UPDATE SET (uuid, views, generation, reconcile)
            = (excluded.uuid, excluded.views, excluded.generation, excluded.reconcile)";
    sqlx::query(sql).bind(Json(collections))
}

fn column<T, U>(rows: impl IntoIterator<Item = T>, value: impl Fn(T) -> U) -> Vec<U> {
    rows.into_iter().map(value).collect()
}

impl Commit {
    /// Whether it holds nothing but the position and the report.
    pub fn is_empty(&self) -> bool {
        let has_rows = !(self.segments.is_empty() && self.ledger.is_empty() && self.lookups.is_empty());
        !has_rows && self.reached.is_empty() && self.collections.is_empty() && self.activate.is_none()
    }

    /// In a bulk commit, segments and new ledger rows are left to `COPY`.
    fn statement(&self, lease: &Lease, notify: bool, is_bulk: bool) -> Query<'_> {
        let Self { position, ledger, lookups, .. } = self;
        let segments = if is_bulk { &[][..] } else { &self.segments };
        let mut query = sqlx::query(STORE)
            .bind(lease.token)
            .bind(lease.commit)
            .bind(position.last_op)
            .bind(position.epoch)
            .bind(&position.lsn)
            .bind(&position.identity)
            .bind(position.publish_after as i64)
            .bind(position.activate_after as i64)
            .bind(Json(&self.report))
            .bind(self.publish)
            .bind(notify)
            .bind(column(&self.reached, |(key, _)| key.0))
            .bind(column(&self.reached, |(_, number)| *number))
            .bind(column(segments, |segment| segment.state.last_op))
            .bind(column(segments, |segment| segment.state.count))
            .bind(column(segments, |segment| segment.state.live))
            .bind(column(segments, |segment| segment.state.checksum.0 as i32))
            .bind(column(segments, |segment| segment.tally.size))
            .bind(column(segments, |segment| segment.tally.puts))
            .bind(column(segments, |segment| segment.tally.removes))
            .bind(column(segments, |segment| segment.announced))
            .bind(column(segments, |segment| segment.bucket.0))
            .bind(column(segments, |segment| segment.supersedes.as_deref()))
            .bind(column(segments, |segment| &segment.body[..]));
        for (kind, limit) in
            [(LedgerChange::Insert, if is_bulk { 0 } else { usize::MAX }), (LedgerChange::Update, usize::MAX)]
        {
            let rows = ledger.of(kind).take(limit);
            query = query
                .bind(column(rows.clone(), |row| row.view))
                .bind(column(rows.clone(), |row| row.generation))
                .bind(column(rows.clone(), |row| row.document.as_bytes()))
                .bind(column(rows.clone(), |row| ledger.entries(row)))
                .bind(column(rows, |row| row.problem.as_deref()));
        }
        query
            .bind(column(ledger.of(LedgerChange::Delete), |row| row.view))
            .bind(column(ledger.of(LedgerChange::Delete), |row| row.document.as_bytes()))
            .bind(&lookups.added_keys)
            .bind(&lookups.added_ops)
            .bind(&lookups.added_announced)
            .bind(&lookups.added_values)
            .bind(&lookups.removed_keys)
            .bind(&lookups.removed_added_ops)
            .bind(&lookups.removed_ops)
    }
}
