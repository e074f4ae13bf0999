//! How far the replicator has come, in the types of the source.

use sakia_source::{Break, Identity, Lsn};
use sakia_storage::Position;

use crate::gate::Waits;

/// A place in one history of the source.
pub struct SourcePosition {
    pub epoch: i32,
    pub lsn: Lsn,
    pub identity: Identity,
}

impl SourcePosition {
    pub fn stored(position: &Position, lsn: &str) -> Result<Self, sakia_source::Error> {
        const UNREADABLE: Break = Break::Foreign("it cannot be read");
        Ok(Self {
            epoch: position.epoch,
            lsn: lsn.parse().map_err(|_| UNREADABLE)?,
            identity: serde_json::from_value(position.identity.clone()).map_err(|_| UNREADABLE)?,
        })
    }

    pub fn position(&self, waits: Waits) -> Position {
        Position {
            epoch: self.epoch,
            lsn: Some(self.lsn.to_string()),
            identity: serde_json::to_value(&self.identity).expect("it is plain data"),
            publish_after: waits.publish_after.0,
            switch_after: waits.switch_after.0,
        }
    }
}
