//! From stored deployments to a plan. A requested deployment is adopted first, which gives it its views.

use futures_util::FutureExt;
use sakia_common::deployed::{bind, compile, compile_unfollowed, has_earlier_plan};
use sakia_rules::EVALUATOR;
use sakia_storage::{Deployment, DeploymentState, View, ViewState};

use super::{
    context::Context,
    error::Error,
    plan::{Origin, Plan, PlannedView, Stage},
    planner::{Reuse, building_plan, origin, plan_deployment, planned_views},
    writer::Writer,
};

/// Also retires the views that are no longer needed.
pub async fn load_plan(context: &Context, writer: &Writer) -> Result<Plan, Error> {
    let database = &context.source.settings().database;
    loop {
        let deployments = context.inspector.unfinished_deployments().await?;
        let newest = |state| deployments.iter().rfind(|deployment| deployment.state == state);
        let stored = context.inspector.views().await?;
        if let Some(switching) = newest(DeploymentState::Switching) {
            let views = planned(switching, &stored)?;
            return Ok(Plan::new(views, Vec::new(), Stage::Switching(switching.version), database));
        }

        let active = newest(DeploymentState::Active);
        // Such a process could not serve rows that follow their parent.
        let has_earlier_api = context.inspector.has_earlier_api().await?;
        let is_outdated = active.is_some_and(has_earlier_plan);
        if let Some(requested) = newest(DeploymentState::Requested) {
            let version = requested.version;
            match if has_earlier_api { compile_unfollowed(requested) } else { compile(requested) } {
                Ok(rules) => {
                    let old = active.map(compile).transpose().map_err(Error::Rules)?;
                    let placements = plan_deployment(&stored, old.as_ref(), &rules, reuse(requested));
                    writer.with_lease(move |lease| lease.adopt(version, placements, EVALUATOR).boxed()).await;
                }
                Err(reason) => writer.with_lease(move |lease| lease.reject(version, reason).boxed()).await,
            }
            context.faults.failpoint("deploy.adopted");
            continue;
        }

        let views = active.map(|active| planned(active, &stored)).transpose()?.unwrap_or_default();
        let plan = match newest(DeploymentState::Building) {
            Some(building) => building_plan(views, planned(building, &stored)?, building.version, &stored, database),
            None if views.iter().any(|view| origin(view, &stored) == Origin::Edited) => {
                tracing::info!("this release evaluates some rules differently, so it checks the stored rows");
                writer.with_lease(|lease| lease.request_recheck().boxed()).await;
                continue;
            }
            None if is_outdated && !has_earlier_api => {
                tracing::info!("this release files rows with their parents, so it builds those streams anew");
                writer.with_lease(|lease| lease.request_recheck().boxed()).await;
                continue;
            }
            None => {
                let mut plan = Plan::new(views, Vec::new(), Stage::Active, database);
                plan.awaits_newer_api = is_outdated;
                plan
            }
        };
        let used = plan.view_ids();
        if stored.iter().any(|view| view.state != ViewState::Retired && !used.contains(&view.id)) {
            writer.with_lease(|lease| lease.retire_other_views(used).boxed()).await;
        }
        return Ok(plan);
    }
}

fn planned(deployment: &Deployment, stored: &[View]) -> Result<Vec<PlannedView>, Error> {
    let rules = compile(deployment).map_err(Error::Rules)?;
    Ok(planned_views(&rules, &bind(deployment, &rules, stored).map_err(Error::Rules)?))
}

fn reuse(deployment: &Deployment) -> Reuse {
    if deployment.rebuild {
        Reuse::Nothing
    } else if deployment.edits_in_place {
        Reuse::InPlace
    } else {
        Reuse::Unchanged
    }
}
