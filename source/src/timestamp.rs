//! Cluster times as commands and replies hold them.

use bson::{RawDocument, Timestamp};

use crate::{Error, Time};

pub(crate) fn cluster_time(reply: &RawDocument) -> Result<Time, Error> {
    Ok(time_of(reply.get_document("$clusterTime")?.get_timestamp("clusterTime")?))
}

pub(crate) fn time_of(timestamp: Timestamp) -> Time {
    Time(u64::from(timestamp.time) << 32 | u64::from(timestamp.increment))
}

pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp { time: time.seconds(), increment: time.0 as u32 }
}
