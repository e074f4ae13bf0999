//! Deployments and their views.
//!
//! Anyone requests a deployment. The leader adopts it, which gives it views, and activates it once they are built.

use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, Row, postgres::PgRow, types::Json};

use crate::{
    Error, Lease, Storage, ViewId,
    connection::{LONG, within},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeploymentState {
    Requested,
    Building,
    Active,
    /// It was active once.
    Replaced,
    /// A later request came before it was active.
    Superseded,
    Cancelled,
    /// The leader could not compile it.
    Failed,
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub version: i32,
    pub rules: String,
    /// Who asked for it.
    pub origin: String,
    /// Whether it builds all its views anew.
    pub rebuild: bool,
    pub state: DeploymentState,
    /// The stored view for each view of the compiled rules, in their order. Empty until it is adopted.
    pub views: Vec<ViewId>,
    pub error: Option<String>,
    pub requested_at_ms: i64,
    pub activated_at_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ViewState {
    Building,
    Live,
    Retired,
}

#[derive(Clone, Debug)]
pub struct View {
    pub id: ViewId,
    pub identity: [u8; 32],
    /// What the names of its buckets start with.
    pub name: String,
    pub state: ViewState,
}

/// A view that a deployment needs.
pub struct NewView {
    pub identity: [u8; 32],
    /// Used if no live or building view has that identity.
    pub name: String,
}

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

impl Storage {
    /// The whole history, newest first.
    pub async fn deployments(&self) -> Result<Vec<Deployment>, Error> {
        self.fetch(|| sqlx::query(select!("ORDER BY version DESC"))).await?.iter().map(deployment).collect()
    }

    pub async fn deployment(&self, version: i32) -> Result<Option<Deployment>, Error> {
        self.fetch(|| sqlx::query(select!("WHERE version = $1")).bind(version))
            .await?
            .first()
            .map(deployment)
            .transpose()
    }

    /// The active deployment, and the one in progress.
    pub async fn current_deployments(&self) -> Result<(Option<Deployment>, Option<Deployment>), Error> {
        let sql = select!("WHERE state IN ('active', 'requested', 'building') ORDER BY version");
        let (mut active, mut next) = (None, None);
        for row in self.fetch(|| sqlx::query(sql)).await? {
            let deployment = deployment(&row)?;
            let slot = if deployment.state == DeploymentState::Active { &mut active } else { &mut next };
            *slot = Some(deployment);
        }
        Ok((active, next))
    }

    /// Supersedes any deployment in progress, and returns the new version.
    pub async fn request_deployment(&self, rules: &str, origin: &str, rebuild: bool) -> Result<i32, Error> {
        let sql = "WITH earlier AS (UPDATE sakia.deployments SET state = 'superseded' WHERE state IN ('requested', 'building'))
            INSERT INTO sakia.deployments (rules, origin, rebuild) VALUES ($1, $2, $3) RETURNING version, pg_notify('sakia_inbox', '')";
        Ok(self.fetch_one(|| sqlx::query(sql).bind(rules.as_bytes()).bind(origin).bind(rebuild)).await?.try_get(0)?)
    }

    /// Returns the version that was in progress, if one was.
    pub async fn cancel_deployment(&self) -> Result<Option<i32>, Error> {
        let sql = "UPDATE sakia.deployments SET state = 'cancelled' WHERE state IN ('requested', 'building')
            RETURNING version, pg_notify('sakia_inbox', '')";
        Ok(self.fetch(|| sqlx::query(sql)).await?.last().map(|row| row.try_get(0)).transpose()?)
    }

    /// Retired views are listed until all their data is deleted.
    pub async fn views(&self) -> Result<Vec<View>, Error> {
        let rows = self
            .fetch(|| sqlx::query("SELECT id, identity, name, to_jsonb(state) FROM sakia.views ORDER BY id"))
            .await?;
        rows.iter()
            .map(|row| {
                let state = row.try_get::<Json<_>, _>(3)?.0;
                Ok(View { id: row.try_get(0)?, identity: row.try_get(1)?, name: row.try_get(2)?, state })
            })
            .collect()
    }
}

/// Retires every view but those in `$1`.
const RETIRE: &str = "
    UPDATE sakia.views v SET state = 'retired', collections = ARRAY(SELECT id FROM sakia.collections WHERE v.id = ANY(views))
    WHERE state <> 'retired' AND id <> ALL($1)";

impl Lease {
    /// Gives a requested deployment its views, reusing those that exist unless it is a rebuild.
    pub async fn adopt(&mut self, deployment: &Deployment, views: &[NewView]) -> Result<(), Error> {
        let view_id = "WITH kept AS (SELECT max(id) AS id FROM sakia.views WHERE identity = $1 AND state <> 'retired' AND NOT $3
                    GROUP BY state ORDER BY state DESC LIMIT 1),
                made AS (INSERT INTO sakia.views (identity, name) SELECT $1, $2 WHERE NOT EXISTS (TABLE kept) RETURNING id)
            TABLE kept UNION ALL TABLE made";
        let adopt = "UPDATE sakia.deployments SET state = CASE WHEN version = $1 THEN 'building' ELSE 'superseded' END,
                views = CASE WHEN version = $1 THEN $2 ELSE views END
            WHERE version <= $1 AND state IN ('requested', 'building')";
        within(LONG, async {
            let mut transaction = self.begin().await?;
            let mut ids: Vec<ViewId> = Vec::new();
            for view in views {
                let query = sqlx::query_scalar(view_id).bind(view.identity).bind(&view.name).bind(deployment.rebuild);
                ids.push(query.fetch_one(&mut *transaction).await?);
            }
            sqlx::query(adopt).bind(deployment.version).bind(ids).execute(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }

    pub async fn reject(&mut self, version: i32, error: &str) -> Result<(), Error> {
        let sql = "UPDATE sakia.deployments SET state = 'failed', error = $2 WHERE version = $1 AND state IN ('requested', 'building')";
        self.write(vec![sqlx::query(sql).bind(version).bind(error.replace('\0', " "))]).await.map(drop)
    }

    /// Retires the views that are not among `used`.
    pub async fn retire_other_views(&mut self, used: &[ViewId]) -> Result<(), Error> {
        self.write(vec![sqlx::query(RETIRE).bind(used)]).await.map(drop)
    }
}

/// Does nothing if the deployment is no longer building.
pub(crate) async fn activate(connection: &mut PgConnection, version: i32) -> Result<(), Error> {
    let sql = "WITH new AS (UPDATE sakia.deployments SET state = 'active', activated_at = now()
                WHERE version = $1 AND state = 'building' RETURNING views),
            old AS (UPDATE sakia.deployments SET state = 'replaced' WHERE state = 'active' AND EXISTS (TABLE new)),
            live AS (UPDATE sakia.views SET state = 'live' FROM new WHERE id = ANY(new.views))
        UPDATE sakia.state SET deployment = $1 FROM new RETURNING new.views";
    let views: Option<Vec<ViewId>> = sqlx::query_scalar(sql).bind(version).fetch_optional(&mut *connection).await?;
    if let Some(views) = views {
        sqlx::query(RETIRE).bind(views).execute(connection).await?;
    }
    Ok(())
}
