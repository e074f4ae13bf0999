//! The commands that ask every shard of a cluster, and its config server. They need the role `clusterMonitor`.
//!
//! Two take a time to `reach`. A replica set that has logged nothing so late answers it by logging a no-op, which
//! lets a change stream through `mongos` move on without waiting up to 10 s for the periodic one.

use std::collections::HashSet;

use bson::{Binary, RawDocument, RawDocumentBuf, cstr, rawdoc};

use crate::{
    Error, Time,
    timestamp::{cluster_time, time_of, timestamp},
};

/// What the shards were doing.
pub(crate) struct Look {
    /// No shard had logged anything later.
    pub time: Time,
    /// The transactions that had begun to commit, each by its session and number.
    pub committing: HashSet<Vec<u8>>,
}

impl Look {
    pub const DATABASE: &str = "admin";

    pub fn command(reach: Option<Time>) -> RawDocumentBuf {
        let command = rawdoc! {
            "aggregate": 1,
            "pipeline": [
                { "$currentOp": { "allUsers": true, "idleSessions": true } },
                { "$match": { "$or": [
                    { "command.prepareTransaction": { "$exists": true } },
                    { "transaction.timePreparedMicros": { "$exists": true } },
                    { "command.commitTransaction": { "$exists": true } },
                ] } },
                { "$project": {
                    "session": { "$ifNull": ["$lsid.id", "$command.lsid.id"] },
                    "number": { "$toLong": { "$ifNull": ["$transaction.parameters.txnNumber", "$command.txnNumber"] } },
                } },
            ],
            "cursor": { "batchSize": i32::MAX },
        };
        reaching(command, reach)
    }

    pub fn parse(reply: &RawDocument) -> Result<Self, Error> {
        let committing = found(reply)?.map(|entry| entry.as_bytes().to_vec()).collect();
        Ok(Self { time: cluster_time(reply)?, committing })
    }
}

/// What the shards have sent to the router of one change stream.
pub(crate) struct Deliveries {
    /// No shard had logged anything later.
    pub time: Time,
    /// The latest that a shard had logged. Unlike `time`, it leaves out a config server that is no shard.
    pub logged: Time,
    /// The id of each shard's cursor, and how many events it has sent.
    pub sent: Vec<(i64, i64)>,
    /// The shards whose changes the stream reads.
    pub shards: HashSet<String>,
}

impl Deliveries {
    pub fn command(session: Binary) -> RawDocumentBuf {
        rawdoc! {
            "aggregate": 1,
            "pipeline": [
                { "$currentOp": { "allUsers": true, "idleCursors": true } },
                { "$match": { "lsid.id": session, "cursor.tailable": true } },
                { "$project": { "id": { "$toLong": "$cursor.cursorId" }, "sent": { "$toLong": "$cursor.nDocsReturned" }, "shard": 1, "ns": 1 } },
            ],
            "cursor": { "batchSize": i32::MAX },
        }
    }

    pub fn parse(reply: &RawDocument) -> Result<Self, Error> {
        let sent = found(reply)?.filter_map(|cursor| cursor.get_i64("id").ok().zip(cursor.get_i64("sent").ok()));
        let logged = time_of(reply.get_timestamp("operationTime")?);
        // The router has one more cursor, by which it hears of new shards.
        let readers = found(reply)?.filter(|cursor| cursor.get_str("ns").ok() != Some("config.shards"));
        let shards = readers.filter_map(|cursor| cursor.get_str("shard").ok().map(str::to_owned)).collect();
        Ok(Self { time: cluster_time(reply)?, logged, sent: sent.collect(), shards })
    }
}

/// The config server's list of shards.
pub(crate) struct Shards {
    pub time: Time,
    pub names: HashSet<String>,
    /// A time just before the list last changed. An addition stamps the new shard with it, and a removal one that remains.
    pub changed: Time,
}

impl Shards {
    pub const DATABASE: &str = "config";

    pub fn command(reach: Option<Time>) -> RawDocumentBuf {
        reaching(rawdoc! { "find": "shards", "batchSize": i32::MAX, "singleBatch": true }, reach)
    }

    /// For the list as it was at `time`.
    pub fn command_at(time: Time) -> RawDocumentBuf {
        let mut command = Self::command(None);
        command.append(cstr!("readConcern"), rawdoc! { "level": "snapshot", "atClusterTime": timestamp(time) });
        command
    }

    pub fn parse(reply: &RawDocument) -> Result<Self, Error> {
        let names = found(reply)?.map(|shard| shard.get_str("_id").map(str::to_owned)).collect::<Result<_, _>>()?;
        // A shard that was added before MongoDB 5.0 has no such time.
        let changed = found(reply)?.filter_map(|shard| shard.get_timestamp("topologyTime").ok()).map(time_of).max();
        Ok(Self { time: cluster_time(reply)?, names, changed: changed.unwrap_or_default() })
    }

    /// Whether this list came from `before` by an addition.
    pub fn extends(&self, before: &Self) -> bool {
        before.changed < self.changed && before.names.is_subset(&self.names)
    }
}

pub(crate) struct ClusterId {
    pub time: Time,
    pub cluster: [u8; 12],
}

impl ClusterId {
    pub const DATABASE: &str = "config";

    pub fn command() -> RawDocumentBuf {
        rawdoc! { "find": "version", "limit": 1, "singleBatch": true }
    }

    pub fn parse(reply: &RawDocument) -> Result<Self, Error> {
        let version = reply.get_document("cursor")?.get_array("firstBatch")?.get_document(0)?;
        Ok(Self { time: cluster_time(reply)?, cluster: version.get_object_id("clusterId")?.bytes() })
    }
}

/// When the config server's primary started. A router shows that only as the time since which an index's uses are counted.
pub(crate) struct Started;

impl Started {
    pub fn command() -> RawDocumentBuf {
        rawdoc! {
            "aggregate": "version",
            "pipeline": [{ "$indexStats": {} }, { "$match": { "name": "_id_" } }],
            "cursor": {},
        }
    }

    pub fn parse(reply: &RawDocument) -> Result<[u8; 12], Error> {
        let index = reply.get_document("cursor")?.get_array("firstBatch")?.get_document(0)?;
        let since_ms = index.get_document("accesses")?.get_datetime("since")?.timestamp_millis();
        let mut process = [0; 12];
        process[4..].copy_from_slice(&since_ms.to_be_bytes());
        Ok(process)
    }
}

fn found(reply: &RawDocument) -> Result<impl Iterator<Item = &RawDocument>, Error> {
    let batch = reply.get_document("cursor")?.get_array("firstBatch")?;
    Ok(batch.into_iter().flatten().filter_map(|entry| entry.as_document()))
}

fn reaching(mut command: RawDocumentBuf, reach: Option<Time>) -> RawDocumentBuf {
    if let Some(time) = reach {
        command.append(cstr!("readConcern"), rawdoc! { "level": "local", "afterClusterTime": timestamp(time) });
    }
    command
}
