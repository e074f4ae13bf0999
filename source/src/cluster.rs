//! The commands that ask every shard of a cluster, and its config server. They need the role `clusterMonitor`.
//!
//! Two take a time to `reach`. A replica set that has logged nothing so late answers it by logging a no-op, which
//! lets a change stream through `mongos` move on without waiting up to 10 s for the periodic one.

use std::collections::HashSet;

use bson::{RawDocument, RawDocumentBuf, cstr, rawdoc};

use crate::{
    Error, Time,
    timestamp::{cluster_time, time_of, timestamp},
};

/// What the shards were doing.
pub(crate) struct Look {
    /// No shard had logged anything later.
    pub time: Time,
    /// The latest that a shard had logged. Unlike `time`, it leaves out the config server, which logs a no-op every second.
    pub logged: Time,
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
        let found = reply.get_document("cursor")?.get_array("firstBatch")?.into_iter().flatten();
        let committing = found.filter_map(|entry| Some(entry.as_document()?.as_bytes().to_vec())).collect();
        let logged = time_of(reply.get_timestamp("operationTime")?);
        Ok(Self { time: cluster_time(reply)?, logged, committing })
    }
}

/// What the config server says.
pub(crate) struct Config {
    pub time: Time,
    pub cluster: [u8; 12],
}

impl Config {
    pub const DATABASE: &str = "config";

    pub fn command(reach: Option<Time>) -> RawDocumentBuf {
        reaching(rawdoc! { "find": "version", "limit": 1, "singleBatch": true }, reach)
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

fn reaching(mut command: RawDocumentBuf, reach: Option<Time>) -> RawDocumentBuf {
    if let Some(time) = reach {
        command.append(cstr!("readConcern"), rawdoc! { "level": "local", "afterClusterTime": timestamp(time) });
    }
    command
}
