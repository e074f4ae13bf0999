//! Columns that several statements select, by name.

use sqlx::{Row, postgres::PgRow};

use crate::{
    error::Error,
    format::{
        ledger::{Due, LedgerRow},
        pack::Pack,
        segment::{BucketState, Checksum, Stored},
    },
    ids::{BucketKey, DocumentKey},
};

fn checksum(row: &PgRow) -> Result<Checksum, Error> {
    Ok(Checksum(row.try_get::<i32, _>("checksum")? as u32))
}

pub(crate) fn bucket_state(row: &PgRow) -> Result<BucketState, Error> {
    Ok(BucketState {
        last_op: row.try_get("last_op")?,
        checksum: checksum(row)?,
        count: row.try_get("count")?,
        live: row.try_get("live")?,
    })
}

pub(crate) fn bucket_states(rows: &[PgRow]) -> Result<Vec<(BucketKey, BucketState)>, Error> {
    rows.iter().map(|row| Ok((row.try_get("bucket")?, bucket_state(row)?))).collect()
}

pub(crate) fn stored(row: &PgRow) -> Result<Stored, Error> {
    Ok(Stored {
        bucket: row.try_get("bucket")?,
        last_op: row.try_get("last_op")?,
        checksum: checksum(row)?,
        body: row.try_get("body")?,
    })
}

pub(crate) fn document(bytes: &[u8]) -> Result<DocumentKey, Error> {
    DocumentKey::from_bytes(bytes).ok_or(Error::Damaged("ledger data"))
}

pub(crate) fn pack(row: &PgRow) -> Result<Pack, Error> {
    Ok(Pack { first: document(row.try_get("first")?)?, body: row.try_get("body")? })
}

pub(crate) fn loose_row(row: &PgRow, document: DocumentKey, entries: Vec<u8>) -> Result<LedgerRow, Error> {
    Ok(LedgerRow {
        document,
        view: row.try_get("view")?,
        generation: row.try_get("generation")?,
        entries,
        problem: row.try_get("problem")?,
        due: match row.try_get("due")? {
            Some(second) => Some(Due { second, id: row.try_get("id")? }),
            None => None,
        },
    })
}
