//! The one planner of deployments: which stored view each view of the new rules gets. No I/O.
//!
//! The leader carries its answer out, and [`crate::forecast`] tells an operator beforehand what that will cost.
//!
//! | The view is | If | Devices download |
//! |---|---|---|
//! | kept | a live view has the same identity | nothing |
//! | edited in place | it is matched to the request as a live view is | the rows that differ |
//! | new | neither holds, or the edits are too large for one switch | all its rows |

use std::collections::HashMap;

use sakia_rules::{EVALUATOR, Rules};
use sakia_storage::{Binding, Placement, Version, View, ViewState};

use crate::plan::{NextView, Origin, Plan, PlannedView, Stage};

/// Checkpoints wait during a switch, so it may cost this much at most: see `Document::switch_cost`. Two shared cores
/// take about half a second for it.
pub const SWITCH_COST_MAX: u64 = 40_000;

/// How much of what is stored a deployment may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// It may change live views at the switch.
    InPlace,
    /// It keeps only the views that need no change, so its switch has nothing to do.
    Unchanged,
    Nothing,
}

/// Decides where each view of the requested rules is stored. New views get their ids in the order of the result.
pub fn plan_deployment(stored: &[View], active: Option<&Rules>, requested: &Rules, reuse: Reuse) -> Vec<Placement> {
    let edits = active.map(|active| requested.edits_of(active)).unwrap_or_default();
    let active_order: Vec<_> = active.into_iter().flat_map(in_precedence).map(|view| view.identity()).collect();
    // Rows were written in this order, and the rows of a new view will be written after them all.
    let age = |view: Option<&View>| match view {
        Some(view) if view.state == ViewState::Live => {
            (0, active_order.iter().position(|identity| *identity == view.identity).unwrap_or(0))
        }
        Some(view) => (1, view.id.0 as usize),
        None => (2, 0),
    };
    let find =
        |state, is_wanted: &dyn Fn(&View) -> bool| stored.iter().rfind(|one| one.state == state && is_wanted(one));

    let mut placed: Vec<(&sakia_rules::View, Option<&View>)> = Vec::new();
    for view in in_precedence(requested) {
        let is_same = |stored: &View| is_filled_by(stored, view);
        let live = find(ViewState::Live, &is_same);
        // An earlier deployment may have filled it from another stored view of its parent.
        let building = find(ViewState::Building, &is_same).filter(|_| view.depth() == 0);
        let existing = match reuse {
            Reuse::InPlace => {
                let edited =
                    edits.iter().find(|edit| edit.to == view.identity()).map_or(view.identity(), |edit| edit.from);
                live.or(find(ViewState::Live, &|stored| stored.identity == edited)).or(building)
            }
            // On a device the later op wins a row, so a view that must win needs younger rows than its rivals.
            Reuse::Unchanged => live.or(building).filter(|own| {
                !placed.iter().any(|(rival, stored)| age(*stored) > age(Some(own)) && rival.may_share_rows(view))
            }),
            Reuse::Nothing => None,
        };
        placed.push((view, existing));
    }
    let placement = |(view, existing): (&sakia_rules::View, Option<&View>)| match existing {
        Some(stored) => Placement::Existing(Binding { identity: view.identity(), view: stored.id }),
        None => Placement::New { identity: view.identity(), name: new_name(view.label()) },
    };
    placed.into_iter().map(placement).collect()
}

fn in_precedence(rules: &Rules) -> impl Iterator<Item = &sakia_rules::View> {
    rules.precedence().into_iter().map(|index| &*rules.views()[index])
}

/// The random part keeps a bucket name from ever standing for another history, even after storage is wiped.
fn new_name(label: &str) -> String {
    let label: String = label.chars().take(40).map(|char| if char.is_alphanumeric() { char } else { '_' }).collect();
    format!("{label}#{:016x}", rand::random::<u64>())
}

/// The views of adopted rules, the winner of a shared row last. `bound` has the stored view for each of them.
pub fn planned_views(rules: &Rules, bound: &[View]) -> Vec<PlannedView> {
    let ids: HashMap<_, _> =
        rules.views().iter().zip(bound).map(|(view, stored)| (view.identity(), stored.id)).collect();
    let planned = |index: usize| PlannedView {
        parents: rules.views()[index].parents().map(|parent| (parent.identity(), ids[&parent.identity()])).collect(),
        id: bound[index].id,
        rules: rules.views()[index].clone(),
        is_live: bound[index].state == ViewState::Live,
    };
    rules.precedence().into_iter().map(planned).collect()
}

/// The plan by which the `next` views are built beside the active ones.
pub fn building_plan(
    active: Vec<PlannedView>,
    next: Vec<PlannedView>,
    version: Version,
    stored: &[View],
    default_database: &str,
) -> Plan {
    let next = next.into_iter().map(|view| NextView { origin: origin(&view, stored), view }).collect();
    Plan::new(active, next, Stage::Building(version), default_database)
}

pub fn origin(view: &PlannedView, stored: &[View]) -> Origin {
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

#[cfg(test)]
mod tests {
    use sakia_storage::ViewId;

    use super::*;

    const MINE: &str = "SELECT _id AS id, title FROM todos WHERE owner = auth.user_id()";
    const NARROWER: &str = "SELECT _id AS id, title FROM todos WHERE owner = auth.user_id() AND n > 1";
    const EVERYONE_S: &str = "SELECT _id AS id, n FROM todos";

    fn rules(queries: &[&str]) -> Rules {
        let streams: String =
            queries.iter().zip(0..).map(|(query, n)| format!("  s{n}:\n    query: {query}\n")).collect();
        sakia_rules::compile(&format!("config: {{edition: 3}}\nstreams:\n{streams}")).rules.unwrap()
    }

    /// The id of the active view that each requested one gets, or 0.
    fn placed(active: &[&str], evaluator: i32, requested: &[&str], reuse: Reuse) -> Vec<i32> {
        let active = rules(active);
        let live = |(view, id): (&std::sync::Arc<sakia_rules::View>, i32)| View {
            id: ViewId(id),
            identity: view.identity(),
            evaluator,
            name: String::new(),
            state: ViewState::Live,
        };
        let stored: Vec<View> = active.views().iter().zip(1..).map(live).collect();
        let placements = plan_deployment(&stored, Some(&active), &rules(requested), reuse);
        placements.iter().map(|one| if let Placement::Existing(binding) = one { binding.view.0 } else { 0 }).collect()
    }

    #[test]
    fn a_view_keeps_its_history_while_it_is_matched_to_the_request_in_the_same_way() {
        for (query, evaluator, reuse, expected) in [
            (MINE, EVALUATOR, Reuse::InPlace, 1),
            (MINE, EVALUATOR - 1, Reuse::InPlace, 1),
            (NARROWER, EVALUATOR, Reuse::InPlace, 1),
            (EVERYONE_S, EVALUATOR, Reuse::InPlace, 0),
            (MINE, EVALUATOR, Reuse::Nothing, 0),
            (MINE, EVALUATOR, Reuse::Unchanged, 1),
            (MINE, EVALUATOR - 1, Reuse::Unchanged, 0),
            (NARROWER, EVALUATOR, Reuse::Unchanged, 0),
        ] {
            assert_eq!(placed(&[MINE], evaluator, &[query], reuse), [expected], "{query}, {evaluator}, {reuse:?}");
        }
    }

    #[test]
    fn with_nothing_left_for_the_switch_a_view_that_must_now_win_is_built_anew() {
        let placed = |requested, reuse| placed(&[MINE, EVERYONE_S], EVALUATOR, requested, reuse);
        assert_eq!(placed(&[EVERYONE_S, MINE], Reuse::InPlace), [2, 1]);
        assert_eq!(placed(&[EVERYONE_S, MINE], Reuse::Unchanged), [2, 0]);
        assert_eq!(placed(&[NARROWER, EVERYONE_S], Reuse::Unchanged), [0, 0]);
        assert_eq!(placed(&[MINE, EVERYONE_S], Reuse::Unchanged), [1, 2]);
    }
}
