//! A lookup of a write condition, which is answered from MongoDB.

use std::{collections::BTreeSet, sync::Arc};

use bson::doc;
use serde_json::Value as Json;

use super::{mapping::to_json, narrow::Place};
use crate::{
    collection::CollectionPattern,
    ir::{Branch, Expr, Query, Yields},
    view::View,
};

pub struct LiveLookup {
    view: Arc<View>,
    /// For each key, where MongoDB finds it, if it can.
    keys: Vec<Option<Place>>,
    /// From filters of the form `field = literal`.
    constants: Vec<(Place, Json)>,
    /// Whether it finds the children of a document that is inserted, and so serves no condition.
    pub finds_orphans: bool,
}

impl LiveLookup {
    pub(crate) fn new(view: Arc<View>) -> Self {
        let branch = &view.queries()[0].branches[0];
        let keys = branch.keys.iter().map(|key| Place::of(&key.expr, branch)).collect();
        let constants = branch.filters.iter().filter_map(|filter| constant(&filter.expr, branch)).collect();
        Self { view, keys, constants, finds_orphans: false }
    }

    pub(crate) fn of_orphans(view: Arc<View>) -> Self {
        Self { finds_orphans: true, ..Self::new(view) }
    }

    /// Says exactly which entries a document gives.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Never a wildcard.
    pub fn collection(&self) -> &CollectionPattern {
        &self.view.patterns()[0]
    }

    /// An index that starts with one of these serves the lookup. With none, each lookup reads the whole collection.
    pub fn paths(&self) -> Vec<&str> {
        self.places().map(Place::path).collect()
    }

    /// The fields of the best index. MongoDB allows it only one array.
    pub fn index(&self) -> Vec<&str> {
        let (elements, plain): (Vec<_>, Vec<_>) = self.places().partition(|place| place.is_element);
        let mut seen = BTreeSet::new();
        plain.iter().chain(elements.first()).map(|place| place.path()).filter(|path| seen.insert(*path)).collect()
    }

    /// A constant such as `active = 1` seldom narrows much, so it counts only where there is no key.
    fn places(&self) -> impl Iterator<Item = &Place> {
        let constants = self.constants.iter().filter(|_| self.keys.is_empty()).map(|(place, _)| place);
        self.keys.iter().flatten().chain(constants)
    }

    /// Matches at least the documents that give an entry under one of the keys, whatever the collation.
    pub fn filter(&self, keys: &[&str]) -> bson::Document {
        let keys: Vec<Vec<Json>> = keys.iter().filter_map(|key| serde_json::from_str(key).ok()).collect();
        let keyed = self.keys.iter().enumerate().filter_map(|(at, place)| {
            let mut seen = BTreeSet::new();
            let values = keys.iter().filter_map(|key| key.get(at)).filter(|value| seen.insert(value.to_string()));
            place.as_ref()?.filter(values)
        });
        let constant = self.constants.iter().filter_map(|(place, value)| place.filter([value]));
        let all: Vec<_> = keyed.chain(constant).collect();
        if all.is_empty() {
            doc! {}
        } else {
            doc! { "$and": all }
        }
    }

    /// Keeps every field that the view reads.
    pub fn projection(&self) -> bson::Document {
        let Query { yields, branches, .. } = &self.view.queries()[0];
        let Branch { filters, loops, element_filters, keys } = &branches[0];
        let results = if let Yields::Results(results) = yields { &results[..] } else { &[] };
        let sources = loops.iter().map(|each| &each.source);
        let mut projection = doc! { "_id": 1 };
        for condition in sources.chain(filters).chain(element_filters).chain(keys).chain(results) {
            add_fields(&condition.expr, &mut projection);
        }
        // A guard is watched for fields of similar names.
        let is_watched = branches[0].tests().any(|test| test.expr.any(|expr| matches!(expr, Expr::Watched(_))));
        // Any field of an orphan may say whose it is.
        if !is_watched && !self.finds_orphans && projection.keys().all(|name| Place::is_plain(name)) {
            projection
        } else {
            doc! {}
        }
    }
}

fn add_fields(expr: &Expr, projection: &mut bson::Document) {
    expr.walk(&mut |expr| match expr {
        Expr::Field { name, .. } => _ = projection.insert(name, 1),
        Expr::Window(window) => {
            window.operands.iter().flat_map(|operand| &operand.time).for_each(|time| add_fields(time, projection));
        }
        _ => {}
    });
}

fn constant(filter: &Expr, branch: &Branch) -> Option<(Place, Json)> {
    let ([Expr::Literal(literal), value] | [value, Expr::Literal(literal)]) = filter.arguments_of("=")? else {
        return None;
    };
    Some((Place::of(value, branch)?, to_json(literal)))
}
