//! Deletes what uploads have kept about one user: her receipts and her refused work.

use std::collections::BTreeSet;

use bson::{Document, doc};

use super::{
    fault::Fault,
    receipt::{RECEIPTS, Receipt},
    rejections::REJECTIONS,
    session::MongoSession,
};

/// How many documents were deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Erased {
    pub receipts: u64,
    pub rejections: u64,
}

/// Which of a user's receipts are looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those of the devices that are named, or that have refused work. An index finds them.
    KnownDevices,
    /// Also those of any other device. That reads all receipts, since an index by user would slow each upload.
    AllDevices,
}

pub async fn erase(session: &mut MongoSession, user: &str, client_ids: &[&str], reach: Reach) -> Result<Erased, Fault> {
    let own = doc! { "user_id": { "$eq": user } };
    let refused = session.run(doc! { "distinct": REJECTIONS, "key": "client_id", "query": &own }).await?;
    let refused = refused.get_array("values")?.into_iter().flatten().filter_map(|id| id.as_str());
    let devices: BTreeSet<_> = refused.chain(client_ids.iter().copied()).map(Some).chain([None]).collect();
    let mut filters = vec![Receipt::of_devices(user, devices)];
    filters.extend((reach == Reach::AllDevices).then(|| Receipt::of_user(user)));
    let mut receipts = 0;
    for filter in filters {
        receipts += delete_all(session, RECEIPTS, filter).await?;
    }
    // The rejections go last, since a second try needs the devices that they name.
    Ok(Erased { receipts, rejections: delete_all(session, REJECTIONS, own).await? })
}

async fn delete_all(session: &mut MongoSession, collection: &str, filter: Document) -> Result<u64, Fault> {
    // Where nothing was ever uploaded, the login may have no right to delete.
    if session
        .few(doc! { "find": collection, "filter": &filter, "projection": { "_id": 1 }, "limit": 1 })
        .await?
        .is_empty()
    {
        return Ok(0);
    }
    let delete =
        doc! { "delete": collection, "deletes": [{ "q": filter, "limit": 0 }], "writeConcern": { "w": "majority" } };
    Ok(session.run(delete).await?.get_i32("n")? as u64)
}
