//! What keeps uploads bounded and moving. None of it is needed for one to be right.

use bson::{Bson, doc};

use super::{fault::Fault, receipt::RECEIPTS, rejections::REJECTIONS, session::MongoSession};
use crate::limits::KEPT_FOR;

/// How the sessions of uploads are known in MongoDB.
pub const APP_NAME: &str = "sakia uploads";
/// A live transaction waits only for the network and its own decision.
const ABANDONED_MICROSECONDS: i64 = 3_000_000;
/// The operator has given the index another lifetime or name.
const INDEX_OPTIONS_CONFLICT: i32 = 85;

/// Also creates the collections, which transactions that run at once would conflict over.
pub async fn create_indexes(session: &mut MongoSession) -> Result<(), Fault> {
    let expiry = doc! { "key": { "at": 1 }, "name": "at_1", "expireAfterSeconds": KEPT_FOR.as_secs() as i32 };
    let by_user = doc! { "key": { "user_id": 1 }, "name": "user_id_1" };
    for (collection, index) in [(RECEIPTS, &expiry), (REJECTIONS, &expiry), (REJECTIONS, &by_user)] {
        match session.run(doc! { "createIndexes": collection, "indexes": [index] }).await {
            Err(fault) if fault.code() != Some(INDEX_OPTIONS_CONFLICT) => return Err(fault),
            _ => {}
        }
    }
    Ok(())
}

/// Ends the open transactions of killed processes, which MongoDB would let block their documents for a minute.
///
/// Any user may do this to its own sessions. A live transaction that is ended by mistake is only tried again.
pub async fn end_abandoned(session: &mut MongoSession) -> Result<(), Fault> {
    let is_abandoned = doc! {
        "type": "idleSession",
        "appName": APP_NAME,
        "transaction.timeInactiveMicros": { "$gt": ABANDONED_MICROSECONDS },
    };
    let pipeline = [
        doc! { "$currentOp": { "idleSessions": true } },
        doc! { "$match": is_abandoned },
        doc! { "$limit": 100 },
        doc! { "$project": { "id": "$lsid.id" } },
    ];
    let found = session.few_in("admin", doc! { "aggregate": 1, "pipeline": &pipeline[..], "cursor": {} }).await?;
    let ids = found.iter().map(|id| id.try_into().map(Bson::Document)).collect::<Result<Vec<_>, _>>()?;
    // An empty list would mean all of the user's sessions.
    if !ids.is_empty() {
        tracing::info!("ending {} abandoned transactions of uploads", ids.len());
        session.run_in("admin", doc! { "killSessions": ids }.try_into()?).await?;
    }
    Ok(())
}
