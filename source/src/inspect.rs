//! Facts about the source that operators ask for. Replication needs none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bson::spec::{BinarySubtype, ElementType};
use bson::{RawBsonRef, RawDocument, RawDocumentBuf, rawdoc};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cursor::Cursor;
use crate::identity::is_resumable;
use crate::timestamp::time_of;
use crate::{Error, Namespace, Source, Time};

const SAMPLE_SIZE: i32 = 50;
/// The ages at which a cluster's oplogs are tried, in minutes. The oldest go first, since a refusal comes at once, while
/// a stream that can start may have to read far for its first event.
const WINDOW_MINUTES: [u32; 13] = [43_200, 20_160, 10_080, 5760, 2880, 1440, 720, 360, 180, 60, 30, 10, 1];

/// The top-level fields of sampled documents, each with the names of the types seen.
pub type Fields = BTreeMap<String, BTreeSet<&'static str>>;

#[derive(Clone, Copy, Debug)]
pub struct Oplog {
    /// The oldest entry.
    pub start: Time,
    /// Whether new entries push out old ones, so that the window has stopped growing.
    pub is_full: bool,
}

/// What the user may do. With no user, the server has no access control or refuses every read.
#[derive(Deserialize)]
pub struct Privileges {
    #[serde(rename = "authenticatedUsers")]
    users: Vec<RawDocumentBuf>,
    #[serde(rename = "authenticatedUserPrivileges", default)]
    grants: Vec<Grant>,
}

#[derive(Deserialize)]
struct Grant {
    resource: Resource,
    actions: Vec<String>,
}

#[derive(Deserialize)]
struct Resource {
    db: Option<String>,
    collection: Option<String>,
    #[serde(rename = "anyResource", default)]
    is_any: bool,
}

impl Privileges {
    /// An empty `collection` means all of the database, and an empty `database` all of them.
    pub fn allows(&self, action: &str, database: &str, collection: &str) -> bool {
        let covers = |granted: &Option<String>, name| granted.as_deref().is_some_and(|it| it.is_empty() || it == name);
        self.users.is_empty()
            || self.grants.iter().any(|Grant { resource, actions }| {
                (resource.is_any || covers(&resource.db, database) && covers(&resource.collection, collection))
                    && actions.iter().any(|granted| granted == action || granted == "anyAction")
            })
    }
}

impl Source {
    pub async fn version(&self) -> Result<String, Error> {
        Ok(self.command("admin", rawdoc! { "buildInfo": 1 }).await?.get_str("version")?.to_owned())
    }

    pub async fn privileges(&self) -> Result<Privileges, Error> {
        let reply = self.command("admin", rawdoc! { "connectionStatus": 1, "showPrivileges": true }).await?;
        parse(reply.get_document("authInfo")?)
    }

    /// The databases that the user may read, without MongoDB's own.
    pub async fn databases(&self) -> Result<Vec<String>, Error> {
        let command = rawdoc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true };
        let reply = self.command("admin", command).await?;
        let entries = reply.get_array("databases")?.into_iter().flatten();
        let names = entries.filter_map(|entry| entry.as_document()?.get_str("name").ok());
        Ok(names.filter(|name| !["admin", "config", "local"].contains(name)).map(str::to_owned).collect())
    }

    /// How far back the oplogs of all shards reach at least, or `None` if none has lost an entry yet. A router does not
    /// show them, so this tries where a change stream can start.
    pub async fn cluster_oplog_window(&self, head: Time) -> Result<Option<Duration>, Error> {
        let at_second = |second: u32| Time(u64::from(second.max(1)) << 32);
        if is_resumable(self, at_second(1)).await? {
            return Ok(None);
        }
        for minutes in WINDOW_MINUTES {
            if is_resumable(self, at_second(head.seconds().saturating_sub(minutes * 60))).await? {
                return Ok(Some(Duration::from_mins(minutes.into())));
            }
        }
        Ok(Some(Duration::ZERO))
    }

    /// Needs a replica set, and the role `read` on the database `local`.
    pub async fn oplog(&self) -> Result<Oplog, Error> {
        #[derive(Deserialize)]
        struct Stats {
            size: f64,
            #[serde(rename = "maxSize")]
            capacity: f64,
        }
        let find = rawdoc! { "find": "oplog.rs", "projection": { "ts": 1 }, "limit": 1, "singleBatch": true };
        let reply = self.command("local", find).await?;
        let first = reply.get_document("cursor")?.get_array("firstBatch")?.get_document(0)?.get_timestamp("ts")?;
        let stats: Stats = parse(&self.command("local", rawdoc! { "collStats": "oplog.rs" }).await?)?;
        let start = time_of(first);
        // The server trims in steps of up to a tenth.
        Ok(Oplog { start, is_full: stats.size >= 0.85 * stats.capacity })
    }

    /// Samples a collection. A field that few documents have can be missed.
    pub async fn fields(&self, namespace: &Namespace) -> Result<Fields, Error> {
        let mut fields = Fields::new();
        self.sample(namespace, SAMPLE_SIZE, |document| {
            // A field whose name is not UTF-8 hides the rest of its document, which a sample can bear.
            for element in document.iter_elements().map_while(Result::ok) {
                let name = match element.value() {
                    Ok(RawBsonRef::Binary(binary)) if binary.subtype == BinarySubtype::Uuid => "UUID",
                    _ => type_name(element.element_type()),
                };
                fields.entry(element.key().as_str().to_owned()).or_default().insert(name);
            }
        })
        .await?;
        Ok(fields)
    }

    /// Visits up to `size` documents, chosen at random.
    pub async fn sample(
        &self,
        namespace: &Namespace,
        size: i32,
        mut visit: impl FnMut(&RawDocument),
    ) -> Result<(), Error> {
        let command = rawdoc! {
            "aggregate": namespace.name.as_str(),
            "pipeline": [{ "$sample": { "size": size } }],
            "cursor": {},
        };
        let (mut cursor, mut batch) = Cursor::open(self, &namespace.database, command, 1).await?;
        loop {
            for document in &batch.documents {
                visit(RawDocument::from_bytes(document)?);
            }
            if cursor.is_exhausted() {
                return Ok(());
            }
            batch = cursor.more().await?;
        }
    }
}

fn parse<T: DeserializeOwned>(document: &RawDocument) -> Result<T, Error> {
    Ok(bson::deserialize_from_slice(document.as_bytes())?)
}

/// As the admin API spells them.
fn type_name(kind: ElementType) -> &'static str {
    match kind {
        ElementType::String | ElementType::Symbol => "String",
        ElementType::Int32 => "Integer",
        ElementType::Int64 => "Long",
        ElementType::Double => "Double",
        ElementType::Decimal128 => "Decimal",
        ElementType::Boolean => "Boolean",
        ElementType::ObjectId => "ObjectId",
        ElementType::DateTime => "Date",
        ElementType::Timestamp => "Timestamp",
        ElementType::Binary => "Binary",
        ElementType::RegularExpression => "RegExp",
        ElementType::MinKey => "MinKey",
        ElementType::MaxKey => "MaxKey",
        ElementType::Array => "Array",
        ElementType::Null | ElementType::Undefined => "Null",
        _ => "Object",
    }
}
