//! Judges one version of a document by one rule.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json};

use crate::{
    collection::Collection,
    eval::{Context, RequestValues},
    ir::{Branch, Grant, Input},
    resolve::{self, Limits, Lookups},
    value::{Document, Format},
};

const LIMITS: Limits = Limits { buckets: 100_000, lookup_results: 100_000 };

pub struct WriteCondition {
    /// On one line.
    pub text: String,
    /// One for each side of its `OR`s.
    pub(crate) grants: Vec<Grant>,
    pub(crate) format: Format,
}

/// Who writes, and where.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub claims: &'a Map<String, Json>,
    pub collection: Collection<'a>,
}

/// A test of a new document, which has its own words for the user.
pub struct Check {
    pub condition: WriteCondition,
    pub message: String,
    /// Those that it reads of the new document.
    pub(crate) fields: BTreeSet<String>,
    pub(crate) reads_old: bool,
}

/// The condition cannot be decided within the limits on looked-up rows and on work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyLookups;

impl WriteCondition {
    /// `lookups` is as for [`crate::Rules::resolve`], with indexes of [`super::WriteRules::lookups`]. Lookups only ever
    /// grant, so true is final. False is final only if no lookup gave `None`.
    pub fn holds(&self, writer: Writer, document: &Document, lookups: Lookups) -> Result<bool, TooManyLookups> {
        self.holds_after(None, writer, document, lookups)
    }

    /// The same for a check of an update, which reads the stored document as `old`.
    pub fn holds_after(
        &self,
        old: Option<&Document>,
        writer: Writer,
        document: &Document,
        lookups: Lookups,
    ) -> Result<bool, TooManyLookups> {
        let none = Map::new();
        let mut context = Context::of_document(&writer.collection, document, self.format);
        context.old = old;
        context.request = Some(RequestValues { claims: writer.claims, connection: &none, subscription: &none });
        resolve::grants_any(&self.grants, context, LIMITS, lookups).ok_or(TooManyLookups)
    }

    /// Its parts that read the document and the token.
    pub(crate) fn branches(&self) -> impl Iterator<Item = &Branch> {
        let steps = self.grants.iter().flat_map(|grant| &grant.resolver.steps);
        steps.filter_map(|step| if let Input::Request(branch) = &step.input { Some(branch) } else { None })
    }
}

impl Check {
    pub fn applies_to_insert(&self) -> bool {
        !self.reads_old
    }

    /// A check of fields that stay as they are is left out, so that a tighter check freezes no older document.
    pub fn applies_to_update(&self, is_changed: impl Fn(&str) -> bool) -> bool {
        self.reads_old || self.fields.is_empty() || self.fields.iter().any(|field| is_changed(field))
    }
}
