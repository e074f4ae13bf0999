//! "Trace a document": what the active rules make of one document as MongoDB has it now.

use axum::extract::{self, Request};
use axum::response::Response;
use bson::oid::ObjectId;
use bson::{Bson, Uuid, doc};
use bytes::Bytes;
use sakia_rules::{Collection, Document, Output, SyncStream, ViewKind};
use sakia_source::{Id, Namespace, Source};
use serde::Deserialize;
use serde_json::{Value, json};

use super::holdings::{self, Bucket, Device, Row};
use super::unavailable;
use crate::base::refusal::{Kind, Refusal, excerpt};
use crate::deploy::deployed::Deployed;
use crate::http::{State, body, data};
use crate::sync::request::parse_object;

const DOCUMENT_BYTES_SHOWN: usize = 64 << 10;
const ROWS_SHOWN: usize = 50;

#[derive(Deserialize)]
struct Asked {
    /// `name`, or `database.name`.
    collection: String,
    id: String,
    device: Option<Device>,
}

pub async fn show(extract::State(state): extract::State<State>, request: Request) -> Result<Response, Refusal> {
    let asked: Asked = parse_object(&body::bytes(request).await?)?;
    let source =
        state.source.as_ref().ok_or_else(|| unavailable("This process's config names no MongoDB connection"))?;
    let version = state.storage.inspect().status().await.map_err(unavailable)?.deployment;
    let version = version.ok_or_else(|| unavailable("No rules are active yet"))?;
    let deployed = Deployed::load(&state.storage, version).await.map_err(unavailable)?;

    // Only what the rules read is fetched: the admin token is no key to the rest of the database.
    let default = source.settings().database.as_str();
    let readings = [Some((default, asked.collection.as_str())), asked.collection.split_once('.')].into_iter().flatten();
    let collection = readings
        .map(|(database, name)| Collection { database, name, is_default_database: database == default })
        .find(|collection| deployed.rules.views().iter().any(|view| view.reads(collection)))
        .ok_or_else(|| not_found(format!("No stream of the active rules reads {:?}", excerpt(&asked.collection))))?;
    let bytes = fetch(source, &collection, &asked.id).await?;
    let document = Document::new(&bytes, jiff::Timestamp::now().as_second());
    let held = match asked.device.as_ref().map(Device::parse).transpose()? {
        Some((token, request)) => Some(holdings::checkpoint(&state, &token, request).await?.buckets),
        None => None,
    };

    let streams = deployed
        .rules
        .streams()
        .iter()
        .filter_map(|stream| verdict(&deployed, stream, &collection, &document, held.as_deref()));
    Ok(data(json!({ "streams": streams.collect::<Value>(), "document": readable(&bytes) })))
}

/// `None` if the stream does not read the collection. `held` is the buckets of the user, if one was named.
fn verdict(
    deployed: &Deployed,
    stream: &SyncStream,
    collection: &Collection,
    document: &Document,
    held: Option<&[Bucket]>,
) -> Option<Value> {
    let views = stream.views.iter().map(|&index| (index, &deployed.rules.views()[index]));
    let views: Vec<_> = views.filter(|(_, view)| view.reads(collection)).collect();
    let branches = stream.explain(collection, document);
    let mut obstacles: Vec<_> = branches.iter().filter_map(|branch| branch.obstacle.clone()).collect();
    let (mut placements, mut lookups) = (Vec::new(), Vec::new());
    for &(index, view) in &views {
        let mut output = Output::default();
        view.evaluate(collection, document, &mut output);
        let rows = output.rows().take(ROWS_SHOWN);
        if view.kind() == ViewKind::Lookup {
            lookups.extend(rows.map(|row| format!("{} gives {}", excerpt(row.parameters), excerpt(row.data))));
            obstacles.extend_from_slice(output.problems());
            if output.rows().len() == 0 && output.problems().is_empty() {
                obstacles.push("A subquery reads this collection, and its conditions leave the document out".into());
            }
            continue;
        }
        placements.extend(rows.map(|row| {
            let bucket = [&deployed.views[index].name, row.parameters].concat();
            let branch = branches
                .iter()
                .find(|branch| branch.view == index && branch.buckets.iter().any(|own| own == row.parameters));
            json!({
                "is_held": held.map(|held| held.iter().any(|held| held.bucket == bucket)),
                "bucket": bucket,
                "conditions": branch.map_or(&[][..], |branch| &branch.matches),
                "row": Row::new(row.table, row.id, row.data),
            })
        }));
    }
    (!views.is_empty())
        .then(|| json!({ "name": stream.name, "placements": placements, "lookups": lookups, "obstacles": obstacles }))
}

fn not_found(description: String) -> Refusal {
    Refusal::new(Kind::NotFound, description)
}

/// Tries each value that `id` could stand for: people copy it from a device, where all ids are text.
async fn fetch(source: &Source, collection: &Collection<'_>, id: &str) -> Result<Bytes, Refusal> {
    let namespace = Namespace { database: collection.database.into(), name: collection.name.into() };
    let readings = [
        Some(Bson::from(id)),
        ObjectId::parse_str(id.trim()).ok().map(Bson::from),
        Uuid::parse_str(id.trim()).ok().map(Bson::from),
        serde_json::from_str::<Value>(id).ok().and_then(|json| Bson::try_from(json).ok()),
    ];
    for wrapped in readings.into_iter().flatten().filter_map(|id| doc! { "_id": id }.to_vec().ok()) {
        let id = Id::of(&wrapped).map_err(unavailable)?;
        if let Some(found) = source.document(&namespace, id).await.map_err(unavailable)? {
            return Ok(found);
        }
    }
    Err(not_found(format!("{}.{} has no document with the _id {}", namespace.database, namespace.name, excerpt(id))))
}

fn readable(bytes: &[u8]) -> String {
    if bytes.len() > DOCUMENT_BYTES_SHOWN {
        return format!("A document of {} bytes, which is too large to show", bytes.len());
    }
    match bson::Document::from_reader(bytes) {
        Ok(document) => format!("{:#}", Bson::from(document).into_relaxed_extjson()),
        Err(error) => format!("A document that cannot be shown: {error}"),
    }
}
