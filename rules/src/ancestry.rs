//! The ancestors of one document, for explaining where its rows go. The caller reads them, level by level.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    collection::{Collection, CollectionPattern},
    eval::Output,
    explain::Verdict,
    inherit::Linked,
    value::Document,
    view::View,
};

/// A parent as its child names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parent {
    /// It is never a wildcard.
    pub collection: CollectionPattern,
    /// Its `_id` as JSON, which several types of value may give.
    pub link: String,
}

pub struct Ancestry {
    default_database: String,
    now: i64,
    /// For each parent that has been looked for, the BSON documents that may be it.
    found: BTreeMap<Parent, Vec<Vec<u8>>>,
}

/// What becomes of a row's parameters on their way up.
#[derive(Default)]
struct Way {
    parameters: Vec<String>,
    passed: Vec<Parent>,
    unread: BTreeSet<Parent>,
    obstacle: Option<String>,
}

impl Ancestry {
    pub fn new(default_database: &str, now: i64) -> Self {
        Self { default_database: default_database.to_owned(), now, found: BTreeMap::new() }
    }

    pub fn add(&mut self, parent: Parent, candidates: Vec<Vec<u8>>) {
        self.found.insert(parent, candidates);
    }

    /// The ancestors that have to be added next.
    pub fn unread(&self, view: &View, collection: &Collection, document: &Document) -> BTreeSet<Parent> {
        self.way_of(view, collection, document).unread
    }

    /// The ancestors through which the view files the document, nearest first.
    pub fn line(&self, view: &View, collection: &Collection, document: &Document) -> Vec<Parent> {
        self.way_of(view, collection, document).passed
    }

    /// The parameters that a row ends up with, from those that the view gives for its document alone.
    pub fn inherit(&self, view: &View, collection: &Collection, parameters: &str) -> Vec<String> {
        self.climb(view, collection, [parameters]).parameters
    }

    /// Turns a verdict on the document alone into one that counts its ancestors.
    pub fn complete(&self, view: &View, collection: &Collection, verdict: &mut Verdict) {
        let Some(parent) = view.parent(collection) else { return };
        let Way { parameters, obstacle, .. } = self.climb(view, collection, verdict.buckets.iter().map(String::as_str));
        let above = [parent].into_iter().chain(parent.ancestors()).map(|view| &view.queries()[0].branches[0]);
        verdict.matches.extend(above.flat_map(|branch| &branch.keys).map(|key| key.text.to_string()));
        verdict.obstacle = verdict.obstacle.take().or(obstacle).filter(|_| parameters.is_empty());
        verdict.buckets = parameters;
    }

    fn way_of(&self, view: &View, collection: &Collection, document: &Document) -> Way {
        let mut output = Output::default();
        view.evaluate(collection, document, &mut output);
        self.climb(view, collection, output.rows().map(|row| row.parameters))
    }

    fn climb<'p>(&self, view: &View, collection: &Collection, all: impl IntoIterator<Item = &'p str>) -> Way {
        let Some(parent_view) = view.parent(collection) else {
            return Way { parameters: all.into_iter().map(str::to_owned).collect(), ..Way::default() };
        };
        let mut by_link = BTreeMap::<_, Vec<_>>::new();
        all.into_iter().map(Linked::new).for_each(|linked| by_link.entry(linked.link).or_default().push(linked));
        let mut way = Way::default();
        for (link, rows) in by_link {
            let above = self.way_through(parent_view, link);
            way.parameters.extend(
                rows.iter().flat_map(|row| above.parameters.iter().map(|handed| row.inherit(handed).into_owned())),
            );
            way.passed.extend(above.passed);
            way.unread.extend(above.unread);
            way.obstacle = way.obstacle.or(above.obstacle);
        }
        way.parameters.sort_unstable();
        way.parameters.dedup();
        way
    }

    /// What the documents with this link hand down.
    fn way_through(&self, view: &View, link: &str) -> Way {
        let parent = Parent { collection: view.patterns()[0].clone(), link: link.to_owned() };
        let Some(candidates) = self.found.get(&parent) else {
            let obstacle = Some(format!("its ancestor {parent} cannot be read"));
            return Way { unread: [parent].into(), obstacle, ..Way::default() };
        };
        let CollectionPattern { database, name, .. } = &view.patterns()[0];
        let is_default_database = database.is_none();
        let collection =
            Collection { database: database.as_ref().unwrap_or(&self.default_database), name, is_default_database };
        let mut way = Way::default();
        for document in candidates.iter().map(|bytes| Document::new(bytes, self.now)) {
            if view.link_to(&collection, &document).as_deref() == Some(link) {
                let above = self.way_of(view, &collection, &document);
                let own = view.explain(0, &collection, &document).into_iter().find_map(|verdict| verdict.obstacle);
                way.obstacle = own.map(|own| format!("its ancestor {parent} is left out: {own}")).or(above.obstacle);
                way.parameters.extend(above.parameters);
                way.passed.extend([parent.clone()].into_iter().chain(above.passed));
                way.unread.extend(above.unread);
            }
        }
        if way.passed.is_empty() {
            way.obstacle = Some(format!("its ancestor {parent} does not exist"));
        }
        way
    }
}

impl std::fmt::Display for Parent {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "`{:.200}` of `{}`", self.link, self.collection)
    }
}
