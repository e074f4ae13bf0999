//! From stored deployments to a plan. A requested deployment is adopted first, which gives it its views.

use futures_util::FutureExt;
use sakia_common::deployed::{bind, compile};
use sakia_rules::{EVALUATOR, Rules};
use sakia_storage::{Binding, Deployment, DeploymentState, Placement, View, ViewId, ViewState};

use super::{
    context::Context,
    error::Error,
    plan::{NextView, Origin, Plan, PlannedView, Stage},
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
        if let Some(requested) = newest(DeploymentState::Requested) {
            let version = requested.version;
            match compile(requested) {
                Ok(rules) => {
                    let old = active.map(compile).transpose().map_err(Error::Rules)?;
                    let placements = place(requested, &rules, old.as_ref(), &stored);
                    writer.with_lease(move |lease| lease.adopt(version, placements, EVALUATOR).boxed()).await;
                }
                Err(reason) => writer.with_lease(move |lease| lease.reject(version, reason).boxed()).await,
            }
            context.faults.failpoint("deploy.adopted");
            continue;
        }

        let views = active.map(|active| planned(active, &stored)).transpose()?.unwrap_or_default();
        let plan = match newest(DeploymentState::Building) {
            Some(building) => {
                let next = planned(building, &stored)?.into_iter();
                let next = next.map(|view| NextView { origin: origin(&view, &stored), view }).collect();
                Plan::new(views, next, Stage::Building(building.version), database)
            }
            None if views.iter().any(|view| origin(view, &stored) == Origin::Edited) => {
                tracing::info!("this release evaluates some rules differently, so it checks the stored rows");
                writer.with_lease(|lease| lease.request_recheck().boxed()).await;
                continue;
            }
            None => Plan::new(views, Vec::new(), Stage::Active, database),
        };
        let used = plan.view_ids();
        if stored.iter().any(|view| view.state != ViewState::Retired && !used.contains(&view.id)) {
            writer.with_lease(|lease| lease.retire_other_views(used).boxed()).await;
        }
        return Ok(plan);
    }
}

/// An adopted deployment's views, the winner of a shared row last.
fn planned(deployment: &Deployment, stored: &[View]) -> Result<Vec<PlannedView>, Error> {
    let rules = compile(deployment).map_err(Error::Rules)?;
    let bound = bind(deployment, &rules, stored).map_err(Error::Rules)?;
    let planned = |index: usize| PlannedView {
        id: bound[index].id,
        rules: rules.views()[index].clone(),
        is_live: bound[index].state == ViewState::Live,
    };
    Ok(rules.precedence().into_iter().map(planned).collect())
}

fn origin(view: &PlannedView, stored: &[View]) -> Origin {
    match stored.iter().find(|stored| stored.id == view.id && view.is_live) {
        Some(stored) if is_filled_by(stored, &view.rules) => Origin::Kept,
        Some(_) => Origin::Edited,
        None => Origin::New,
    }
}

/// Whether the stored rows are those that this release gives for these rules.
fn is_filled_by(stored: &View, rules: &sakia_rules::View) -> bool {
    stored.identity == rules.identity() && stored.evaluator == EVALUATOR
}

/// Decides where each view of a deployment is stored.
fn place(deployment: &Deployment, rules: &Rules, active: Option<&Rules>, stored: &[View]) -> Vec<Placement> {
    let edits = active.map(|active| rules.edits_of(active)).unwrap_or_default();
    let find = |state, is_wanted: &dyn Fn(&View) -> bool| -> Option<ViewId> {
        stored.iter().rfind(|view| view.state == state && is_wanted(view)).map(|view| view.id)
    };
    let place = |view: &sakia_rules::View| {
        let identity = view.identity();
        let is_same = |stored: &View| is_filled_by(stored, view);
        let edited = edits.iter().find(|edit| edit.to == identity).map_or(identity, |edit| edit.from);
        let in_place = find(ViewState::Live, &|stored| stored.identity == edited).filter(|_| deployment.edits_in_place);
        let existing = find(ViewState::Live, &is_same).or(in_place).or(find(ViewState::Building, &is_same));
        match existing.filter(|_| !deployment.rebuild) {
            Some(view) => Placement::Existing(Binding { identity, view }),
            None => Placement::New { identity, name: new_name(view.label()) },
        }
    };
    rules.views().iter().map(|view| place(view)).collect()
}

/// The random part keeps a bucket name from ever standing for another history, even after storage is wiped.
fn new_name(label: &str) -> String {
    let label: String = label.chars().take(40).map(|char| if char.is_alphanumeric() { char } else { '_' }).collect();
    format!("{label}#{:016x}", rand::random::<u64>())
}

#[cfg(test)]
mod tests {
    use sakia_storage::Version;

    use super::*;

    const MINE: &str = "SELECT _id AS id, title FROM todos WHERE owner = auth.user_id()";
    const NARROWER: &str = "SELECT _id AS id, title FROM todos WHERE owner = auth.user_id() AND n > 1";
    const EVERYONE_S: &str = "SELECT _id AS id, title FROM todos";

    fn rules(query: &str) -> Rules {
        sakia_rules::compile(&format!("config: {{edition: 3}}\nstreams:\n  todos:\n    query: {query}\n"))
            .rules
            .unwrap()
    }

    /// Whether `query` gets the live view of [`MINE`].
    fn keeps_view(query: &str, evaluator: i32, change: fn(&mut Deployment)) -> bool {
        let active = rules(MINE);
        let identity = active.views()[0].identity();
        let live = View { id: ViewId(1), identity, evaluator, name: String::new(), state: ViewState::Live };
        let mut deployment = Deployment {
            version: Version(2),
            rules: String::new(),
            origin: String::new(),
            rebuild: false,
            edits_in_place: true,
            state: DeploymentState::Requested,
            views: Vec::new(),
            error: None,
            requested_at_ms: 0,
            activated_at_ms: None,
        };
        change(&mut deployment);
        matches!(place(&deployment, &rules(query), Some(&active), &[live])[..], [Placement::Existing(_)])
    }

    #[test]
    fn a_view_keeps_its_history_while_it_is_matched_to_the_request_in_the_same_way() {
        assert!(keeps_view(MINE, EVALUATOR, |_| {}));
        assert!(keeps_view(MINE, EVALUATOR - 1, |_| {}));
        assert!(keeps_view(NARROWER, EVALUATOR, |_| {}));
        assert!(!keeps_view(EVERYONE_S, EVALUATOR, |_| {}));
        assert!(!keeps_view(MINE, EVALUATOR, |it| it.rebuild = true));
        assert!(keeps_view(MINE, EVALUATOR, |it| it.edits_in_place = false));
        assert!(!keeps_view(MINE, EVALUATOR - 1, |it| it.edits_in_place = false));
        assert!(!keeps_view(NARROWER, EVALUATOR, |it| it.edits_in_place = false));
    }
}
