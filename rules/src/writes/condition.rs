//! Judges one version of a document by one rule.

use serde_json::{Map, Value as Json};

use crate::{
    collection::Collection,
    eval::{Context, RequestValues},
    ir::Grant,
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

/// The condition cannot be decided within the limits on looked-up rows and on work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManyLookups;

impl WriteCondition {
    /// `lookups` is as for [`crate::Rules::resolve`], with indexes of [`super::WriteRules::lookups`]. Lookups only ever
    /// grant, so true is final. False is final only if no lookup gave `None`.
    pub fn holds(&self, writer: Writer, document: &Document, lookups: Lookups) -> Result<bool, TooManyLookups> {
        let none = Map::new();
        let mut context = Context::of_document(&writer.collection, document, self.format);
        context.request = Some(RequestValues { claims: writer.claims, connection: &none, subscription: &none });
        resolve::grants_any(&self.grants, context, LIMITS, lookups).ok_or(TooManyLookups)
    }
}
