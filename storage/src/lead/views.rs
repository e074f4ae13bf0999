//! A deployment's way from requested to active, and the views that it takes and leaves.

use sqlx::{Executor, PgConnection};

use super::index;
use crate::{
    error::Error,
    format::deployment::Binding,
    ids::{Version, ViewId},
};

/// Where one of a deployment's plans is stored.
pub enum Placement {
    Existing(Binding),
    New { identity: [u8; 32], name: String },
}

pub(super) async fn adopt(
    connection: &mut PgConnection,
    version: Version,
    placements: &[Placement],
    evaluator: i32,
) -> Result<(), Error> {
    let create = "INSERT INTO sakia.views (identity, name, evaluator) VALUES ($1, $2, $3) RETURNING id";
    let mut bindings = Vec::new();
    for placement in placements {
        bindings.push(match placement {
            Placement::Existing(binding) => *binding,
            Placement::New { identity, name } => {
                let create = sqlx::query_scalar(create).bind(identity).bind(name).bind(evaluator);
                Binding { identity: *identity, view: create.fetch_one(&mut *connection).await? }
            }
        });
    }
    let adopt = "
        WITH earlier AS (UPDATE sakia.deployments SET state = 'superseded' WHERE version < $1 AND state IN ('requested', 'building'))
        UPDATE sakia.deployments SET state = 'building', views = $2, identities = $3, evaluator = $4
        WHERE version = $1 AND state = 'requested'";
    sqlx::query(adopt)
        .bind(version)
        .bind(bindings.iter().map(|binding| binding.view).collect::<Vec<_>>())
        .bind(bindings.iter().map(|binding| binding.identity).collect::<Vec<_>>())
        .bind(evaluator)
        .execute(&mut *connection)
        .await?;
    forget_comparisons(connection).await
}

pub(super) async fn forget_comparisons(connection: &mut PgConnection) -> Result<(), Error> {
    let sql = "DELETE FROM sakia.staged; UPDATE sakia.collections SET comparison = NULL WHERE comparison IS NOT NULL";
    connection.execute(sql).await?;
    Ok(())
}

pub(super) async fn reject(connection: &mut PgConnection, version: Version, error: &str) -> Result<(), Error> {
    let sql = "UPDATE sakia.deployments SET state = 'failed', error = $2 WHERE version = $1 AND state = 'requested'";
    sqlx::query(sql).bind(version).bind(error.replace('\0', " ")).execute(connection).await?;
    Ok(())
}

pub(super) async fn rebuild_edits(connection: &mut PgConnection, version: Version) -> Result<(), Error> {
    let sql = "UPDATE sakia.deployments SET state = 'requested', edits_in_place = false WHERE version = $1 AND state = 'building'";
    sqlx::query(sql).bind(version).execute(connection).await?;
    Ok(())
}

pub(super) async fn request_recheck(connection: &mut PgConnection) -> Result<(), Error> {
    // The lock keeps it from superseding a request that is made at the same moment.
    let sql = "LOCK sakia.deployments IN SHARE ROW EXCLUSIVE MODE;
        INSERT INTO sakia.deployments (rules, origin, rebuild) SELECT rules, 'upgrade', false FROM sakia.deployments
        WHERE state = 'active' AND NOT EXISTS (SELECT FROM sakia.deployments WHERE state IN ('requested', 'building'))";
    connection.execute(sql).await?;
    Ok(())
}

/// From here the deployment cannot be cancelled. Does nothing if it already is.
pub(super) async fn switch(connection: &mut PgConnection, version: Version) -> Result<(), Error> {
    index::mark_groups(connection, version).await?;
    let sql = "
        WITH next AS (UPDATE sakia.deployments SET state = 'switching' WHERE version = $1 AND state = 'building'
            RETURNING views, identities, evaluator
        ), live AS (UPDATE sakia.views v SET state = 'live', identity = bound.identity, evaluator = next.evaluator
            FROM next, unnest(next.views, next.identities) bound(view, identity) WHERE v.id = bound.view)
        SELECT views FROM next";
    let views: Option<Vec<ViewId>> = sqlx::query_scalar(sql).bind(version).fetch_optional(&mut *connection).await?;
    match views {
        Some(views) => retire_others(connection, &views).await,
        None => Ok(()),
    }
}

pub(super) async fn activate(connection: &mut PgConnection, version: Version) -> Result<(), Error> {
    let sql = "
        WITH new AS (UPDATE sakia.deployments SET state = 'active', activated_at = now() WHERE version = $1),
            old AS (UPDATE sakia.deployments SET state = 'replaced' WHERE state = 'active')
        UPDATE sakia.state SET deployment = $1";
    sqlx::query(sql).bind(version).execute(connection).await?;
    Ok(())
}

pub(super) async fn retire_others(connection: &mut PgConnection, used: &[ViewId]) -> Result<(), Error> {
    let sql = "
        UPDATE sakia.views v SET state = 'retired', collections = ARRAY(SELECT id FROM sakia.collections WHERE v.id = ANY(views))
        WHERE state <> 'retired' AND id <> ALL($1)";
    sqlx::query(sql).bind(used).execute(connection).await?;
    Ok(())
}
