//! Gathers a request's body, and drops the transactions that it cannot hold.
//!
//! A connector retries a failed request for ever, so a transaction that is too large needs an answer of its own. Each
//! one that is dropped leaves a stand-in, which says why.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::limits::{BODY_BYTES_MAX, HELD_BYTES_MAX, START_BYTES, TRANSACTION_BYTES_MAX};

/// For stand-ins, and for what is outside any transaction.
const SPARE_BYTES: usize = 4 << 20;
/// Inside the body's object and its array.
const TRANSACTIONS_DEPTH: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dropped {
    TooLarge { start: String },
    NoRoom,
}

#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

#[derive(Default)]
pub struct Body {
    held: Vec<u8>,
    received: usize,
    depth: usize,
    text: Text,
    place: ScanState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Text {
    #[default]
    Outside,
    Inside,
    Escaped,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ScanState {
    #[default]
    Between,
    Holding {
        start: usize,
    },
    Dropping,
}

impl Body {
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), TooLarge> {
        self.received += chunk.len();
        if self.received > BODY_BYTES_MAX {
            return Err(TooLarge);
        }
        chunk.iter().for_each(|byte| self.take(*byte));
        if self.held.len() > HELD_BYTES_MAX + SPARE_BYTES { Err(TooLarge) } else { Ok(()) }
    }

    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// The memory that it takes.
    pub fn capacity(&self) -> usize {
        self.held.capacity()
    }

    fn take(&mut self, byte: u8) {
        if self.place == ScanState::Between
            && self.text == Text::Outside
            && self.depth == TRANSACTIONS_DEPTH
            && byte == b'{'
        {
            self.place = ScanState::Holding { start: self.held.len() };
        }
        if self.place != ScanState::Dropping {
            self.held.push(byte);
        }
        match (self.text, byte) {
            (Text::Outside, b'{' | b'[') => self.depth += 1,
            (Text::Outside, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            (Text::Outside, b'"') | (Text::Escaped, _) => self.text = Text::Inside,
            (Text::Inside, b'"') => self.text = Text::Outside,
            (Text::Inside, b'\\') => self.text = Text::Escaped,
            _ => {}
        }
        match self.place {
            _ if self.depth <= TRANSACTIONS_DEPTH => self.place = ScanState::Between,
            ScanState::Holding { start } if self.held.len() - start >= TRANSACTION_BYTES_MAX => {
                let text = String::from_utf8_lossy(&self.held[start..start + START_BYTES]).into_owned();
                self.drop_from(start, &Dropped::TooLarge { start: text });
            }
            ScanState::Holding { start } if self.held.len() > HELD_BYTES_MAX => self.drop_from(start, &Dropped::NoRoom),
            _ => {}
        }
    }

    fn drop_from(&mut self, start: usize, why: &Dropped) {
        self.held.truncate(start);
        self.held.extend(json!({ "crud": [], "dropped": why }).to_string().bytes());
        self.place = ScanState::Dropping;
    }
}
