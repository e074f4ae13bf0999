use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bson::{Document, doc};
use futures_util::TryStreamExt;
use mongodb::{ClientSession, Collection, Database};
use parking_lot::Mutex;
use sakia_sandbox::{Folder, Mongo, Port, Postgres};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::fixtures::merge;
use crate::health::Health;
use crate::{ADMIN_TOKEN, AUDIENCE, Client, ClientOptions, Condition, Launch, Outcome, Proxy, RULES, Reply, Service};
use crate::{binary, http, shared_key, shared_mongo, shared_postgres};

/// One deployment: a source database, a storage database, a config, service processes and clients.
pub struct App {
    /// The name of the storage database.
    pub name: String,
    pub mongo: Arc<Mongo>,
    pub postgres: Arc<Postgres>,
    /// The source database.
    pub db: Database,
    /// Written to a file whenever a process is launched, as `rules` is to `sync.yaml`.
    pub config: Value,
    pub rules: String,
    /// Where a process listens unless its launch names another port.
    pub url: String,
    health: Arc<Health>,
    ports: Mutex<Vec<Port>>,
    folder: Folder,
}

fn unique_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("app_{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

impl App {
    /// New databases on the shared servers, with [`RULES`] and default settings.
    pub async fn new() -> Self {
        Self::on(shared_mongo(), shared_postgres()).await
    }

    /// Takes futures so that both servers start at once: `App::on(private_mongo(options), shared_postgres())`.
    pub async fn on(mongo: impl Future<Output = Arc<Mongo>>, postgres: impl Future<Output = Arc<Postgres>>) -> Self {
        let (mongo, postgres) = tokio::join!(mongo, postgres);
        let (name, port) = (unique_name(), Port::reserve().unwrap());
        let config = json!({
            "replication": { "connections": [{ "type": "mongodb", "uri": mongo.url(&name) }] },
            "storage": { "type": "postgresql", "uri": postgres.url(&name), "sslmode": "disable" },
            "host": "127.0.0.1",
            "port": port.number(),
            "sync_config": { "path": "sync.yaml" },
            "client_auth": { "audience": [AUDIENCE], "jwks": { "keys": [shared_key()] } },
            "api": { "tokens": [ADMIN_TOKEN] },
        });
        let app = Self {
            db: mongodb::Client::with_uri_str(mongo.url(&name)).await.unwrap().database(&name),
            url: format!("http://127.0.0.1:{}", port.number()),
            ports: Mutex::new(vec![port]),
            rules: RULES.into(),
            health: Arc::default(),
            folder: Folder::new().unwrap(),
            name,
            mongo,
            postgres,
            config,
        };
        app.maintain(&format!("CREATE DATABASE {}", app.name)).await;
        app
    }

    /// Frees the space on the shared servers now. Only a test that opens many apps needs this.
    pub async fn close(self) {
        self.kill().await;
        self.maintain(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).await;
        self.db.drop().await.unwrap();
    }

    // Config

    /// Lays `changes` over the config. A null takes a key out.
    pub fn configure(&mut self, changes: Value) {
        merge(&mut self.config, &changes);
    }

    /// The same for the keys of the MongoDB connection.
    pub fn configure_source(&mut self, changes: Value) {
        merge(&mut self.config["replication"]["connections"][0], &changes);
    }

    /// A free port that stays reserved as long as the app.
    pub fn new_port(&self) -> u16 {
        let port = Port::reserve().unwrap();
        let number = port.number();
        self.ports.lock().push(port);
        number
    }

    /// The working directory of the processes.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        // A process that is still starting must never read half a file.
        let (path, draft) = (self.folder().join(name), self.folder().join("draft"));
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path
    }

    // MongoDB

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.db.collection(name)
    }

    pub async fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) {
        self.collection(collection).insert_many(documents).await.unwrap();
    }

    /// Sets `fields` in every document that matches. Like `delete`, it uses a transaction: on a busy machine, each
    /// commit of a watched collection can take MongoDB many milliseconds.
    pub async fn set(&self, collection: &str, filter: Document, fields: Document) {
        let (collection, update) = (self.collection(collection), doc! { "$set": fields });
        self.transaction(async |session| {
            collection.update_many(filter.clone(), update.clone()).session(session).await.map(drop)
        })
        .await;
    }

    pub async fn delete(&self, collection: &str, filter: Document) {
        let collection = self.collection(collection);
        self.transaction(async |session| collection.delete_many(filter.clone()).session(session).await.map(drop)).await;
    }

    pub async fn find(&self, collection: &str, filter: Document) -> Vec<Document> {
        self.collection(collection).find(filter).await.unwrap().try_collect().await.unwrap()
    }

    /// Runs `body` in a transaction, again if that collides with the service's `collMod`. Its writes pass
    /// `.session(&mut *session)`.
    pub async fn transaction(&self, body: impl AsyncFn(&mut ClientSession) -> mongodb::error::Result<()>) {
        loop {
            let mut session = self.db.client().start_session().await.unwrap();
            session.start_transaction().await.unwrap();
            let attempt = async {
                body(&mut session).await?;
                session.commit_transaction().await
            };
            match attempt.await {
                Err(error) if error.contains_label(mongodb::error::TRANSIENT_TRANSACTION_ERROR) => {}
                outcome => return outcome.unwrap(),
            }
        }
    }

    pub async fn mongo_admin(&self, command: Document) -> Document {
        self.db.client().database("admin").run_command(command).await.unwrap()
    }

    /// Waits until the change stream has been polled a few more times. Needs a private server.
    pub async fn until_polled(&self) {
        let polls = async || {
            let status = self.mongo_admin(doc! { "serverStatus": 1 }).await;
            status.get_document("opcounters").unwrap().get_i64("getmore").unwrap()
        };
        let before = polls().await;
        self.until("the stream was polled a few times", async || polls().await > before + 4).await;
    }

    /// Waits until the service has stored a witness: the source's last event.
    pub async fn until_witnessed(&self) {
        let witnesses = "SELECT count(identity ->> 'witness') FROM sakia.state";
        self.until("it has found the last event", async || self.number(witnesses).await == 1).await;
    }

    /// Waits until the service has a witness, and then no cursor open but its change stream.
    pub async fn until_only_the_stream_is_open(&self) {
        self.until_witnessed().await;
        let pipeline = [
            doc! { "$currentOp": { "allUsers": true, "idleCursors": true } },
            doc! { "$match": { "cursor.tailable": true, "ns": { "$regex": format!("^{}[.]", self.db.name()) } } },
            doc! { "$sortByCount": "$shard" },
        ];
        let most_on_a_shard = async || {
            let mut counts = self.db.client().database("admin").aggregate(pipeline.clone()).await.unwrap();
            counts.try_next().await.unwrap().map(|most| most.get_i32("count").unwrap())
        };
        self.until("one cursor is open", async || most_on_a_shard().await == Some(1)).await;
    }

    /// Another empty database on the same deployment.
    pub fn new_source(&self) -> Database {
        self.db.client().database(&unique_name())
    }

    /// Makes `db`, which lies on `self.mongo`, the source of later processes and of the helpers here.
    pub fn use_source(&mut self, db: Database) {
        self.configure_source(json!({ "uri": self.mongo.url(db.name()) }));
        self.db = db;
    }

    // Postgres

    /// Makes later processes reach the storage through a proxy.
    pub async fn proxy_storage(&mut self) -> Proxy {
        let proxy = Proxy::to(&self.postgres.server().address()).await;
        self.configure(json!({ "storage": { "uri": self.postgres.url_at(&proxy.address, &self.name) } }));
        proxy
    }

    /// A connection to the storage database.
    pub async fn storage(&self) -> PgConnection {
        self.postgres.connect(&self.name).await.unwrap()
    }

    /// Runs statements in the storage database.
    pub async fn execute(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.storage().await).await.unwrap();
    }

    /// The one number that a query of the storage database gives.
    pub async fn number(&self, query: &str) -> i64 {
        let query = AssertSqlSafe(format!("SELECT coalesce(({query}), 0)::bigint"));
        sqlx::query_scalar(query).fetch_one(&mut self.storage().await).await.unwrap()
    }

    /// Runs a statement in the maintenance database.
    pub async fn maintain(&self, statement: &str) {
        let mut connection = self.postgres.connect("postgres").await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    }

    // Processes

    /// Launches `sakia ARGUMENTS -c FILE` and waits for nothing. Unless the config names a metrics port, it gets its own.
    pub fn launch(&self, arguments: &[&str], launch: Launch) -> Service {
        let mut services = self.health.services.lock();
        let name = format!("process-{}", services.len());
        let mut config =
            json!({ "telemetry": { "disable_telemetry_sharing": true, "prometheus_port": self.new_port() } });
        merge(&mut config, &self.config);
        merge(&mut config, &launch.config);
        self.write("sync.yaml", &self.rules);

        let mut command = Command::new(launch.binary.unwrap_or_else(binary));
        command.args(arguments);
        if !launch.without_config {
            command.arg("-c").arg(self.write(&format!("{name}.yaml"), format!("{config:#}")));
        }
        let is_setting = |name: &str| ["PS_", "POWERSYNC_", "SAKIA_CRASH"].iter().any(|start| name.starts_with(start));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting)) {
            command.env_remove(name);
        }
        let process = self.folder.spawn(command.envs(launch.env), &name).unwrap();
        services.push(Service::new(format!("sakia {}", arguments.join(" ")), &config, process));
        services.last().unwrap().clone()
    }

    /// Runs a command to its end.
    pub async fn command(&self, arguments: &[&str]) -> Outcome {
        self.launch(arguments, Launch::default()).ended().await
    }

    /// Starts a unified process and waits until its port answers.
    pub async fn start(&self) -> Service {
        self.start_as("unified", Launch::default()).await
    }

    /// Starts a process that must stay alive. Unless it only replicates, waits until its port answers.
    pub async fn start_as(&self, role: &str, launch: Launch) -> Service {
        let service = self.launch(&["start", "-r", role], launch);
        service.must_live(true);
        if role != "sync" {
            self.until("the port answers", async || Reply::to(http().get(&service.url)).await).await;
        }
        service
    }

    /// Starts one more process, on a port of its own.
    pub async fn start_another(&self, role: &str) -> Service {
        self.start_as(role, Launch::config(json!({ "port": self.new_port() }))).await
    }

    /// Replicates until the process aborts at `point`. `provoke` must lead it there.
    pub async fn crash_at(&self, point: &str, provoke: impl Future<Output = ()>) {
        let service = self.launch(&["start", "-r", "sync"], Launch::crash_at(point));
        provoke.await;
        let outcome = service.ended().await;
        assert_eq!(outcome.code, None, "it ended without crashing:\n{}", outcome.output());
    }

    /// Ends every running process with SIGTERM.
    pub async fn stop(&self) {
        for service in self.running() {
            service.stop().await;
        }
    }

    /// Ends every running process with SIGKILL.
    pub async fn kill(&self) {
        for service in self.running() {
            service.kill().await;
        }
    }

    fn running(&self) -> Vec<Service> {
        self.health.assert();
        self.health.services.lock().iter().filter(|service| service.exit().is_none()).cloned().collect()
    }

    // Clients

    /// The verifying client, connected as `user`.
    pub fn client(&self, user: &str) -> Client {
        self.client_with(user, ClientOptions::default())
    }

    pub fn client_with(&self, user: &str, options: ClientOptions) -> Client {
        let mut client = Client::new(user, &self.url, options, self.health.clone());
        client.connect();
        client
    }

    /// An empty `token` sends no `Authorization` header.
    pub async fn get(&self, path: &str, token: &str) -> Reply {
        send(http().get(format!("{}{path}", self.url)), token).await
    }

    pub async fn post(&self, path: &str, token: &str, body: Value) -> Reply {
        send(http().post(format!("{}{path}", self.url)).json(&body), token).await
    }

    pub async fn diagnostics(&self) -> Value {
        self.post("/api/admin/v1/diagnostics", ADMIN_TOKEN, json!({})).await.json["data"].take()
    }

    // Waiting

    /// Fails if a process has died or a client has objected.
    pub fn assert_healthy(&self) {
        self.health.assert();
    }

    /// Polls until the condition is met and returns its value. Fails at once if a process dies or a client objects.
    pub async fn until<C: Condition>(&self, what: &str, condition: impl AsyncFnMut() -> C) -> C::Value {
        self.health.until(what, condition).await
    }

    pub async fn until_logged(&self, service: &Service, text: &str) {
        self.until(&format!("the log says {text:?}"), async || service.log().contains(text)).await;
    }

    /// Waits until the client's `table` holds exactly the documents that match `filter` in MongoDB now.
    pub async fn mirrored(&self, client: &Client, table: &str, filter: Document) {
        client.shows(table, crate::rows_of(self.find(table, filter).await)).await;
    }

    pub async fn todos_mirrored(&self, client: &Client) {
        self.mirrored(client, "todos", doc! { "owner": &client.user }).await;
    }
}

async fn send(request: reqwest::RequestBuilder, token: &str) -> Reply {
    Reply::to(if token.is_empty() { request } else { request.bearer_auth(token) }).await.unwrap()
}

impl Drop for App {
    fn drop(&mut self) {
        let had_failed = std::thread::panicking();
        let check = std::panic::AssertUnwindSafe(|| self.health.assert());
        let verdict = if had_failed { Ok(()) } else { std::panic::catch_unwind(check) };
        for service in std::mem::take(&mut *self.health.services.lock()) {
            if had_failed || verdict.is_err() {
                eprintln!("--- {} (exit: {:?})\n{}", service.title, service.exit(), service.log_tail(40));
            }
            service.signal(crate::Signal::KILL);
        }
        if let Err(failure) = verdict {
            std::panic::resume_unwind(failure);
        }
    }
}
