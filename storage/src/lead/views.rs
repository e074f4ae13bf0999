//! Giving deployments their views, activating them, and retiring views.

use sqlx::PgConnection;

use super::lease::Lease;
use crate::{
    error::Error,
    format::deployment::Deployment,
    ids::{Version, ViewId},
    postgres::{LONG, within},
};

/// A view that a deployment needs.
pub struct NewView {
    pub identity: [u8; 32],
    /// Used if no live or building view has that identity.
    pub name: String,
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

    pub async fn reject(&mut self, version: Version, error: &str) -> Result<(), Error> {
        let sql = "UPDATE sakia.deployments SET state = 'failed', error = $2 WHERE version = $1 AND state IN ('requested', 'building')";
        self.write(vec![sqlx::query(sql).bind(version).bind(error.replace('\0', " "))]).await.map(drop)
    }

    /// Retires the views that are not among `used`.
    pub async fn retire_other_views(&mut self, used: &[ViewId]) -> Result<(), Error> {
        self.write(vec![sqlx::query(RETIRE).bind(used)]).await.map(drop)
    }
}

/// Does nothing if the deployment is no longer building.
pub(crate) async fn activate(connection: &mut PgConnection, version: Version) -> Result<(), Error> {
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
