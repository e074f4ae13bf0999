//! Requesting a verification, and saving how far it has come.

use std::ops::Range;

use sqlx::{Row, postgres::PgRow};

use super::{
    notes::Notes,
    record::{Phase, Progress, Verification, VerificationId},
};
use crate::{error::Error, postgres::Pool};

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, repairs, is_paused, saves, progress,
                (extract(epoch FROM started_at) * 1000)::bigint AS started_at_ms,
                (extract(epoch FROM finished_at) * 1000)::bigint AS finished_at_ms
             FROM sakia.verifications ",
            $rest
        )
    };
}

/// The last finished one stays beside the newest, for a command that has yet to read its result.
const SAVE: &str = "
    WITH saved AS (UPDATE sakia.verifications SET saves = saves + 1, progress = $3, finished_at = CASE WHEN $4 THEN now() END
            WHERE id = $1 AND saves = $2 AND finished_at IS NULL RETURNING id),
        noted AS (INSERT INTO sakia.verification_notes SELECT id, n.* FROM saved, unnest($5::integer[], $6::bytea[]) n),
        matched AS (DELETE FROM sakia.verification_notes WHERE verification = (TABLE saved) AND part < $7),
        outdated AS (DELETE FROM sakia.verifications
            WHERE $4 AND id < (SELECT max(id) FROM sakia.verifications WHERE id < (TABLE saved)))
    TABLE saved";

#[derive(Clone)]
pub struct Verifications {
    pub(super) pool: Pool,
}

impl Verifications {
    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Starts one, or has the unfinished one go on at this rate. `None` if that one differs in whether it repairs.
    pub async fn request(&self, repairs: bool, rate: Option<i64>) -> Result<Option<VerificationId>, Error> {
        let sql = "INSERT INTO sakia.verifications AS v (repairs, rate) VALUES ($1, $2)
            ON CONFLICT ((true)) WHERE finished_at IS NULL DO UPDATE SET is_paused = false, rate = $2 WHERE v.repairs = $1
            RETURNING id, pg_notify('sakia_inbox', '')";
        let rows = self.pool.fetch(|| sqlx::query(sql).bind(repairs).bind(rate)).await?;
        Ok(rows.first().map(|row| row.try_get("id")).transpose()?)
    }

    pub async fn pause(&self, id: VerificationId) -> Result<(), Error> {
        let sql =
            "UPDATE sakia.verifications SET is_paused = true WHERE id = $1 RETURNING pg_notify('sakia_inbox', '')";
        self.pool.fetch(|| sqlx::query(sql).bind(id)).await.map(drop)
    }

    /// Its notes are deleted when the next one begins.
    pub async fn abandon(&self, id: VerificationId) -> Result<(), Error> {
        let sql = "DELETE FROM sakia.verifications WHERE id = $1 AND finished_at IS NULL";
        self.pool.fetch(|| sqlx::query(sql).bind(id)).await.map(drop)
    }

    pub async fn get(&self, id: VerificationId) -> Result<Option<Verification>, Error> {
        self.pool.fetch(|| sqlx::query(select!("WHERE id = $1")).bind(id)).await?.first().map(verification).transpose()
    }

    pub async fn unfinished(&self) -> Result<Option<Verification>, Error> {
        self.first(select!("WHERE finished_at IS NULL")).await
    }

    pub async fn last_finished(&self) -> Result<Option<Verification>, Error> {
        self.first(select!("WHERE finished_at IS NOT NULL ORDER BY id DESC LIMIT 1")).await
    }

    /// A storage that an earlier release still replicates to has no table yet, and so no verification.
    async fn first(&self, sql: &'static str) -> Result<Option<Verification>, Error> {
        match self.pool.fetch(|| sqlx::query(sql)).await {
            Err(error) if error.is_unmigrated() => Ok(None),
            rows => rows?.first().map(verification).transpose(),
        }
    }

    /// Stores the progress together with its new notes, and deletes those that are matched. Returns `false`, and does
    /// nothing, unless the verification has been saved exactly `saves` times.
    pub async fn save(
        &self,
        id: VerificationId,
        saves: i64,
        progress: &Progress,
        notes: &Notes,
    ) -> Result<bool, Error> {
        let json = serde_json::to_vec(progress).expect("it is plain data");
        let (parts, bodies): (Vec<i32>, Vec<&[u8]>) = notes.bodies().unzip();
        let matched = if let Phase::Matching { part } = progress.phase { part as i32 } else { 0 };
        let query = || {
            let query = sqlx::query(SAVE).bind(id).bind(saves).bind(&json).bind(progress.phase == Phase::Done);
            query.bind(&parts).bind(&bodies).bind(matched)
        };
        Ok(!self.pool.fetch(query).await?.is_empty())
    }

    /// The bodies of these parts. The same statement makes sure that the verification has been saved exactly `saves`
    /// times, since a match on some of the notes would find differences where there are none.
    pub async fn notes(
        &self,
        id: VerificationId,
        saves: i64,
        parts: Range<usize>,
    ) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let sql = "SELECT body FROM sakia.verifications
            LEFT JOIN sakia.verification_notes ON verification = $1 AND part >= $3 AND part < $4 WHERE id = $1 AND saves = $2";
        let query = || sqlx::query(sql).bind(id).bind(saves).bind(parts.start as i32).bind(parts.end as i32);
        let rows = self.pool.fetch(query).await?;
        let bodies = rows.iter().filter_map(|row| row.try_get("body").transpose()).collect::<Result<_, _>>()?;
        Ok((!rows.is_empty()).then_some(bodies))
    }

    /// Deletes the notes that earlier verifications have left, in steps that each meet the deadline.
    pub async fn delete_notes_before(&self, id: VerificationId) -> Result<(), Error> {
        let sql = "DELETE FROM sakia.verification_notes WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM sakia.verification_notes WHERE verification < $1 LIMIT 2000)) RETURNING 1";
        while !self.pool.fetch(|| sqlx::query(sql).bind(id)).await?.is_empty() {}
        Ok(())
    }
}

fn verification(row: &PgRow) -> Result<Verification, Error> {
    let progress = row.try_get::<Option<&[u8]>, _>("progress")?.map(serde_json::from_slice).transpose();
    Ok(Verification {
        id: row.try_get("id")?,
        repairs: row.try_get("repairs")?,
        is_paused: row.try_get("is_paused")?,
        saves: row.try_get("saves")?,
        progress: progress.map_err(|_| Error::Damaged("verification data"))?.unwrap_or_default(),
        started_at_ms: row.try_get("started_at_ms")?,
        finished_at_ms: row.try_get("finished_at_ms")?,
    })
}
