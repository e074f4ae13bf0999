//! Devices, as an operator sees them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::{Row, postgres::PgRow};

use super::user_key::UserKey;
use crate::{error::Error, ids::WriteCheckpoint, postgres::Pool};

/// A client chooses its version, so there may be any number of them.
const APP_VERSIONS_MAX: i64 = 50;

/// What a device says as it connects. Each text is cut to a bounded length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub user: String,
    pub client_id: Option<String>,
    /// The user agent, which names the SDK and its version.
    pub sdk: Option<String>,
    /// The first few entries of what the app gave to `connect`.
    #[serde(default)]
    pub app_metadata: BTreeMap<String, String>,
    pub includes_defaults: bool,
    /// Only the first few are listed, each as the stream's name and then its parameters.
    pub subscriptions: Vec<String>,
    pub subscription_count: usize,
    /// It is missing if it would be too large to store.
    pub exact: Option<ExactRequest>,
}

impl DeviceInfo {
    /// The keys of `app_metadata` that may hold the app's version. The first that is there counts.
    pub const VERSION_KEYS: [&str; 3] = ["app_version", "appVersion", "version"];

    pub fn app_version(&self) -> Option<&str> {
        Self::VERSION_KEYS.iter().find_map(|key| self.app_metadata.get(*key)).map(String::as_str)
    }

    /// Of its texts.
    pub fn bytes(&self) -> usize {
        let exact = self.exact.iter().flat_map(|exact| [&exact.sub, &exact.subscriptions]);
        let metadata = self.app_metadata.iter().flat_map(|(key, value)| [key, value]);
        let texts = [&self.user].into_iter().chain(&self.client_id).chain(&self.sdk).chain(&self.subscriptions);
        texts.chain(exact).chain(metadata).map(String::capacity).sum()
    }
}

/// The known devices that last connected with one version of the app.
#[derive(Clone, Debug, Serialize)]
pub struct AppVersion {
    /// `None` stands for those that name none.
    pub version: Option<String>,
    pub devices: i64,
    pub connected: i64,
    pub seen_at_ms: i64,
}

/// The user and the subscriptions with nothing cut short, so that a trace can ask what the device has asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExactRequest {
    /// The token's `sub` as JSON, since the rules tell the number 7 from the text "7".
    pub sub: String,
    /// A JSON list, as in a sync request.
    pub subscriptions: String,
}

#[derive(Clone, Debug)]
pub struct DeviceList {
    /// All times here come from Postgres's clock.
    pub now_ms: i64,
    /// Connected devices come first, and then the most recent.
    pub devices: Vec<ListedDevice>,
    /// These count devices past the limit too.
    pub total: i64,
    pub connected: i64,
    /// The 50 with the most devices, which also count those past the limit.
    pub app_versions: Vec<AppVersion>,
}

#[derive(Clone, Debug)]
pub struct ListedDevice {
    pub info: DeviceInfo,
    pub is_connected: bool,
    /// The host and process id that serve it, or last did.
    pub process: Option<String>,
    pub connected_at_ms: i64,
    pub seen_at_ms: i64,
    /// The time since it had last been sent all that there was: 0 if it has been now, and `None` if it never has.
    pub behind_ms: Option<i64>,
    /// It has uploaded, and replication has yet to pass that upload.
    pub pending_write_checkpoint: Option<WriteCheckpoint>,
    pub last_error: Option<DeviceError>,
}

#[derive(Clone, Debug)]
pub struct DeviceError {
    pub message: String,
    pub at_ms: i64,
}

/// A process that has been silent for 20 s has died, and its streams with it.
macro_rules! known {
    ($filter:literal) => {
        concat!(
            "WITH known AS (
                SELECT d.key, d.app_version, p.name AS process_name,
                    d.is_open AND coalesce(p.seen_at > now() - interval '20 s', false) AS is_connected,
                    CASE WHEN d.is_open THEN greatest(d.written_at, p.seen_at) ELSE d.written_at END AS seen_at
                FROM sakia.devices d LEFT JOIN sakia.serving_processes p ON p.id = d.process ",
            $filter,
            ")"
        )
    };
}

macro_rules! app_versions {
    ($filter:literal) => {
        concat!(
            known!($filter),
            "SELECT app_version, count(*) AS devices, count(*) FILTER (WHERE is_connected) AS connected,
                (extract(epoch FROM max(seen_at)) * 1000)::bigint AS seen_at_ms
            FROM known GROUP BY app_version ORDER BY devices DESC, app_version LIMIT $1"
        )
    };
}

macro_rules! list {
    ($filter:literal) => {
        concat!(
            known!($filter),
            ", first AS (
                SELECT *, count(*) OVER () AS total, count(*) FILTER (WHERE is_connected) OVER () AS connected
                FROM known ORDER BY is_connected DESC, seen_at DESC, key LIMIT $1)
            SELECT f.process_name, f.is_connected, f.total, f.connected, d.greeting, d.error, w.number AS pending,
                (extract(epoch FROM now()) * 1000)::bigint AS now_ms,
                (extract(epoch FROM d.connected_at) * 1000)::bigint AS connected_at_ms,
                (extract(epoch FROM f.seen_at) * 1000)::bigint AS seen_at_ms,
                (extract(epoch FROM d.error_at) * 1000)::bigint AS error_at_ms,
                (extract(epoch FROM now() - CASE WHEN NOT d.is_current THEN d.synced_at
                    WHEN f.is_connected THEN now() ELSE f.seen_at END) * 1000)::bigint AS behind_ms
            FROM first f JOIN sakia.devices d ON d.key = f.key
                LEFT JOIN sakia.write_checkpoints w ON w.key = f.key AND w.number > w.reached
            ORDER BY f.is_connected DESC, f.seen_at DESC, f.key"
        )
    };
}

pub(super) async fn list(pool: &Pool, user: Option<&str>, limit: u32) -> Result<DeviceList, Error> {
    // The counts ride on the rows.
    let limit = i64::from(limit.max(1));
    let query = || match user {
        Some(user) => sqlx::query(list!("WHERE d.user_key = $2")).bind(limit).bind(UserKey::new(user)),
        None => sqlx::query(list!("")).bind(limit),
    };
    let rows = pool.fetch(query).await?;
    let query = || match user {
        Some(user) => {
            sqlx::query(app_versions!("WHERE d.user_key = $2")).bind(APP_VERSIONS_MAX).bind(UserKey::new(user))
        }
        None => sqlx::query(app_versions!("")).bind(APP_VERSIONS_MAX),
    };
    let app_versions = pool.fetch(query).await?.iter().map(app_version).collect::<Result<_, _>>()?;
    let shared = |column| rows.first().map_or(Ok(0), |row| row.try_get(column));
    Ok(DeviceList {
        now_ms: shared("now_ms")?,
        devices: rows.iter().map(device).collect::<Result<_, _>>()?,
        total: shared("total")?,
        connected: shared("connected")?,
        app_versions,
    })
}

fn app_version(row: &PgRow) -> Result<AppVersion, Error> {
    let version: Option<&[u8]> = row.try_get("app_version")?;
    Ok(AppVersion {
        version: version.map(|version| String::from_utf8_lossy(version).into_owned()),
        devices: row.try_get("devices")?,
        connected: row.try_get("connected")?,
        seen_at_ms: row.try_get("seen_at_ms")?,
    })
}

fn device(row: &PgRow) -> Result<ListedDevice, Error> {
    let error: Option<&[u8]> = row.try_get("error")?;
    let error_at_ms: Option<i64> = row.try_get("error_at_ms")?;
    Ok(ListedDevice {
        info: serde_json::from_slice(row.try_get("greeting")?).map_err(|_| Error::Damaged("device"))?,
        is_connected: row.try_get("is_connected")?,
        process: row.try_get("process_name")?,
        connected_at_ms: row.try_get("connected_at_ms")?,
        seen_at_ms: row.try_get("seen_at_ms")?,
        behind_ms: row.try_get("behind_ms")?,
        pending_write_checkpoint: row.try_get("pending")?,
        last_error: error
            .zip(error_at_ms)
            .map(|(message, at_ms)| DeviceError { message: String::from_utf8_lossy(message).into_owned(), at_ms }),
    })
}
