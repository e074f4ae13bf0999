//! Cutting a batch into parts by the size of its ledger rows. No I/O.
//!
//! A delete is a few bytes to read, but gives an op for each of its document's rows. The ledger knows how many.

use std::collections::VecDeque;

use sakia_storage::PACKED_ENTRIES_BYTES_MAX;

/// The ledger entries of one part. They become about twenty times as much in ops and segments.
const PART_BYTES: usize = 1 << 20;

/// Items that each concern one document.
pub struct Batch<T> {
    unweighed: Vec<T>,
    /// With the size of their ledger rows.
    heavy: VecDeque<(T, usize)>,
}

pub struct Part<T> {
    pub items: Vec<T>,
    /// The largest ledger row to read.
    pub row_bytes_max: usize,
}

impl<T> Batch<T> {
    pub fn new(items: Vec<T>) -> Self {
        Self { unweighed: items, heavy: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.unweighed.is_empty() && self.heavy.is_empty()
    }

    /// First all items, each with an equal share. Then those that were put back, a part's worth at a time.
    pub fn next_part(&mut self) -> Part<T> {
        if !self.unweighed.is_empty() {
            // A page of a scan has too many documents for each to get a useful share.
            let row_bytes_max = (PART_BYTES / self.unweighed.len()).max(PACKED_ENTRIES_BYTES_MAX);
            return Part { items: std::mem::take(&mut self.unweighed), row_bytes_max };
        }
        let mut items = Vec::new();
        let mut bytes = 0;
        while bytes < PART_BYTES
            && let Some((item, size)) = self.heavy.pop_front()
        {
            items.push(item);
            bytes += size;
        }
        Part { items, row_bytes_max: usize::MAX }
    }

    /// For items that the read did not come to.
    pub fn defer(&mut self, items: impl Iterator<Item = T>) {
        self.unweighed.extend(items);
    }

    pub fn put_back(&mut self, item: T, size: usize) {
        self.heavy.push_back((item, size));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_documents_come_a_few_at_a_time_and_at_least_one() {
        let mut batch = Batch::new((0..1000).collect());
        assert_eq!(batch.next_part().row_bytes_max, PART_BYTES / 1000);
        for (item, size) in [(1, PART_BYTES / 2), (2, PART_BYTES / 2), (3, PART_BYTES * 9), (4, 5000)] {
            batch.put_back(item, size);
        }
        let parts: Vec<Vec<i32>> =
            std::iter::from_fn(|| (!batch.is_empty()).then(|| batch.next_part().items)).collect();
        assert_eq!(parts, [&[1, 2][..], &[3], &[4]]);
    }
}
