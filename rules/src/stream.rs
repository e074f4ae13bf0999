//! A stream of the rules. A bucket definition is a default stream.

use std::sync::Arc;

use crate::{ir::Grant, view::View};

pub struct SyncStream {
    pub name: String,
    pub is_default: bool,
    pub priority: u8,
    /// Indexes of all the views that it uses, lookups and parents included, ascending.
    pub views: Vec<usize>,
    /// A sentence for each link to a parent that its rows do not follow, so that each such parent is a bucket.
    pub left_links: Vec<String>,
    pub(crate) grants: Vec<Grant>,
    /// Its bucket views as this stream words them, since a shared view keeps the words of its first stream.
    pub(crate) worded: Vec<(usize, Arc<View>)>,
}

impl SyncStream {
    /// Its bucket views. Of two that give one row, the one with the later query comes later.
    pub(crate) fn precedence(&self) -> Vec<usize> {
        let last_contested = |(index, view): &(usize, Arc<View>)| {
            let rivals = self.worded.iter().filter(|(other, _)| other != index).flat_map(|(_, other)| other.queries());
            let contested = view.queries().iter().filter(|own| rivals.clone().any(|rival| own.may_share_rows(rival)));
            contested.filter_map(|query| Some(query.projection()?.span.start)).max()
        };
        let mut views: Vec<_> = self.worded.iter().collect();
        views.sort_by_cached_key(|view| last_contested(view));
        views.into_iter().map(|(index, _)| *index).collect()
    }
}
