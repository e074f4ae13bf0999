//! A whole rule file, compiled.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    collection::CollectionPattern,
    ir::Mention,
    resolve::{Limits, Lookups, Request, Resolution, ResolveError, resolve},
    stream::SyncStream,
    view::View,
    writes::WriteRules,
};

pub struct Rules {
    pub(crate) text: String,
    pub(crate) streams: Vec<SyncStream>,
    pub(crate) views: Vec<Arc<View>>,
    pub(crate) mentions: Vec<Mention>,
    pub(crate) writes: Option<WriteRules>,
}

impl Rules {
    /// `None` if the file has no `writes` section.
    pub fn writes(&self) -> Option<&WriteRules> {
        self.writes.as_ref()
    }

    /// In the order of the file.
    pub fn streams(&self) -> &[SyncStream] {
        &self.streams
    }

    /// In the order of their first use. Equal plans share one view, so identities are distinct.
    pub fn views(&self) -> &[Arc<View>] {
        &self.views
    }

    /// Every index of [`Self::views`], lookups first. Where two views give one row, the later here must win.
    /// That is the later stream's, and a view that streams share takes the place of the last of them.
    pub fn precedence(&self) -> Vec<usize> {
        let mut ranks = vec![None; self.views.len()];
        for (rank, view) in self.streams.iter().flat_map(SyncStream::precedence).enumerate() {
            ranks[view] = Some(rank);
        }
        let mut views: Vec<_> = (0..self.views.len()).collect();
        views.sort_by_key(|view| ranks[*view]);
        views
    }

    /// `lookups` gives the distinct `data` that a lookup view holds under some parameters, or `None` if that has not
    /// been fetched. The other keys are still asked for, so that the caller can fetch all at once and call again, but
    /// the result then lacks buckets. A call that meets no `None` asks once for each key that its result depends on.
    pub fn resolve(&self, request: &Request, limits: Limits, lookups: Lookups) -> Result<Resolution, ResolveError> {
        resolve(&self.streams, request, limits, lookups)
    }

    /// All the collections that the views read.
    pub fn patterns(&self) -> Vec<CollectionPattern> {
        let patterns: BTreeSet<_> = self.views.iter().flat_map(|view| view.patterns()).collect();
        patterns.into_iter().cloned().collect()
    }
}
