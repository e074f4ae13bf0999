//! What recently used parents hand down, so that a scan of their children seldom asks Postgres. No I/O.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sakia_storage::ViewKey;

use super::split_map::SplitMap;

/// What hash tables of 52 MB hold.
const LINKS_MAX: usize = 1_800_000;
const TEXT_BYTES_MAX: usize = 16 << 20;
/// What a text costs in memory beside its bytes.
const TEXT_OVERHEAD_BYTES: usize = 80;

/// It must agree with the index as the batch in hand leaves it. A key is a parent view's and a link's.
#[derive(Default)]
pub struct Parents {
    /// A place in `texts`. Many parents hand down the same.
    links: SplitMap<u32>,
    texts: Vec<Arc<str>>,
    places: HashMap<Arc<str>, u32>,
    text_bytes: usize,
    /// The links under which a comparison has found that the next rules hand down something else. Their children are
    /// staged, so that the cost of the switch counts them. One that is forgotten is still put right at the switch.
    pub edited: HashSet<ViewKey>,
}

/// Stands for what a link's parents hand down, until room is made.
#[derive(Clone, Copy)]
pub struct Handed(u32);

const ABSENT: u32 = u32::MAX;

impl Parents {
    /// Forgets everything unless this many more fit.
    pub fn make_room(&mut self, links: usize) {
        if self.links.len() + links > LINKS_MAX || self.text_bytes > TEXT_BYTES_MAX {
            *self = Self::default();
        }
    }

    /// `None` unless it knows the key.
    pub fn find(&self, key: &ViewKey) -> Option<Handed> {
        self.links.get(key).copied().map(Handed)
    }

    /// `None` if no document has the link.
    pub fn text(&self, handed: Handed) -> Option<&str> {
        self.texts.get(handed.0 as usize).map(|text| &**text)
    }

    pub fn learn(&mut self, key: ViewKey, handed: Option<&str>) -> Handed {
        let place = handed.map_or(ABSENT, |handed| {
            self.places.get(handed).copied().unwrap_or_else(|| {
                let (text, place) = (Arc::<str>::from(handed), self.texts.len() as u32);
                self.text_bytes += text.len() + TEXT_OVERHEAD_BYTES;
                self.texts.push(text.clone());
                self.places.insert(text, place);
                place
            })
        });
        self.links.table(&key).insert(key, place);
        Handed(place)
    }
}
