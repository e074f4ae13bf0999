//! A whole rule file, compiled.

use std::{collections::BTreeSet, sync::Arc};

use crate::{collection::CollectionPattern, ir::Mention, stream::SyncStream, view::View, writes::WriteRules};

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

    /// All the collections that the views read.
    pub fn patterns(&self) -> Vec<CollectionPattern> {
        let patterns: BTreeSet<_> = self.views.iter().flat_map(|view| view.patterns()).collect();
        patterns.into_iter().cloned().collect()
    }
}
