//! The rows that one request gets, worked out from documents alone, with no storage.
//!
//! The caller reads collections in passes: one for each level of lookups, then one for the rows. Only the lookup
//! entries that the request needs are kept, so memory does not grow with the database.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    collection::{Collection, CollectionPattern},
    eval::{Output, OutputRow},
    resolve::{Limits, Request, Resolution, ResolveError},
    rules::Rules,
    value::Document,
};

pub struct Preview<'a> {
    rules: &'a Rules,
    request: &'a Request,
    limits: Limits,
    /// For each view, the parameters that this pass looks for, with the lookup results found so far.
    wanted: Vec<HashMap<String, BTreeSet<String>>>,
    results: usize,
    fetched: HashMap<(usize, String), Arc<[String]>>,
    /// Set for the last pass.
    resolution: Option<Resolution>,
    output: Output,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PreviewRow {
    pub table: String,
    pub id: String,
    pub data: String,
    pub view: usize,
    pub parameters: String,
}

impl<'a> Preview<'a> {
    pub fn new(rules: &'a Rules, request: &'a Request, limits: Limits) -> Self {
        let wanted = vec![HashMap::new(); rules.views.len()];
        Self {
            rules,
            request,
            limits,
            wanted,
            results: 0,
            fetched: HashMap::new(),
            resolution: None,
            output: Output::default(),
        }
    }

    /// The collections whose documents must all go through `feed` before the next call, or `None` when done.
    pub fn next_pass(&mut self) -> Result<Option<Vec<CollectionPattern>>, ResolveError> {
        if self.resolution.is_some() {
            return Ok(None);
        }
        for (view, wanted) in self.wanted.iter_mut().enumerate() {
            self.fetched.extend(wanted.drain().map(|(key, results)| ((view, key), results.into_iter().collect())));
        }
        let resolution = self.rules.resolve(self.request, self.limits, &mut |view, key| {
            let results = self.fetched.get(&(view, key.to_owned())).cloned();
            if results.is_none() {
                self.wanted[view].insert(key.to_owned(), BTreeSet::new());
            }
            results
        })?;
        if self.wanted.iter().all(HashMap::is_empty) {
            for bucket in &resolution.buckets {
                self.wanted[bucket.view].insert(bucket.parameters.clone(), BTreeSet::new());
            }
            self.resolution = Some(resolution);
        }
        let views = self.rules.views.iter().zip(&self.wanted).filter(|(_, wanted)| !wanted.is_empty());
        let patterns: BTreeSet<_> = views.flat_map(|(view, _)| view.patterns().iter().cloned()).collect();
        Ok(Some(patterns.into_iter().collect()))
    }

    /// In the last pass, gives `emit` the document's rows in the request's buckets. Returns the document's problems.
    pub fn feed(
        &mut self,
        collection: &Collection,
        document: &Document,
        mut emit: impl FnMut(PreviewRow),
    ) -> Vec<String> {
        let mut problems = Vec::new();
        for (view, wanted) in self.wanted.iter_mut().enumerate().filter(|(_, wanted)| !wanted.is_empty()) {
            self.output.clear();
            self.rules.views[view].evaluate(collection, document, &mut self.output);
            problems.extend_from_slice(self.output.problems());
            for OutputRow { parameters, table, id, data, .. } in self.output.rows() {
                let Some(results) = wanted.get_mut(parameters) else { continue };
                if self.resolution.is_some() {
                    let [table, id, data, parameters] = [table, id, data, parameters].map(str::to_owned);
                    emit(PreviewRow { table, id, data, view, parameters });
                } else if self.results <= self.limits.lookup_results {
                    // One result past the limit is enough for the next pass to report it.
                    self.results += usize::from(results.insert(data.to_owned()));
                }
            }
        }
        problems
    }

    /// The request's buckets, once the last pass has begun.
    pub fn resolution(&self) -> Option<&Resolution> {
        self.resolution.as_ref()
    }
}
