//! Reading what is deployed, and how replication fares.

use sqlx::{Row, postgres::PgRow, types::Json};

use super::status::{BucketSize, ServerFacts, Sizes, Status};
use crate::{
    devices::has_earlier_api,
    error::Error,
    format::{
        collection::Collection,
        deployment::{Binding, Deployment, DeploymentState, View},
        report::Problem,
    },
    ids::{Version, ViewId},
    postgres::Pool,
};

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT version, rules, origin, rebuild, edits_in_place, to_jsonb(state) AS state_name, views, identities, error,
                (extract(epoch FROM requested_at) * 1000)::bigint AS requested_at_ms,
                (extract(epoch FROM activated_at) * 1000)::bigint AS activated_at_ms
             FROM sakia.deployments ",
            $rest
        )
    };
}

fn deployment(row: &PgRow) -> Result<Deployment, Error> {
    let views: Vec<ViewId> = row.try_get("views")?;
    let identities: Vec<[u8; 32]> = row.try_get("identities")?;
    Ok(Deployment {
        version: row.try_get("version")?,
        rules: String::from_utf8(row.try_get("rules")?).map_err(|_| Error::Damaged("rule text"))?,
        origin: row.try_get("origin")?,
        rebuild: row.try_get("rebuild")?,
        edits_in_place: row.try_get("edits_in_place")?,
        state: row.try_get::<Json<_>, _>("state_name")?.0,
        views: identities.into_iter().zip(views).map(|(identity, view)| Binding { identity, view }).collect(),
        error: row.try_get("error")?,
        requested_at_ms: row.try_get("requested_at_ms")?,
        activated_at_ms: row.try_get("activated_at_ms")?,
    })
}

fn view(row: &PgRow) -> Result<View, Error> {
    Ok(View {
        id: row.try_get("id")?,
        identity: row.try_get("identity")?,
        evaluator: row.try_get("evaluator")?,
        name: row.try_get("name")?,
        state: row.try_get::<Json<_>, _>("state")?.0,
    })
}

/// Anyone may use it. It changes nothing.
#[derive(Clone)]
pub struct Inspector {
    pub(super) pool: Pool,
}

impl Inspector {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// The whole history, newest first.
    pub async fn deployments(&self) -> Result<Vec<Deployment>, Error> {
        self.pool.fetch(|| sqlx::query(select!("ORDER BY version DESC"))).await?.iter().map(deployment).collect()
    }

    pub async fn deployment(&self, version: Version) -> Result<Option<Deployment>, Error> {
        self.pool
            .fetch(|| sqlx::query(select!("WHERE version = $1")).bind(version))
            .await?
            .first()
            .map(deployment)
            .transpose()
    }

    /// The active deployment and those on their way, oldest first.
    pub async fn unfinished_deployments(&self) -> Result<Vec<Deployment>, Error> {
        let sql = select!("WHERE state IN ('requested', 'building', 'switching', 'active') ORDER BY version");
        self.pool.fetch(|| sqlx::query(sql)).await?.iter().map(deployment).collect()
    }

    /// The active deployment, and the newest one in progress.
    pub async fn current_deployments(&self) -> Result<(Option<Deployment>, Option<Deployment>), Error> {
        let mut unfinished = self.unfinished_deployments().await?;
        let active = unfinished.extract_if(.., |deployment| deployment.state == DeploymentState::Active).last();
        Ok((active, unfinished.pop()))
    }

    /// Whether an API process of an earlier release may still be running.
    pub async fn has_earlier_api(&self) -> Result<bool, Error> {
        let rows = self.pool.fetch(|| sqlx::query(concat!("SELECT WHERE ", has_earlier_api!()))).await?;
        Ok(!rows.is_empty())
    }

    /// Retired views are listed until all their data is deleted.
    pub async fn views(&self) -> Result<Vec<View>, Error> {
        let sql = "SELECT id, identity, evaluator, name, to_jsonb(state) AS state FROM sakia.views ORDER BY id";
        self.pool.fetch(|| sqlx::query(sql)).await?.iter().map(view).collect()
    }

    pub async fn collections(&self) -> Result<Vec<Collection>, Error> {
        let sql = "SELECT to_jsonb(c) AS record FROM sakia.collections c ORDER BY id";
        let rows = self.pool.fetch(|| sqlx::query(sql)).await?;
        rows.iter().map(|row| Ok(row.try_get::<Json<Collection>, _>("record")?.0)).collect()
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let sql = concat!(
            "SELECT (extract(epoch FROM now()) * 1000)::bigint AS now_ms,
                CASE WHEN ",
            crate::lead::has_leader!(),
            " THEN leader END AS leader, current_setting('transaction_read_only')::boolean AS is_read_only,
                greatest(extract(epoch FROM now() - reported_at) * 1000, 0)::bigint AS report_age_ms,
                (extract(epoch FROM committed_at) * 1000)::bigint AS committed_at_ms, epoch, lsn, deployment, checkpoint_op,
                checkpoint_lsn, (extract(epoch FROM checkpoint_at) * 1000)::bigint AS checkpoint_at_ms, floor, report,
                (SELECT coalesce(jsonb_agg(c ORDER BY id), '[]') FROM sakia.collections c 
                    WHERE reconcile IS NOT NULL OR NOT (comparison -> 'is_done')::boolean) AS reconciling,
                (SELECT count(DISTINCT document) FROM sakia.ledger WHERE problem IS NOT NULL
                    AND view = ANY(ARRAY(SELECT id FROM sakia.views WHERE state <> 'retired'))) AS problems
            FROM sakia.state"
        );
        let row = self.pool.fetch_one(|| sqlx::query(sql)).await?;
        Ok(Status {
            now_ms: row.try_get("now_ms")?,
            leader: row.try_get("leader")?,
            is_read_only: row.try_get("is_read_only")?,
            committed_at_ms: row.try_get("committed_at_ms")?,
            epoch: row.try_get("epoch")?,
            lsn: row.try_get("lsn")?,
            deployment: row.try_get("deployment")?,
            checkpoint_op: row.try_get("checkpoint_op")?,
            checkpoint_lsn: row.try_get("checkpoint_lsn")?,
            checkpoint_at_ms: row.try_get("checkpoint_at_ms")?,
            horizon: row.try_get("floor")?,
            report: row.try_get::<Json<_>, _>("report")?.0,
            report_age_ms: row.try_get::<i64, _>("report_age_ms")? as u64,
            reconciling: row.try_get::<Json<_>, _>("reconciling")?.0,
            problems: row.try_get("problems")?,
        })
    }

    pub async fn problems(&self, limit: usize) -> Result<Vec<Problem>, Error> {
        let sql = "WITH found AS MATERIALIZED (SELECT document, problem FROM sakia.ledger WHERE problem IS NOT NULL
                AND view = ANY(ARRAY(SELECT id FROM sakia.views WHERE state <> 'retired')))
            SELECT DISTINCT ON (document) problem FROM found ORDER BY document LIMIT $1";
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(limit as i64)).await?;
        rows.iter()
            .map(|row| serde_json::from_slice(row.try_get("problem")?).map_err(|_| Error::Damaged("ledger data")))
            .collect()
    }

    pub async fn sizes(&self) -> Result<Sizes, Error> {
        let sql = "SELECT pg_total_relation_size('sakia.segments') AS segments,
            pg_total_relation_size('sakia.lookups') AS lookups,
            pg_total_relation_size('sakia.ledger') + pg_total_relation_size('sakia.packs')
                + pg_total_relation_size('sakia.index_packs') AS ledger";
        let row = self.pool.fetch_one(|| sqlx::query(sql)).await?;
        Ok(Sizes {
            segments: row.try_get("segments")?,
            lookups: row.try_get("lookups")?,
            ledger: row.try_get("ledger")?,
        })
    }

    /// The live buckets with the most rows. This visits every bucket, so it is for a person who asks.
    pub async fn largest_buckets(&self, limit: usize) -> Result<Vec<BucketSize>, Error> {
        let sql = "WITH RECURSIVE heads AS (
                (SELECT bucket, last_op, live, count FROM sakia.segments ORDER BY bucket DESC, last_op DESC LIMIT 1)
                UNION ALL SELECT next.* FROM heads, LATERAL (SELECT bucket, last_op, live, count FROM sakia.segments
                    WHERE bucket < heads.bucket ORDER BY bucket DESC, last_op DESC LIMIT 1) next
            ), largest AS (
                SELECT heads.*, v.name FROM heads JOIN sakia.views v
                    ON v.id = ('x' || encode(substr(bucket, 1, 4), 'hex'))::bit(32)::int AND v.state = 'live'
                ORDER BY live DESC LIMIT $1
            )
            SELECT name, bucket AS key, live, count,
                (SELECT sum(pg_column_size(body))::bigint FROM sakia.segments WHERE bucket = largest.bucket) AS bytes
            FROM largest ORDER BY live DESC";
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(limit as i64)).await?;
        rows.iter()
            .map(|row| {
                Ok(BucketSize {
                    view: row.try_get("name")?,
                    key: row.try_get("key")?,
                    rows: row.try_get("live")?,
                    ops: row.try_get("count")?,
                    bytes: row.try_get("bytes")?,
                })
            })
            .collect()
    }

    pub async fn server(&self) -> Result<ServerFacts, Error> {
        let sql = "SELECT current_setting('server_version'), current_setting('server_version_num')::integer / 10000,
            current_setting('transaction_read_only')::boolean,
            coalesce(has_schema_privilege(to_regnamespace('sakia')::oid, 'CREATE'),
                has_database_privilege(current_database(), 'CREATE'))";
        let row = self.pool.fetch_one(|| sqlx::query(sql)).await?;
        let (version, major_version) = (row.try_get(0)?, row.try_get(1)?);
        Ok(ServerFacts { version, major_version, is_read_only: row.try_get(2)?, may_create: row.try_get(3)? })
    }
}
