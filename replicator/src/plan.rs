//! The views that the writer keeps up to date: those of the active deployment and of the one being built. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sakia_rules::{View, ViewKind};
use sakia_source::{Namespace, Pattern};
use sakia_storage::{Version, ViewId};

/// No query has more tables.
const LEVELS_MAX: usize = 64;

/// How far the newest rules are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Active,
    /// Clients' rows follow the active rules, and these are prepared beside them.
    Building(Version),
    /// Clients' rows already follow these, so the next checkpoint makes them active.
    Switching(Version),
}

/// A stored view, with the rules that fill it.
#[derive(Clone)]
pub struct PlannedView {
    pub id: ViewId,
    pub rules: Arc<View>,
    /// Whether clients read it.
    pub is_live: bool,
    /// The stored view for each parent of its rules, by identity.
    pub parents: BTreeMap<[u8; 32], ViewId>,
}

impl PlannedView {
    pub fn is_lookup(&self) -> bool {
        self.rules.kind() == ViewKind::Lookup
    }

    /// Whether it decides who gets the rows of other documents.
    pub fn decides_access(&self) -> bool {
        self.rules.kind() != ViewKind::Bucket
    }

    /// Whether a change to one document can leave another in the wrong bucket.
    pub fn can_be_stale(&self) -> bool {
        !self.parents.is_empty() || self.rules.limit().is_some()
    }

    pub fn parent(&self, collection: &sakia_rules::Collection<'_>) -> Option<ViewId> {
        self.rules.parent(collection).map(|parent| self.parents[&parent.identity()])
    }
}

/// A view of the deployment that is being built.
pub struct NextView {
    pub view: PlannedView,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The active rules have it too.
    Kept,
    /// It keeps the buckets of a view that other rules, or an earlier release, have filled.
    Edited,
    New,
}

pub struct Plan {
    /// In the order in which they win a row on a device: the last one does.
    views: Vec<PlannedView>,
    /// In the same order. Empty unless a deployment is being built.
    next: Vec<NextView>,
    stage: Stage,
    default_database: String,
    /// Whether a better plan of the same rules takes over once the API processes of earlier releases are gone.
    pub awaits_newer_api: bool,
}

impl Plan {
    /// `views` are those that clients' rows follow now.
    pub fn new(mut views: Vec<PlannedView>, next: Vec<NextView>, stage: Stage, default_database: &str) -> Self {
        views.extend(next.iter().filter(|next| next.origin == Origin::New).map(|next| next.view.clone()));
        Self { views, next, stage, default_database: default_database.to_owned(), awaits_newer_api: false }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn is_switching(&self) -> bool {
        matches!(self.stage, Stage::Switching(_))
    }

    pub fn building(&self) -> Option<Version> {
        if let Stage::Building(version) = self.stage { Some(version) } else { None }
    }

    pub fn default_database(&self) -> &str {
        &self.default_database
    }

    pub fn views(&self) -> &[PlannedView] {
        &self.views
    }

    pub fn view_ids(&self) -> Vec<ViewId> {
        self.views.iter().map(|view| view.id).collect()
    }

    pub fn view(&self, id: ViewId) -> Option<&PlannedView> {
        self.views.iter().find(|view| view.id == id)
    }

    /// Whether clients are being served, so that a long commit would keep them waiting.
    pub fn has_live_views(&self) -> bool {
        self.views.iter().any(|view| view.is_live)
    }

    pub fn is_live(&self, id: ViewId) -> bool {
        self.view(id).is_some_and(|view| view.is_live)
    }

    /// How many ancestors lie above a view's deepest rows.
    pub fn depth(&self, id: ViewId) -> usize {
        self.view(id).map_or(0, |view| view.rules.depth())
    }

    /// The views whose rows follow a parent view.
    pub fn followers(&self, parent: ViewId) -> Vec<ViewId> {
        self.views.iter().filter(|view| view.parents.values().any(|own| *own == parent)).map(|view| view.id).collect()
    }

    /// A number by which a collection is scanned after its parents, so that each child is read once. Where links form
    /// a circle, no order can do that.
    pub fn scan_order(&self) -> impl Fn(&Namespace) -> usize {
        let views = self.views.iter().chain(self.next.iter().map(|next| &next.view));
        let links = views.flat_map(|view| view.rules.links()).filter(|(child, parent)| child != parent);
        let links: BTreeSet<_> = links.collect();
        let mut levels = BTreeMap::new();
        for _ in 0..links.len().min(LEVELS_MAX) {
            for (child, parent) in &links {
                let below = levels.get(parent).unwrap_or(&0) + 1;
                levels.entry(*child).and_modify(|level| *level = below.max(*level)).or_insert(below);
            }
        }
        move |namespace| {
            let own = levels.iter().filter(|(pattern, _)| pattern.matches(&self.describe(namespace)));
            own.map(|(_, level)| *level).max().unwrap_or(0)
        }
    }

    /// The collections to follow, in a fixed order.
    pub fn filter(&self) -> Vec<Pattern> {
        let views = self.views.iter().chain(self.next.iter().map(|next| &next.view));
        let patterns = views.flat_map(|view| view.rules.patterns()).map(|pattern| Pattern {
            database: pattern.database.as_ref().unwrap_or(&self.default_database).clone(),
            name: pattern.name.clone(),
            is_prefix: pattern.is_prefix,
        });
        patterns.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The views that read a collection.
    pub fn readers(&self, namespace: &Namespace) -> Vec<PlannedView> {
        self.views.iter().filter(|view| view.rules.reads(&self.describe(namespace))).cloned().collect()
    }

    /// The next rules of the stored views that hold a collection's rows now, or will under those rules.
    pub fn next_readers(&self, namespace: &Namespace) -> impl Iterator<Item = &NextView> {
        let reads = move |view: &PlannedView| view.rules.reads(&self.describe(namespace));
        self.next.iter().filter(move |next| reads(&next.view) || self.view(next.view.id).is_some_and(reads))
    }

    /// Whether the deployment that is being built edits the view in place.
    pub fn is_edited(&self, id: ViewId) -> bool {
        self.next.iter().any(|next| next.view.id == id && next.origin == Origin::Edited)
    }

    /// Each view with a limit that is being edited in place, with its present and its next limit.
    pub fn edited_limits(&self) -> impl Iterator<Item = (ViewId, usize, usize)> {
        let edited = self.next.iter().filter(|next| next.origin == Origin::Edited).map(|next| &next.view);
        edited.filter_map(|next| Some((next.id, self.view(next.id)?.rules.limit()?, next.rules.limit()?)))
    }

    /// Whether the present or the next rules read a collection.
    pub fn follows(&self, namespace: &Namespace) -> bool {
        !self.readers(namespace).is_empty() || self.next_readers(namespace).next().is_some()
    }

    /// Whether the next rules may change this collection's stored rows, or which of them wins on a device.
    pub fn needs_comparison(&self, namespace: &Namespace) -> bool {
        let readers: Vec<&NextView> = self.next_readers(namespace).collect();
        let is_misordered = |earlier: &NextView, later: &NextView| {
            earlier.view.rules.may_share_rows(&later.view.rules) && !self.is_written_before(earlier, later)
        };
        readers.iter().any(|next| next.origin == Origin::Edited)
            || (0..readers.len()).any(|at| readers[..at].iter().any(|earlier| is_misordered(earlier, readers[at])))
    }

    fn is_written_before(&self, a: &NextView, b: &NextView) -> bool {
        let place = |next: &NextView| self.views.iter().position(|view| view.id == next.view.id);
        // A view that a superseded deployment made may have been filled before one that comes earlier now.
        let is_older = b.origin != Origin::New || a.view.id < b.view.id;
        place(a) < place(b) && is_older
    }

    pub fn describe<'a>(&self, namespace: &'a Namespace) -> sakia_rules::Collection<'a> {
        let Namespace { database, name } = namespace;
        sakia_rules::Collection { database, name, is_default_database: *database == self.default_database }
    }
}

#[cfg(test)]
impl Plan {
    /// Each query is a stream, with the id of its view. A next one with the id of an active one keeps or edits that.
    pub fn sample(active: &[(i32, &str)], next: &[(i32, &str)]) -> Self {
        let view = |(id, query): &(i32, &str)| {
            let text = format!("config: {{edition: 3}}\nstreams:\n  only:\n    query: {query}\n");
            let rules = sakia_rules::compile(&text).rules.expect("the query is valid").views()[0].clone();
            let is_live = active.iter().any(|(active, _)| active == id);
            PlannedView { id: ViewId(*id), rules, is_live, parents: BTreeMap::new() }
        };
        let next_view = |next: &(i32, &str)| {
            let view = view(next);
            let origin = if view.is_live { Origin::Edited } else { Origin::New };
            NextView { view, origin: if active.contains(next) { Origin::Kept } else { origin } }
        };
        let stage = if next.is_empty() { Stage::Active } else { Stage::Building(Version(2)) };
        Self::new(active.iter().map(view).collect(), next.iter().map(next_view).collect(), stage, "app")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRIEF: &str = "SELECT _id AS id, title FROM todos";
    const FULL: &str = "SELECT _id AS id, title, notes FROM todos";
    const OTHER: &str = "SELECT _id AS id FROM lists";

    #[test]
    fn a_comparison_is_needed_for_an_edit_and_where_another_stream_is_to_win() {
        let todos = Namespace { database: "app".into(), name: "todos".into() };
        for (what, active, next, expected) in [
            ("an unrelated stream", &[(1, BRIEF)][..], &[(2, OTHER), (1, BRIEF)][..], false),
            ("an edit", &[(1, BRIEF)], &[(1, FULL)], true),
            ("an added collection", &[(1, OTHER)], &[(1, BRIEF)], true),
            ("a removed one", &[(1, BRIEF)], &[(1, OTHER)], true),
            ("an edit elsewhere", &[(1, OTHER)], &[(1, "SELECT _id AS id, n FROM lists")], false),
            ("a later rival", &[(1, BRIEF)], &[(1, BRIEF), (2, FULL)], false),
            ("an earlier rival", &[(1, BRIEF)], &[(2, FULL), (1, BRIEF)], true),
            ("two that swap", &[(1, BRIEF), (2, FULL)], &[(2, FULL), (1, BRIEF)], true),
            ("two new ones", &[], &[(1, BRIEF), (2, FULL)], false),
            ("two from a superseded deployment", &[], &[(2, FULL), (1, BRIEF)], true),
        ] {
            assert_eq!(Plan::sample(active, next).needs_comparison(&todos), expected, "{what}");
        }
    }
}
