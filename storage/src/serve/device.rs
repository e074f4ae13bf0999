//! What storage knows of the write checkpoints that a device may be waiting for.

use sqlx::{Row, postgres::PgRow};

use crate::{error::Error, ids::WriteCheckpoint};

/// The kind of a device's stored write checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Record {
    #[default]
    None,
    /// The server chose the number.
    Allocated,
    /// The device chose the number.
    Chosen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceHistory {
    pub record: Record,
    /// The number that it has reached at the checkpoint, if that is known.
    pub reached: Option<WriteCheckpoint>,
    /// Another user on the same client was allocated a number after this one.
    pub has_later_user: bool,
    /// A record of this user may have been deleted.
    pub may_be_forgotten: bool,
    /// The device's position is from commits that Postgres has lost.
    pub is_ahead: bool,
}

impl DeviceHistory {
    pub(super) fn from_row(row: &PgRow) -> Result<Self, Error> {
        let record = match row.try_get("is_allocated")? {
            None => Record::None,
            Some(true) => Record::Allocated,
            Some(false) => Record::Chosen,
        };
        Ok(Self {
            record,
            reached: row.try_get("reached")?,
            has_later_user: row.try_get("has_later_user")?,
            may_be_forgotten: row.try_get("may_be_forgotten")?,
            is_ahead: row.try_get("is_ahead")?,
        })
    }
}
