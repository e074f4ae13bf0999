//! Requests that any process may leave for the leader.

use sqlx::{PgConnection, Row};

use crate::{
    devices::has_earlier_api,
    error::Error,
    ids::{CompactionRequest, DeviceKey, Version, WriteCheckpoint},
    verify::VerificationRequest,
};

#[derive(Debug, Default)]
pub struct Inbox {
    /// The newest deployment that is requested or building.
    pub deployment: Option<Version>,
    /// The newest request to compact everything.
    pub compaction: Option<CompactionRequest>,
    /// The verification that is neither finished nor paused.
    pub verification: Option<VerificationRequest>,
    /// Pending write checkpoints, with their numbers.
    pub write_checkpoints: Vec<(DeviceKey, WriteCheckpoint)>,
    /// Whether an API process of an earlier release may still be running.
    pub has_earlier_api: bool,
}

impl Inbox {
    pub(super) async fn read(connection: &mut PgConnection) -> Result<Self, Error> {
        let sql = concat!(
            "SELECT ",
            has_earlier_api!(),
            " AS has_earlier_api,
                (SELECT max(version) FROM sakia.deployments WHERE state IN ('requested', 'building')) AS deployment,
                (SELECT max(id) FROM sakia.compactions) AS compaction,
                (SELECT id FROM sakia.verifications WHERE finished_at IS NULL AND NOT is_paused) AS verification,
                (SELECT rate FROM sakia.verifications WHERE finished_at IS NULL) AS rate,
                coalesce(array_agg(key), '{}') AS devices, coalesce(array_agg(number), '{}') AS numbers
            FROM (SELECT key, number FROM sakia.write_checkpoints WHERE number > reached LIMIT 50000) pending"
        );
        let row = sqlx::query(sql).fetch_one(connection).await?;
        let devices: Vec<DeviceKey> = row.try_get("devices")?;
        let numbers: Vec<WriteCheckpoint> = row.try_get("numbers")?;
        let rate = row.try_get("rate")?;
        Ok(Self {
            deployment: row.try_get("deployment")?,
            compaction: row.try_get("compaction")?,
            verification: row.try_get::<Option<_>, _>("verification")?.map(|id| VerificationRequest { id, rate }),
            write_checkpoints: devices.into_iter().zip(numbers).collect(),
            has_earlier_api: row.try_get("has_earlier_api")?,
        })
    }
}
