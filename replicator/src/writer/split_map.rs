//! A hash map for millions of keys. A table that grows needs its old memory too, so this has several small ones.

use foldhash::HashMap;
use sakia_storage::ViewKey;

const TABLES: usize = 16;

#[derive(Default)]
pub struct SplitMap<V>([HashMap<ViewKey, V>; TABLES]);

impl<V> SplitMap<V> {
    pub fn len(&self) -> usize {
        self.0.iter().map(HashMap::len).sum()
    }

    pub fn get(&self, key: &ViewKey) -> Option<&V> {
        self.0[table_of(key)].get(key)
    }

    /// The table in which the key belongs.
    pub fn table(&mut self, key: &ViewKey) -> &mut HashMap<ViewKey, V> {
        &mut self.0[table_of(key)]
    }
}

fn table_of(key: &ViewKey) -> usize {
    key.as_bytes().iter().map(|byte| usize::from(*byte)).sum::<usize>() % TABLES
}
