//! The rows that one request gets, worked out from documents alone, with no storage.
//!
//! The caller reads collections in passes: one for each level of lookups, one for each level of parents, one to rank
//! the groups of limits, then one for the rows. Only what the request needs is kept, so memory does not grow with the
//! database.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    collection::{Collection, CollectionPattern},
    eval::{Output, OutputRow},
    inherit::Linked,
    interner::split_keys,
    resolve::{Limits, Request, Resolution, ResolveError},
    rules::Rules,
    value::Document,
    view::View,
};

pub struct Preview<'a> {
    rules: &'a Rules,
    request: &'a Request,
    limits: Limits,
    /// For each view, the parameters that this pass looks for, with the lookup results found so far.
    wanted: Vec<HashMap<String, BTreeSet<String>>>,
    results: usize,
    fetched: HashMap<(usize, String), Arc<[String]>>,
    /// Set once the lookups have been read.
    resolution: Option<Resolution>,
    /// The passes that are left then, with the present one last.
    passes: Vec<Pass>,
    /// The parameters that a parent must hand down for its children to be in one of the request's buckets.
    endings: HashSet<String>,
    /// For each parent view, by link, what those parents hand down.
    parents: HashMap<[u8; 32], HashMap<String, Vec<String>>>,
    /// For each view and group, the orders of the documents that are kept so far.
    kept: HashMap<(usize, [u8; 16]), BTreeSet<Vec<u8>>>,
    output: Output,
}

struct Pass {
    purpose: Purpose,
    views: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Parents,
    Ranks,
    Rows,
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
            passes: Vec::new(),
            endings: HashSet::new(),
            parents: HashMap::new(),
            kept: HashMap::new(),
            output: Output::default(),
        }
    }

    /// The collections whose documents must all go through `feed` before the next call, or `None` when done.
    pub fn next_pass(&mut self) -> Result<Option<Vec<CollectionPattern>>, ResolveError> {
        if self.resolution.is_some() {
            self.passes.pop();
        } else {
            self.resolve()?;
        }
        let views = match self.passes.last() {
            Some(pass) => pass.views.clone(),
            None if self.resolution.is_some() => return Ok(None),
            None => self.wanted_views(),
        };
        let patterns: BTreeSet<_> = views.iter().flat_map(|view| self.rules.views[*view].patterns()).collect();
        Ok(Some(patterns.into_iter().cloned().collect()))
    }

    fn wanted_views(&self) -> Vec<usize> {
        (0..self.wanted.len()).filter(|view| !self.wanted[*view].is_empty()).collect()
    }

    fn resolve(&mut self) -> Result<(), ResolveError> {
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
                let keys: Vec<_> = split_keys(&bucket.parameters).collect();
                self.endings.extend((0..=keys.len()).map(|first| format!("[{}]", keys[first..].join(","))));
            }
            self.resolution = Some(resolution);
            self.plan_passes();
        }
        Ok(())
    }

    fn plan_passes(&mut self) {
        let all = &self.rules.views;
        let granted = self.wanted_views();
        let above: HashSet<_> =
            granted.iter().flat_map(|view| all[*view].ancestors()).map(|it| it.identity()).collect();
        let mut parents: Vec<_> = (0..all.len()).filter(|view| above.contains(&all[*view].identity())).collect();
        parents.sort_by_key(|view| all[*view].depth());
        let levels = parents.chunk_by(|a, b| all[*a].depth() == all[*b].depth());
        self.passes = levels.map(|views| Pass { purpose: Purpose::Parents, views: views.to_vec() }).collect();

        let limited: Vec<_> = granted.iter().copied().filter(|view| all[*view].limit().is_some()).collect();
        self.passes.extend((!limited.is_empty()).then_some(Pass { purpose: Purpose::Ranks, views: limited }));
        self.passes.push(Pass { purpose: Purpose::Rows, views: granted });
        self.passes.reverse();
    }

    /// In the last pass, gives `emit` the document's rows in the request's buckets. Returns the document's problems.
    pub fn feed(
        &mut self,
        collection: &Collection,
        document: &Document,
        mut emit: impl FnMut(PreviewRow),
    ) -> Vec<String> {
        let Some(Pass { purpose, views }) = self.passes.last() else { return self.feed_lookups(collection, document) };
        let mut problems = Vec::new();
        for &index in views {
            let view = &self.rules.views[index];
            self.output.clear();
            let rank = view.evaluate(collection, document, &mut self.output);
            if *purpose != Purpose::Ranks {
                problems.extend_from_slice(self.output.problems());
            }
            let mut rows = self.place(view, collection);
            if *purpose == Purpose::Parents {
                let handed = rows.into_iter().map(|(parameters, _)| parameters).filter(|it| self.endings.contains(it));
                let handed: Vec<_> = handed.collect();
                if let Some(link) = view.link_to(collection, document).filter(|_| !handed.is_empty()) {
                    self.parents.entry(view.identity()).or_default().entry(link).or_default().extend(handed);
                }
                continue;
            }
            rows.retain(|(parameters, _)| self.wanted[index].contains_key(parameters));
            let rows = rows.into_iter().map(|(parameters, OutputRow { table, id, data, .. })| {
                let [table, id, data] = [table, id, data].map(str::to_owned);
                PreviewRow { table, id, data, view: index, parameters }
            });
            let rows: Vec<_> = rows.collect();
            if let Some((rank, count)) = rank.zip(view.limit()).filter(|_| !rows.is_empty()) {
                let kept = self.kept.entry((index, rank.group)).or_default();
                if *purpose == Purpose::Ranks && kept.insert(rank.order.clone()) && kept.len() > count {
                    kept.pop_last();
                }
                if *purpose == Purpose::Ranks || !kept.contains(&rank.order) {
                    continue;
                }
            }
            rows.into_iter().for_each(&mut emit);
        }
        problems
    }

    /// The rows that the view has just given, each with the parameters that it has once it has met its parents.
    fn place(&self, view: &View, collection: &Collection) -> Vec<(String, OutputRow<'_>)> {
        let Some(parent) = view.parent(collection) else {
            return self.output.rows().map(|row| (row.parameters.to_owned(), row)).collect();
        };
        let parents = self.parents.get(&parent.identity());
        let rows = self.output.rows().flat_map(|row| {
            let linked = Linked::new(row.parameters);
            let handed = parents.and_then(|parents| parents.get(linked.link)).into_iter().flatten();
            handed.map(move |handed| (linked.inherit(handed).into_owned(), row))
        });
        rows.collect()
    }

    fn feed_lookups(&mut self, collection: &Collection, document: &Document) -> Vec<String> {
        let mut problems = Vec::new();
        for (view, wanted) in self.wanted.iter_mut().enumerate().filter(|(_, wanted)| !wanted.is_empty()) {
            self.output.clear();
            self.rules.views[view].evaluate(collection, document, &mut self.output);
            problems.extend_from_slice(self.output.problems());
            for OutputRow { parameters, data, .. } in self.output.rows() {
                // One result past the limit is enough for the next pass to report it.
                if let Some(results) = wanted.get_mut(parameters).filter(|_| self.results <= self.limits.lookup_results)
                {
                    self.results += usize::from(results.insert(data.to_owned()));
                }
            }
        }
        problems
    }

    /// The request's buckets, once the lookups have been read.
    pub fn resolution(&self) -> Option<&Resolution> {
        self.resolution.as_ref()
    }
}
