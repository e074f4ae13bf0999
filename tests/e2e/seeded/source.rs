//! The test's writes to MongoDB. Each returns when it became visible.

use std::sync::Arc;

use bson::{DateTime, Document, doc};
use mongodb::error::{Result, TRANSIENT_TRANSACTION_ERROR};
use mongodb::{ClientSession, Database};
use sakia_testkit::{Mongo, Topology, mongo_keeping_no_snapshots, private_mongo, shared_mongo};
use tokio::sync::OnceCell;

use super::cluster;
use super::documents::{COLLECTIONS, Second, Span, Write, wall_clock};
use super::plan::Settings;

pub async fn server(settings: Settings) -> Arc<Mongo> {
    static FORGETFUL: OnceCell<Arc<Mongo>> = OnceCell::const_new();
    if settings.topology == Topology::Sharded {
        return cluster::shared().await.routers();
    }
    if settings.keeps_snapshots {
        return shared_mongo().await;
    }
    FORGETFUL.get_or_init(|| private_mongo(mongo_keeping_no_snapshots())).await.clone()
}

pub struct Source {
    pub db: Database,
    settings: Settings,
}

impl Source {
    pub async fn create(db: Database, settings: Settings) -> Self {
        let source = Self { db, settings };
        futures_util::future::join_all(COLLECTIONS.map(|name| source.create_collection(name))).await;
        source
    }

    async fn create_collection(&self, name: &str) {
        let enabled = self.settings.post_images == Some("read_only");
        let create = doc! { "create": name, "changeStreamPreAndPostImages": { "enabled": enabled } };
        self.db.run_command(create).await.unwrap();
        if self.settings.topology == Topology::Sharded {
            cluster::spread(&self.db, name).await;
        }
    }

    pub async fn write(&self, write: Write) -> Span {
        let began = wall_clock();
        let mut session = self.db.client().start_session().await.unwrap();
        self.send(&mut session, write, "").await.unwrap();
        self.span(began, second_of(&session))
    }

    /// It is tried again if it collides with the service's `collMod`.
    pub async fn transaction(&self, writes: &[Write], padding: &str) -> Span {
        loop {
            let began = wall_clock();
            let mut session = self.db.client().start_session().await.unwrap();
            session.start_transaction().await.unwrap();
            let attempt = async {
                for write in writes {
                    self.send(&mut session, *write, padding).await?;
                }
                session.commit_transaction().await
            };
            match attempt.await {
                Ok(()) => return self.span(began, second_of(&session)),
                Err(error) => assert!(error.contains_label(TRANSIENT_TRANSACTION_ERROR), "{error}"),
            }
        }
    }

    /// Renames a new collection, which holds these documents, onto this one.
    pub async fn replace(&self, collection: &str, writes: &[Write]) -> Span {
        self.create_collection("staging").await;
        let staged: Vec<Write> = writes.iter().map(|write| Write { key: ("staging", write.key.1), ..*write }).collect();
        self.transaction(&staged, "").await;
        let [from, to] = ["staging", collection].map(|name| format!("{}.{name}", self.db.name()));
        let rename = doc! { "renameCollection": from, "to": to, "dropTarget": true };
        let began = wall_clock();
        let reply = self.db.client().database("admin").run_command(rename).await.unwrap();
        self.span(began, reply.get_timestamp("operationTime").unwrap().time.into())
    }

    fn span(&self, began: Second, replied: Second) -> Span {
        match self.settings.topology {
            Topology::ReplicaSet => Span { earliest: replied, latest: replied },
            Topology::Sharded => Span { earliest: began.min(replied), latest: replied },
        }
    }

    async fn send(&self, session: &mut ClientSession, write: Write, padding: &str) -> Result<()> {
        let collection = self.db.collection::<Document>(write.key.0);
        let filter = doc! { "_id": write.key.1 };
        let Some(fields) = write.fields else {
            return collection.delete_one(filter).session(session).await.map(drop);
        };
        let mut document = doc! {
            "n": fields.n,
            "person": fields.person,
            "list": fields.list,
            "is_open": fields.is_open,
            "due": DateTime::from_millis(fields.due * 1000 + 500),
            "padding": padding,
        };
        if let Some(tag) = fields.tag {
            document.insert("tag", tag);
        }
        // The event of a replacement holds its document, and that of an update does not. Padding has to reach events.
        if fields.n % 3 == 0 || !padding.is_empty() {
            return collection.replace_one(filter, document).upsert(true).session(session).await.map(drop);
        }
        let mut update = doc! { "$set": document };
        if fields.tag.is_none() {
            update.insert("$unset", doc! { "tag": 1 });
        }
        collection.update_one(filter, update).upsert(true).session(session).await.map(drop)
    }
}

fn second_of(session: &ClientSession) -> Second {
    session.operation_time().unwrap().time.into()
}
