//! Storing a commit. A small one is a single statement, so that it costs one round trip.

use sqlx::{Connection, Encode, PgConnection, Postgres, QueryBuilder, Type, types::Json};

use super::{
    commit::{Commit, DeploymentStep, NewCheckpoint, Publication, Writes},
    ledger::LedgerWrites,
    lookups::LookupWrites,
    views,
};
use crate::{
    error::Error,
    format::segment::Segment,
    ids::{CommitNumber, LeaseToken, OpId},
    postgres::copy,
};

/// From here `COPY` repays its round trips.
const COPY_FROM_ROWS: usize = 200;

/// The state that the commit follows.
pub(super) struct Swap {
    pub token: LeaseToken,
    pub commit: CommitNumber,
    pub checkpoint_op: OpId,
}

pub(super) async fn store(connection: &mut PgConnection, commit: &Commit, swap: Swap) -> Result<(), Error> {
    let Writes { segments, ledger, lookups, .. } = &commit.writes;
    let is_bulk = ledger.inserted().count() + segments.len() >= COPY_FROM_ROWS;
    let checkpoint = if let Publication::New(checkpoint) = &commit.publication { Some(checkpoint) } else { None };
    let step = checkpoint.and_then(|checkpoint| checkpoint.step);

    let mut statement = Statement::swap(commit, &swap);
    if !is_bulk {
        statement.insert_segments(segments);
        statement.insert_ledger(ledger);
    }
    statement.change_ledger(ledger);
    statement.change_lookups(lookups);
    statement.change_index(&commit.writes);
    statement.change_staged(&commit.writes);
    statement.save_collections(commit);
    if let Some(checkpoint) = checkpoint {
        statement.reach_write_checkpoints(checkpoint);
    }
    if commit.concerns_clients(swap.checkpoint_op) {
        statement.0.push(" SELECT pg_notify('sakia_checkpoints', ").push_bind(swap.token).push("::text) FROM swap");
    } else {
        statement.0.push(" TABLE swap");
    }
    if !is_bulk && step.is_none() {
        return statement.run(connection).await;
    }

    let mut transaction = connection.begin().await?;
    statement.run(&mut transaction).await?;
    if is_bulk {
        copy::segments(&mut transaction, segments).await?;
        ledger.copy_inserted(&mut transaction).await?;
    }
    match step {
        Some(DeploymentStep::Switch(version)) => views::switch(&mut transaction, version).await?,
        Some(DeploymentStep::Activate(version)) => views::activate(&mut transaction, version).await?,
        None => {}
    }
    Ok(transaction.commit().await?)
}

/// `WITH swap AS (...), ...`. Every other part reads `swap`, so nothing happens unless that does.
struct Statement(QueryBuilder<Postgres>);

impl Statement {
    fn swap(commit: &Commit, swap: &Swap) -> Self {
        let position = &commit.position;
        let mut sql =
            QueryBuilder::new("WITH swap AS (UPDATE sakia.state SET commit = commit + 1, committed_at = now()");
        sql.push(", last_op = ").push_bind(commit.last_op);
        sql.push(", epoch = ").push_bind(position.epoch);
        sql.push(", lsn = ").push_bind(&position.lsn);
        sql.push(", identity = ").push_bind(&position.identity);
        sql.push(", publish_after = ").push_bind(position.publish_after as i64);
        sql.push(", activate_after = ").push_bind(position.switch_after as i64);
        sql.push(", reported_at = now(), report = ").push_bind(Json(&commit.report));
        if !matches!(commit.publication, Publication::None) {
            sql.push(", checkpoint_commit = commit + 1, checkpoint_op = ").push_bind(commit.last_op);
        }
        if matches!(commit.publication, Publication::New(_)) {
            sql.push(", checkpoint_at = now(), checkpoint_lsn = ").push_bind(&position.lsn);
        }
        sql.push(" WHERE lease = ").push_bind(swap.token);
        sql.push(" AND commit = ").push_bind(swap.commit);
        sql.push(" RETURNING commit)");
        Self(sql)
    }

    fn insert_segments(&mut self, segments: &[Segment]) {
        self.rows("new_segments", segments.iter())
            .column("bucket", |segment| segment.bucket)
            .column("last_op", |segment| segment.state.last_op)
            .column("count", |segment| segment.state.count)
            .column("live", |segment| segment.state.live)
            .column("checksum", |segment| segment.state.checksum.0 as i32)
            .column("size", |segment| segment.tally.size)
            .column("puts", |segment| segment.tally.puts)
            .column("removes", |segment| segment.tally.removes)
            .column("moves", |segment| segment.tally.moves)
            .column("announced", |segment| segment.announced)
            .column("supersedes", |segment| segment.supersedes.as_deref())
            .column("body", |segment| &segment.body[..])
            .insert("sakia.segments", "");
    }

    fn insert_ledger(&mut self, ledger: &LedgerWrites) {
        self.rows("new_ledger", ledger.inserted())
            .column("document", |row| row.document.as_bytes())
            .column("view", |row| row.view)
            .column("generation", |row| row.generation)
            .column("entries", |row| &row.entries[..])
            .column("problem", |row| row.problem.as_deref())
            .column("due", |row| row.due.as_ref().map(|due| due.second))
            .column("id", |row| row.due.as_ref().map(|due| &due.id[..]))
            .insert("sakia.ledger", "");
    }

    fn change_ledger(&mut self, ledger: &LedgerWrites) {
        self.rows("updated", ledger.updated())
            .column("document", |row| row.document.as_bytes())
            .column("view", |row| row.view)
            .column("generation", |row| row.generation)
            .column("entries", |row| &row.entries[..])
            .column("problem", |row| row.problem.as_deref())
            .column("due", |row| row.due.as_ref().map(|due| due.second))
            .column("id", |row| row.due.as_ref().map(|due| &due.id[..]))
            .apply(
                "UPDATE sakia.ledger l
                 SET generation = u.generation, entries = u.entries, problem = u.problem, due = u.due, id = u.id
                 FROM updated u WHERE l.document = u.document AND l.view = u.view",
            );
        self.rows("deleted", ledger.deleted())
            .column("document", |(document, _)| document.as_bytes())
            .column("view", |(_, view)| *view)
            .apply("DELETE FROM sakia.ledger l USING deleted d WHERE l.document = d.document AND l.view = d.view");
        self.rows("new_packs", ledger.packs.kept())
            .column("first", |(first, _)| first.as_bytes())
            .column("body", |(_, body)| body)
            .insert("sakia.packs", "ON CONFLICT (first) DO UPDATE SET body = excluded.body");
        self.rows("emptied", ledger.packs.deleted())
            .column("first", |first| first.as_bytes())
            .apply("DELETE FROM sakia.packs p USING emptied e WHERE p.first = e.first");
    }

    fn change_lookups(&mut self, lookups: &LookupWrites) {
        self.rows("added", lookups.added())
            .column("key", |added| added.key)
            .column("added_op", |added| added.op)
            .column("removed_op", |added| added.removed_op)
            .column("announced", |added| added.is_announced)
            .column("value", |added| &added.value[..])
            .insert("sakia.lookups", "");
        self.rows("removed", lookups.removed())
            .column("key", |removed| removed.key)
            .column("added_op", |removed| removed.added_op)
            .column("op", |removed| removed.op)
            .apply("UPDATE sakia.lookups l SET removed_op = r.op FROM removed r WHERE l.key = r.key AND l.added_op = r.added_op");
    }

    fn change_index(&mut self, Writes { index, stale, .. }: &Writes) {
        self.rows("new_index", index.kept())
            .column("bound", |(bound, _)| bound)
            .column("body", |(_, body)| body)
            .insert("sakia.index_packs", "ON CONFLICT (bound) DO UPDATE SET body = excluded.body");
        self.rows("emptied_index", index.deleted())
            .column("bound", |bound| bound)
            .apply("DELETE FROM sakia.index_packs p USING emptied_index e WHERE p.bound = e.bound");
        self.rows("marked", stale.marked.iter()).column("prefix", |prefix| &prefix[..]).apply(
            "INSERT INTO sakia.stale (prefix, commit) SELECT prefix, (TABLE swap) FROM marked
             ON CONFLICT (prefix) DO UPDATE SET after = '', commit = excluded.commit",
        );
        self.rows("advanced", stale.advanced.iter())
            .column("prefix", |stale| &stale.prefix[..])
            .column("commit", |stale| stale.commit)
            .column("after", |stale| &stale.after[..])
            .apply("UPDATE sakia.stale s SET after = a.after FROM advanced a WHERE s.prefix = a.prefix AND s.commit = a.commit");
        self.rows("finished", stale.finished.iter())
            .column("prefix", |stale| &stale.prefix[..])
            .column("commit", |stale| stale.commit)
            .apply("DELETE FROM sakia.stale s USING finished f WHERE s.prefix = f.prefix AND s.commit = f.commit");
    }

    fn change_staged(&mut self, writes: &Writes) {
        self.rows("new_staged", writes.staged.iter())
            .column("document", |staged| staged.key.as_bytes())
            .column("id", |staged| &staged.id[..])
            .insert("sakia.staged", "ON CONFLICT DO NOTHING");
        self.rows("unstaged", writes.unstaged.iter())
            .column("document", |key| key.as_bytes())
            .apply("DELETE FROM sakia.staged s USING unstaged u WHERE s.document = u.document");
    }

    fn save_collections(&mut self, commit: &Commit) {
        self.rows("saved", commit.collections.iter()).column("record", Json).apply(
            "INSERT INTO sakia.collections SELECT c.* FROM saved, jsonb_populate_record(NULL::sakia.collections, record) c
             ON CONFLICT (id) DO UPDATE SET uuid = excluded.uuid, views = excluded.views,
                 generation = excluded.generation, reconcile = excluded.reconcile, comparison = excluded.comparison",
        );
    }

    fn reach_write_checkpoints(&mut self, checkpoint: &NewCheckpoint) {
        self.rows("reached", checkpoint.reached.iter())
            .column("key", |(device, _)| *device)
            .column("number", |(_, number)| *number)
            .apply(
                "UPDATE sakia.write_checkpoints w SET reached = r.number, reached_commit = (SELECT commit FROM swap)
                 FROM reached r WHERE w.key = r.key AND w.reached < r.number AND r.number <= w.number",
            );
    }

    fn rows<I: Iterator + Clone>(&mut self, name: &'static str, rows: I) -> Rows<'_, I> {
        let sql = rows.clone().next().is_some().then(|| self.0.push(format_args!(", {name} AS (SELECT ")));
        Rows { sql, name, rows, columns: Vec::new() }
    }

    async fn run(mut self, connection: &mut PgConnection) -> Result<(), Error> {
        // Not `fetch_optional`, which returns before the statement has committed.
        if self.0.build().fetch_all(connection).await?.is_empty() { Err(Error::LeaseLost) } else { Ok(()) }
    }
}

/// A table of the statement's own, bound as one array for each column.
struct Rows<'a, I> {
    /// `None` if there are no rows, so that the statement leaves this part out.
    sql: Option<&'a mut QueryBuilder<Postgres>>,
    name: &'static str,
    rows: I,
    columns: Vec<&'static str>,
}

impl<I: Iterator + Clone> Rows<'_, I> {
    fn column<'t, T>(mut self, name: &'static str, value: impl Fn(I::Item) -> T) -> Self
    where
        Vec<T>: Encode<'t, Postgres> + Type<Postgres>,
    {
        if let Some(sql) = &mut self.sql {
            sql.push(if self.columns.is_empty() { "unnest(" } else { ", unnest(" });
            sql.push_bind(self.rows.clone().map(value).collect::<Vec<T>>()).push(format_args!(") AS {name}"));
            self.columns.push(name);
        }
        self
    }

    fn insert(self, table: &str, on_conflict: &str) {
        let change = format!("INSERT INTO {table} ({}) TABLE {} {on_conflict}", self.columns.join(", "), self.name);
        self.apply(&change);
    }

    /// `change` reads the rows by their name.
    fn apply(self, change: &str) {
        if let Some(sql) = self.sql {
            sql.push(format_args!(" WHERE EXISTS (TABLE swap)), apply_{} AS ({change})", self.name));
        }
    }
}
