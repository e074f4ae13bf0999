//! Names a difference for an operator. No I/O.

use std::{collections::HashMap, sync::Arc};

use sakia_source::Id;
use sakia_storage::{
    Collection, CollectionId, DocumentKey, ViewId, ViewKey,
    verify::{Difference, Fault, Layer},
};

use crate::plan::Plan;

const TEXT_CHARS_MAX: usize = 200;

pub struct Names {
    plan: Arc<Plan>,
    collections: HashMap<CollectionId, String>,
}

impl Names {
    pub fn new(plan: Arc<Plan>, collections: &[Collection]) -> Self {
        Self { plan, collections: collections.iter().map(|one| (one.id, one.qualified_name())).collect() }
    }

    /// For a difference that concerns no single row.
    pub fn of_view(&self, layer: Layer, fault: Fault, view: ViewId, document: Option<&DocumentKey>) -> Difference {
        let id = document.and_then(|document| Id::wrapped_from_key(document.id()?));
        Difference {
            layer,
            fault,
            stream: self.plan.view(view).map_or("", |view| view.rules.label()).to_owned(),
            key: None,
            collection: document.and_then(|document| self.collections.get(&document.collection())).cloned(),
            document: id.map(|id| sakia_rules::Document::new(id.as_bytes(), 0).describe_id()),
            table: None,
            row: None,
        }
    }

    pub fn of_row(
        &self,
        layer: Layer,
        fault: Fault,
        document: Option<&DocumentKey>,
        (key, table, id): (ViewKey, &[u8], &[u8]),
    ) -> Difference {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(TEXT_CHARS_MAX).collect();
        Difference {
            key: Some(key),
            table: (!table.is_empty()).then(|| text(table)),
            row: Some(text(id)),
            ..self.of_view(layer, fault, key.view(), document)
        }
    }
}
