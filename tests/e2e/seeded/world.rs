//! Carries out a plan on real processes, with the oracle watching.

use std::time::Duration;

use bson::doc;
use mongodb::{ClientSession, Database};
use sakia_testkit::*;
use serde_json::json;

use super::oracle::{History, Oracle, Rules, Source};
use super::plan::{CLIENTS, COLLECTIONS, PEOPLE, Plan, Step, Write};

struct World {
    clients: Vec<(Client, Oracle)>,
    history: History,
    /// The database that is not the source now, and what it holds.
    spare: (Database, Source),
    api: Service,
    replicators: Vec<Service>,
    /// The crash point of the first replicator, until it is reached.
    crash_at: Option<String>,
    compactions: Vec<Service>,
    source: Proxy,
    storage: Proxy,
    front: Proxy,
    app: App,
    trace: Trace,
}

/// The steps so far, printed if the seed fails.
struct Trace(Vec<String>);

impl Drop for Trace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- steps\n{}", self.0.join("\n"));
        }
    }
}

pub async fn run(plan: Plan) {
    let mut world = World::new(&plan).await;
    for step in &plan.steps {
        world.supervise();
        world.trace.0.push(format!("point {}: {step:?}", world.history.points.len() - 1));
        world.take(step).await;
    }
    world.converge().await;
}

fn applied(source: &Source, writes: &[Write]) -> Source {
    let mut source = source.clone();
    for (key, fields) in writes {
        match fields {
            Some(fields) => source.insert(*key, *fields),
            None => source.remove(key),
        };
    }
    source
}

async fn create(db: &Database, collection: &str) {
    db.run_command(doc! { "create": collection, "changeStreamPreAndPostImages": { "enabled": true } }).await.unwrap();
}

async fn write(db: &Database, session: &mut ClientSession, ((collection, id), fields): &Write, padding: &str) {
    let (collection, filter) = (db.collection(collection), doc! { "_id": id });
    let Some(fields) = fields else {
        collection.delete_one(filter).session(session).await.unwrap();
        return;
    };
    let document = doc! { "n": fields.n, "person": fields.person, "list": fields.list, "is_open": fields.is_open, "padding": padding };
    match fields.n % 2 {
        0 => collection.replace_one(filter, document).upsert(true).session(session).await.unwrap(),
        _ => collection.update_one(filter, doc! { "$set": document }).upsert(true).session(session).await.unwrap(),
    };
}

async fn transaction(db: &Database, writes: &[Write], padding: &str) {
    let mut session = db.client().start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    for one in writes {
        write(db, &mut session, one, padding).await;
    }
    session.commit_transaction().await.unwrap();
}

impl World {
    async fn new(plan: &Plan) -> Self {
        let mut app = App::new().await;
        let spare = app.new_source();
        for db in [&app.db, &spare] {
            futures_util::future::join_all(COLLECTIONS.map(|collection| create(db, collection))).await;
            transaction(db, &plan.documents, "").await;
        }
        let compaction = json!({ "delay_seconds": 0.05, "erase_within_seconds": 0.1 });
        app.configure(json!({ "sync_config": null, "storage": { "compaction": compaction } }));
        app.configure_source(json!({ "post_images": "read_only" }));
        app.command(&["migrate", "up"]).await.success();

        let storage = Proxy::to(&app.postgres.server().address()).await;
        let documents = applied(&Source::new(), &plan.documents);
        let mut world = Self {
            clients: vec![],
            history: History { points: vec![documents.clone()], deployments: vec![], pieces: vec![] },
            spare: (spare, documents),
            api: app.start_as("api", through(&app, &storage)).await,
            replicators: vec![],
            crash_at: None,
            compactions: vec![],
            source: Proxy::to(&app.mongo.members()[0].address()).await,
            storage,
            front: Proxy::to(&app.url).await,
            app,
            trace: Trace(vec![]),
        };
        world.deploy(plan.rules).await;
        world.start_replicator();
        world.clients = (0..CLIENTS).map(|index| world.new_device(index)).collect();
        world
    }

    async fn take(&mut self, step: &Step) {
        match *step {
            Step::Write(ref one) => {
                self.record_writes(&[*one]);
                write(&self.app.db, &mut self.app.db.client().start_session().await.unwrap(), one, "").await;
            }
            Step::Transaction(ref writes) => {
                self.record_writes(writes);
                transaction(&self.app.db, writes, "").await;
            }
            Step::BulkyTransaction(ref writes) => {
                self.record_writes(writes);
                let point = self.history.points.len() - 1;
                self.history.pieces.extend(writes.iter().filter_map(|&(key, fields)| Some((point, (key, fields?)))));
                transaction(&self.app.db, writes, &"x".repeat(3 << 20)).await;
            }
            Step::Replace(collection, ref writes) => self.replace(collection, writes).await,
            Step::SwitchSource(ref writes) => self.switch_source(writes).await,
            Step::Deploy(rules) => self.deploy(rules).await,
            Step::Compact => self.compactions.push(self.app.launch(&["compact"], Launch::default())),
            Step::WriteCheckpoint { client } => drop(self.write_checkpoint(client).await),
            Step::Settle { client } => self.settle(client).await,
            Step::Restart { ref crash_at } => {
                self.kill_replicators().await;
                self.crash_at = crash_at.clone();
                self.start_replicator();
            }
            Step::AddStandby => self.start_replicator(),
            Step::KillApi => {
                self.api.kill().await;
                self.api = self.app.start_as("api", through(&self.app, &self.storage)).await;
            }
            Step::CutSource => self.source.cut(),
            Step::CutStorage => self.storage.cut(),
            Step::CutClients => self.front.cut(),
            Step::Disconnect { client } => self.clients[client].0.disconnect().await,
            Step::Stall { client, after_lines } => self.clients[client].0.pause_after(after_lines),
            Step::Resume { client } => self.resume(client),
            Step::NewDevice { client } => {
                self.judge();
                self.clients[client] = self.new_device(client);
            }
            Step::Pause { milliseconds } => tokio::time::sleep(Duration::from_millis(milliseconds)).await,
        }
    }

    // The source

    fn now(&self) -> &Source {
        self.history.points.last().unwrap()
    }

    /// Comes just before the source gets there.
    fn record(&mut self, point: Source) {
        self.judge();
        self.history.points.push(point);
    }

    fn record_writes(&mut self, writes: &[Write]) {
        self.record(applied(self.now(), writes));
    }

    async fn replace(&mut self, collection: &str, writes: &[Write]) {
        create(&self.app.db, "staging").await;
        let staged: Vec<Write> = writes.iter().map(|&((_, id), fields)| (("staging", id), fields)).collect();
        transaction(&self.app.db, &staged, "").await;
        let mut others = self.now().clone();
        others.retain(|key, _| key.0 != collection);
        self.record(applied(&others, writes));
        let [from, to] = ["staging", collection].map(|name| format!("{}.{name}", self.app.db.name()));
        self.app.mongo_admin(doc! { "renameCollection": from, "to": to, "dropTarget": true }).await;
    }

    async fn switch_source(&mut self, writes: &[Write]) {
        self.kill_replicators().await;
        let retired = (self.app.db.clone(), self.now().clone());
        let (db, documents) = std::mem::replace(&mut self.spare, retired);
        transaction(&db, writes, "").await;
        self.record(applied(&documents, writes));
        self.app.use_source(db);
        self.start_replicator();
    }

    // Processes

    fn start_replicator(&mut self) {
        let mut launch = through(&self.app, &self.storage);
        let mut connections = self.app.config["replication"]["connections"].clone();
        connections[0]["uri"] = json!(self.app.mongo.direct_url(&self.source.address, self.app.db.name()));
        launch.config["replication"] = json!({ "connections": connections });
        let crash_at = self.crash_at.as_ref().filter(|_| self.replicators.is_empty());
        launch.env.extend(crash_at.and_then(|point| Launch::crash_at(point).env.pop()));
        let replicator = self.app.launch(&["start", "-r", "sync"], launch);
        replicator.must_live(crash_at.is_none());
        self.replicators.push(replicator);
    }

    async fn kill_replicators(&mut self) {
        self.supervise();
        for replicator in self.replicators.drain(..) {
            replicator.kill().await;
        }
    }

    /// Replaces a replicator that has reached its crash point.
    fn supervise(&mut self) {
        if let Some(exit) = self.replicators[0].exit().filter(|_| self.crash_at.is_some()) {
            assert_eq!(exit.code(), None, "a replicator ended without crashing");
            self.replicators.remove(0);
            self.crash_at = None;
            self.start_replicator();
        }
    }

    async fn deploy(&mut self, rules: Rules) {
        self.judge();
        self.history.deployments.push(rules);
        let deploy =
            async || self.app.post("/api/sync-rules/v1/deploy", ADMIN_TOKEN, json!({ "content": rules.text() })).await;
        self.app.until("the rules are accepted", async || deploy().await.status == 200).await;
    }

    // Clients

    fn new_device(&self, index: usize) -> (Client, Oracle) {
        let mut oracle = Oracle::default();
        oracle.person = index as i32 % PEOPLE;
        let claims = json!({ "person": oracle.person });
        let options = ClientOptions { url: Some(self.front.url()), claims, bson: index % 2 == 1, ..Default::default() };
        (self.app.client_with(&format!("person {}", oracle.person), options), oracle)
    }

    fn resume(&mut self, index: usize) {
        let client = &mut self.clients[index].0;
        client.resume();
        if !client.is_online() {
            client.connect();
        }
    }

    async fn write_checkpoint(&mut self, index: usize) -> Option<i64> {
        let (client, oracle) = &mut self.clients[index];
        let number = client.try_write_checkpoint().await.ok()?;
        oracle.write_checkpoints.push((number, self.history.points.len() - 1));
        Some(number)
    }

    async fn settle(&mut self, index: usize) {
        self.resume(index);
        let mut number = None;
        self.until("a write checkpoint is acknowledged", async |world| {
            if number.is_none() {
                number = world.write_checkpoint(index).await;
            }
            let replica = world.clients[index].0.replica();
            number.is_some() && replica.checkpoints.last().is_some_and(|latest| latest.write_checkpoint >= number)
        })
        .await;
    }

    async fn converge(mut self) {
        (0..CLIENTS).for_each(|index| self.resume(index));
        self.settle(0).await;
        self.until("every client is current and every command has ended", async |world| {
            let is_current = |(client, oracle): &(Client, Oracle)| {
                client.replica().checkpoints.last().is_some_and(|latest| oracle.is_current(&world.history, latest))
            };
            world.clients.iter().all(is_current) && world.compactions.iter().all(|command| command.exit().is_some())
        })
        .await;
        for command in &self.compactions {
            command.ended().await.success();
        }
        self.judge();
        self.kill_replicators().await;
        self.spare.0.drop().await.unwrap();
        self.app.close().await;
    }

    /// Like `App::until`, but goes on judging and supervising.
    async fn until(&mut self, what: &str, mut condition: impl AsyncFnMut(&mut Self) -> bool) {
        let deadline = std::time::Instant::now() + PATIENCE;
        while !condition(self).await {
            assert!(std::time::Instant::now() < deadline, "gave up waiting until {what}");
            tokio::time::sleep(Duration::from_millis(10)).await;
            self.supervise();
            self.judge();
        }
    }

    fn judge(&mut self) {
        self.app.assert_healthy();
        for (client, oracle) in &mut self.clients {
            let verdict = oracle.judge(&self.history, &client.replica());
            verdict.unwrap_or_else(|error| panic!("at point {}: {error:#}", self.history.points.len() - 1));
        }
    }
}

fn through(app: &App, storage: &Proxy) -> Launch {
    Launch::config(json!({ "storage": { "uri": app.postgres.url_at(&storage.address, &app.name) } }))
}
