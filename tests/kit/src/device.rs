//! The official Rust SDK, with a backend that stores its uploads in MongoDB.

use std::time::Duration;

use bson::{Document, doc};
use mongodb::Database;
use powersync::env::PowerSyncEnvironment;
use powersync::error::PowerSyncError;
use powersync::schema::{Column, Schema, Table};
use powersync::{BackendConnector, ConnectionPool, PowerSyncCredentials, PowerSyncDatabase, SyncOptions, UpdateType};
use serde_json::Value;

use crate::{App, http, noise, token};

/// A device with the table `todos`.
pub struct Device {
    pub db: PowerSyncDatabase,
}

impl Device {
    pub async fn connect(app: &App, user: &str) -> Self {
        PowerSyncEnvironment::powersync_auto_extension().unwrap();
        let pool = ConnectionPool::open(app.folder().join(format!("{}.sqlite", noise(8)))).unwrap();
        let environment = PowerSyncEnvironment::custom(http().clone(), pool, PowerSyncEnvironment::tokio_timer());
        let columns = vec![Column::text("owner"), Column::text("title"), Column::integer("n")];
        let schema = Schema { tables: vec![Table::create("todos", columns, |_| {})], ..Schema::default() };
        let db = PowerSyncDatabase::new(environment, schema);
        db.async_tasks().spawn_with_tokio();

        let backend = Backend { url: app.url.clone(), user: user.into(), local: db.clone(), source: app.db.clone() };
        let mut options = SyncOptions::new(backend);
        options.with_retry_delay(Duration::from_millis(100));
        db.connect(options).await;
        Self { db }
    }

    pub async fn execute(&self, statement: &str) {
        self.db.writer().await.unwrap().execute(statement, []).unwrap();
    }

    pub async fn todos(&self) -> Vec<Value> {
        let query = "SELECT json_group_array(json_object('id', id, 'owner', owner, 'title', title, 'n', n)) FROM todos";
        let rows: String = self.db.reader().await.unwrap().query_row(query, [], |row| row.get(0)).unwrap();
        serde_json::from_str(&rows).unwrap()
    }
}

struct Backend {
    url: String,
    user: String,
    local: PowerSyncDatabase,
    source: Database,
}

#[async_trait::async_trait]
impl BackendConnector for Backend {
    async fn fetch_credentials(&self) -> Result<PowerSyncCredentials, PowerSyncError> {
        Ok(PowerSyncCredentials { endpoint: self.url.clone(), token: token(&self.user) })
    }

    /// Stores titles in upper case, so that a test can tell the backend's row from the local one.
    async fn upload_data(&self) -> Result<(), PowerSyncError> {
        while let Some(transaction) = self.local.next_crud_transaction().await? {
            for entry in &transaction.crud {
                let (collection, filter) =
                    (self.source.collection::<Document>(&entry.table), doc! { "_id": &entry.id });
                if matches!(entry.update_type, UpdateType::Delete) {
                    collection.delete_one(filter).await.unwrap();
                    continue;
                }
                let mut fields = bson::serialize_to_document(&entry.data).unwrap();
                if let Ok(title) = fields.get_str("title") {
                    fields.insert("title", title.to_uppercase());
                }
                collection.update_one(filter, doc! { "$set": fields }).upsert(true).await.unwrap();
            }
            transaction.complete().await?;
        }
        Ok(())
    }
}
