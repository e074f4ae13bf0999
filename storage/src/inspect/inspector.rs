//! Reading what is deployed, and how replication fares.

use sqlx::{Row, postgres::PgRow, types::Json};

use super::{
    server::Server,
    status::{BucketSize, Sizes, Status},
};
use crate::{
    error::Error,
    format::{
        collection::Collection,
        deployment::{Deployment, DeploymentState, View},
        report::Problem,
    },
    ids::Version,
    postgres::Pool,
};

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT version, rules, origin, rebuild, to_jsonb(state), views, error,
                (extract(epoch FROM requested_at) * 1000)::bigint, (extract(epoch FROM activated_at) * 1000)::bigint
             FROM sakia.deployments ",
            $rest
        )
    };
}

fn deployment(row: &PgRow) -> Result<Deployment, Error> {
    Ok(Deployment {
        version: row.try_get(0)?,
        rules: String::from_utf8(row.try_get(1)?).map_err(|_| Error::Damaged("rule text"))?,
        origin: row.try_get(2)?,
        rebuild: row.try_get(3)?,
        state: row.try_get::<Json<_>, _>(4)?.0,
        views: row.try_get(5)?,
        error: row.try_get(6)?,
        requested_at_ms: row.try_get(7)?,
        activated_at_ms: row.try_get(8)?,
    })
}

/// Anyone may use it. It changes nothing.
#[derive(Clone)]
pub struct Inspector {
    pool: Pool,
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

    /// The active deployment, and the one in progress.
    pub async fn current_deployments(&self) -> Result<(Option<Deployment>, Option<Deployment>), Error> {
        let sql = select!("WHERE state IN ('active', 'requested', 'building') ORDER BY version");
        let (mut active, mut next) = (None, None);
        for row in self.pool.fetch(|| sqlx::query(sql)).await? {
            let deployment = deployment(&row)?;
            let slot = if deployment.state == DeploymentState::Active { &mut active } else { &mut next };
            *slot = Some(deployment);
        }
        Ok((active, next))
    }

    /// Retired views are listed until all their data is deleted.
    pub async fn views(&self) -> Result<Vec<View>, Error> {
        let rows = self
            .pool
            .fetch(|| sqlx::query("SELECT id, identity, name, to_jsonb(state) FROM sakia.views ORDER BY id"))
            .await?;
        rows.iter()
            .map(|row| {
                let state = row.try_get::<Json<_>, _>(3)?.0;
                Ok(View { id: row.try_get(0)?, identity: row.try_get(1)?, name: row.try_get(2)?, state })
            })
            .collect()
    }

    pub async fn collections(&self) -> Result<Vec<Collection>, Error> {
        let rows = self.pool.fetch(|| sqlx::query("SELECT to_jsonb(c) FROM sakia.collections c ORDER BY id")).await?;
        rows.iter().map(|row| Ok(row.try_get::<Json<Collection>, _>(0)?.0)).collect()
    }

    pub async fn status(&self) -> Result<Status, Error> {
        let sql = concat!(
            "SELECT (extract(epoch FROM now()) * 1000)::bigint AS now_ms,
                CASE WHEN committed_at > now() - interval '10 s' AND EXISTS (SELECT FROM ",
            crate::lead::holders!(),
            ") THEN leader END AS leader,
                (extract(epoch FROM committed_at) * 1000)::bigint AS committed_at_ms, epoch, lsn, deployment, checkpoint_op,
                checkpoint_lsn, (extract(epoch FROM checkpoint_at) * 1000)::bigint AS checkpoint_at_ms, floor, report,
                (SELECT coalesce(jsonb_agg(c ORDER BY id), '[]') FROM sakia.collections c WHERE reconcile IS NOT NULL) AS reconciling,
                (SELECT count(DISTINCT document) FROM sakia.ledger WHERE problem IS NOT NULL
                    AND view = ANY(ARRAY(SELECT id FROM sakia.views WHERE state <> 'retired'))) AS problems
            FROM sakia.state"
        );
        let row = self.pool.fetch_one(|| sqlx::query(sql)).await?;
        Ok(Status {
            now_ms: row.try_get("now_ms")?,
            leader: row.try_get("leader")?,
            committed_at_ms: row.try_get("committed_at_ms")?,
            epoch: row.try_get("epoch")?,
            lsn: row.try_get("lsn")?,
            deployment: row.try_get("deployment")?,
            checkpoint_op: row.try_get("checkpoint_op")?,
            checkpoint_lsn: row.try_get("checkpoint_lsn")?,
            checkpoint_at_ms: row.try_get("checkpoint_at_ms")?,
            floor: row.try_get("floor")?,
            report: row.try_get::<Json<_>, _>("report")?.0,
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
            .map(|row| serde_json::from_slice(row.try_get(0)?).map_err(|_| Error::Damaged("ledger data")))
            .collect()
    }

    pub async fn sizes(&self) -> Result<Sizes, Error> {
        let sql = "SELECT pg_total_relation_size('sakia.segments'), pg_total_relation_size('sakia.lookups'),
            pg_total_relation_size('sakia.ledger')";
        let row = self.pool.fetch_one(|| sqlx::query(sql)).await?;
        Ok(Sizes { segments: row.try_get(0)?, lookups: row.try_get(1)?, ledger: row.try_get(2)? })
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
            SELECT name, encode(bucket, 'hex'), live, count,
                (SELECT sum(pg_column_size(body))::bigint FROM sakia.segments WHERE bucket = largest.bucket)
            FROM largest ORDER BY live DESC";
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(limit as i64)).await?;
        rows.iter()
            .map(|row| {
                let (view, key) = (row.try_get(0)?, row.try_get(1)?);
                Ok(BucketSize { view, key, rows: row.try_get(2)?, ops: row.try_get(3)?, bytes: row.try_get(4)? })
            })
            .collect()
    }

    pub async fn server(&self) -> Result<Server, Error> {
        let sql = "SELECT current_setting('server_version'), current_setting('server_version_num')::integer / 10000,
            current_setting('transaction_read_only')::boolean,
            coalesce(has_schema_privilege(to_regnamespace('sakia')::oid, 'CREATE'),
                has_database_privilege(current_database(), 'CREATE'))";
        let row = self.pool.fetch_one(|| sqlx::query(sql)).await?;
        let (version, major_version) = (row.try_get(0)?, row.try_get(1)?);
        Ok(Server { version, major_version, is_read_only: row.try_get(2)?, may_create: row.try_get(3)? })
    }
}
