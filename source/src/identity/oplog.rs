//! Looking for a witness in the oplog, through change streams, since that needs only the role `read`.

use std::time::Duration;

use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};
use bytes::Bytes;

use super::search::{Next, Probe, Search};
use crate::{
    Error, Lsn, Pattern, Source, Time, Witness,
    cursor::Cursor,
    stream::{Database, Scope},
    timestamp::timestamp,
    topology::Topology,
};

/// Each probe may read the whole oplog.
const SEARCH_DEADLINE: Duration = Duration::from_secs(30);
const ROUTER_WAIT: Duration = Duration::from_millis(50);
/// A shard ignores the batch size of a stream, and works until it has 16 MB. Padding makes that a thousand events, not
/// 34,000, which take it half a second.
const PADDING_BYTES: usize = 16 << 10;
/// Where a token's hex gives its format, which changes with an upgrade from MongoDB 6.0.
const TOKEN_VERSION: std::ops::Range<usize> = 18..22;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Testimony {
    Same,
    Other,
    /// The oplog no longer reaches the event, or it cannot be compared.
    Unknown,
}

/// The last event before `position`, for when the stream has not brought one. `None` if there has never been one.
pub async fn find_witness(source: &Source, filter: &[Pattern], position: Time) -> Result<Option<Witness>, Error> {
    let database = &source.settings().database;
    let scope = Scope::new(database, filter);
    let deadline = tokio::time::Instant::now() + SEARCH_DEADLINE;
    let mut search = Search::before(position.next());
    let mut found = None;
    while tokio::time::Instant::now() < deadline {
        let time = match search.next() {
            Next::Try(time) => time,
            Next::Found | Next::Never => return Ok(found),
            Next::LostAt(time) => {
                return Ok(Some(Witness { database: database.clone(), token: format!("82{:016X}", time.0) }));
            }
        };
        match first_from(source, &scope, time, position).await {
            Ok(Some(first)) => {
                search.note(time, Probe::Event(Time::of_token(first.token.as_bytes())?));
                found = Some(first);
            }
            Ok(None) => search.note(time, Probe::Nothing),
            Err(error) if error.is_history_lost() => search.note(time, Probe::Lost),
            Err(error) => return Err(error),
        }
    }
    Err(Error::Deadline(SEARCH_DEADLINE))
}

async fn first_from(source: &Source, scope: &Scope, time: Time, until: Time) -> Result<Option<Witness>, Error> {
    let stages = [rawdoc! { "$changeStream": scope.options(&Lsn::before(time)) }];
    let Some(event) = first_event(source, scope.command_database(), stages, until, 2).await? else {
        return Ok(None);
    };
    let event = RawDocument::from_bytes(&event)?;
    let (Database::Certain(database) | Database::Possible(database)) =
        scope.database(event.get_document("ns")?.get_str("db")?);
    Ok(Some(Witness { database: database.into(), token: event.get_document("_id")?.get_str("_data")?.into() }))
}

pub(super) async fn testify(witness: &Witness, source: &Source, missed_deadlines: u32) -> Result<Testimony, Error> {
    let token = witness.token.as_str();
    let time = Time::of_token(token.as_bytes())?;
    let stages = [
        rawdoc! { "$changeStream": { "startAtOperationTime": timestamp(time), "showExpandedEvents": true } },
        rawdoc! { "$match": { "_id._data": { "$gte": token } } },
    ];
    let event = match first_event(source, &witness.database, stages, time, missed_deadlines).await {
        Ok(event) => event,
        // The second is a database that may no longer be read.
        Err(error) if error.is_history_lost() || error.is_unauthorized() => return Ok(Testimony::Unknown),
        Err(error) => return Err(error.of_stream()),
    };
    let testimony = match event {
        Some(event) => compare(token, RawDocument::from_bytes(&event)?.get_document("_id")?.get_str("_data")?),
        None => Testimony::Other,
    };
    // The event may have left with its shard.
    let is_cluster = source.topology().await? == Topology::Sharded;
    if testimony == Testimony::Other && is_cluster && source.may_have_lost_shard(source.shards().await?, time).await? {
        return Ok(Testimony::Unknown);
    }
    Ok(testimony)
}

/// Whether a change stream could still start at `time`, on every shard. It works where the oplog cannot be read.
pub(crate) async fn is_resumable(source: &Source, time: Time) -> Result<bool, Error> {
    let scope = Scope::new(&source.settings().database, &[]);
    let found = tokio::time::timeout(SEARCH_DEADLINE, first_from(source, &scope, time, time)).await;
    match found.map_err(|_| Error::Deadline(SEARCH_DEADLINE))? {
        Err(error) if error.is_history_lost() => Ok(false),
        found => found.map(|_| true),
    }
}

/// The token and the namespace of a stream's first event. `None` says that there is none up to `until`.
async fn first_event(
    source: &Source,
    database: &str,
    stages: impl IntoIterator<Item = RawDocumentBuf>,
    until: Time,
    missed_deadlines: u32,
) -> Result<Option<Bytes>, Error> {
    let projection = rawdoc! { "$project": { "ns": 1, "padding": " ".repeat(PADDING_BYTES) } };
    let pipeline: RawArrayBuf = stages.into_iter().chain([projection]).collect();
    let command = rawdoc! { "aggregate": 1, "pipeline": pipeline, "cursor": { "batchSize": 1 } };
    let (mut cursor, mut batch) = Cursor::open(source, database, command, missed_deadlines).await?;
    // A replica set searches to the end of its oplog at once. A router answers before its shards have.
    let is_sharded = source.topology().await? == Topology::Sharded;
    while is_sharded && batch.documents.is_empty() && !cursor.is_exhausted() && batch.reached()?.time() <= until {
        batch = cursor.more_within(ROUTER_WAIT).await?;
        if batch.documents.is_empty() && batch.reached()?.time() <= until {
            source.reach(batch.time.min(until.next())).await?;
        }
    }
    Ok(batch.documents.into_iter().next())
}

fn compare(stored: &str, found: &str) -> Testimony {
    let is_same_time = stored.get(..TOKEN_VERSION.start) == found.get(..TOKEN_VERSION.start);
    if stored == found {
        Testimony::Same
    } else if is_same_time && stored.get(TOKEN_VERSION) != found.get(TOKEN_VERSION) {
        Testimony::Unknown
    } else {
        Testimony::Other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_of_another_format_is_no_sign_of_another_history_unless_its_time_differs() {
        let stored = "8200000001000000022B022C0100296E5A1004AA";
        for (found, expected) in [
            (stored, Testimony::Same),
            ("8200000001000000022B042C0100296E5A1004AA463C", Testimony::Unknown),
            ("8200000001000000032B042C0100296E5A1004AA463C", Testimony::Other),
            ("8200000001000000022B022C0100296E5A1004BB", Testimony::Other),
        ] {
            assert_eq!(compare(stored, found), expected, "{found}");
        }
    }
}
