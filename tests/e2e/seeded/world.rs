//! Carries out a plan on real processes, with the oracle watching.

use std::time::{Duration, Instant};

use sakia_testkit::{ADMIN_TOKEN, App, Client, ClientOptions, Endpoint, Launch, PATIENCE, Reply, Service, Transport};
use sakia_testkit::{Outcome, http, shared_postgres};
use serde_json::json;
use tokio::task::JoinSet;

use super::cluster;
use super::documents::{Documents, Write, applied, dated};
use super::fleet::{Fleet, other};
use super::history::History;
use super::oracle::{Compaction, Oracle};
use super::plan::{APIS, CLIENTS, PEOPLE, Plan, Settings};
use super::rules::Rules;
use super::source::{self, Source};
use super::step::{Edit, Obstacle, Step};

const TRANSPORTS: [Transport; CLIENTS] = [Transport::Json, Transport::WebSocket, Transport::BsonGzip, Transport::Bson];
/// How long a client may wait while the probes pass. The service reports a stall after 30 seconds.
const STILL_WHILE_GREEN_MAX: Duration = Duration::from_secs(45);
const PROBE_PERIOD: Duration = Duration::from_secs(2);

struct Device {
    client: Client,
    oracle: Oracle,
    api: usize,
}

/// The database that is not the source now.
struct Spare {
    source: Source,
    documents: Documents,
}

struct World {
    settings: Settings,
    devices: Vec<Device>,
    history: History,
    source: Source,
    spare: Spare,
    compactions: Vec<Service>,
    chunk_moves: JoinSet<()>,
    fleet: Fleet,
    app: App,
    trace: Trace,
}

/// What has happened so far, printed if the seed fails or `SAKIA_TRACE` is set.
struct Trace(Vec<String>);

impl Drop for Trace {
    fn drop(&mut self) {
        if std::thread::panicking() || std::env::var_os("SAKIA_TRACE").is_some() {
            eprintln!("--- steps of {}\n{}", std::thread::current().name().unwrap_or_default(), self.0.join("\n"));
        }
    }
}

pub async fn run(plan: Plan) {
    let mut world = World::new(&plan).await;
    let mut early_verification = None;
    for (index, step) in plan.steps.iter().enumerate() {
        if index == plan.steps.len() / 2 {
            early_verification = Some(world.app.launch(&["verify"], Launch::default()));
        }
        world.supervise();
        world.note(&format!("{step:?}"));
        world.take(step).await;
    }
    world.converge(early_verification).await;
}

impl World {
    async fn new(plan: &Plan) -> Self {
        let settings = plan.settings;
        let mut app = App::on(source::server(settings), shared_postgres()).await;
        let compaction = match settings.compaction {
            Compaction::Eager => json!({ "delay_seconds": 0.05, "erase_within_seconds": 0.1 }),
            Compaction::Off => json!({ "delay_seconds": 3600 }),
        };
        app.configure(json!({ "sync_config": null, "storage": { "compaction": compaction } }));
        app.configure_source(json!({ "post_images": settings.post_images }));

        let source = Source::create(app.db.clone(), settings).await;
        let spare = Source::create(app.new_source(), settings).await;
        let writes = dated(&plan.documents);
        let documents = applied(&Documents::new(), &writes);
        let mut history = History::default();
        spare.transaction(&writes, "").await;
        history.record_point(documents.clone(), source.transaction(&writes, "").await);

        let mut world = Self {
            settings,
            devices: vec![],
            history,
            source,
            spare: Spare { source: spare, documents },
            compactions: vec![],
            chunk_moves: JoinSet::new(),
            fleet: Fleet::start(&app).await,
            app,
            trace: Trace(vec![format!("{settings:?}\n{:?}\n{writes:?}", plan.rules)]),
        };
        world.deploy(plan.rules).await;
        world.fleet.fill_up(&world.app);
        world.devices = (0..CLIENTS).map(|index| world.new_device(index)).collect();
        world
    }

    async fn take(&mut self, step: &Step) {
        match *step {
            Step::Write(write) => self.write(write).await,
            Step::Transaction(ref writes) => self.transaction(writes, "").await,
            Step::BulkyTransaction(ref writes) => self.transaction(writes, &"x".repeat(3 << 20)).await,
            Step::LateTransaction { ref writes, shard } => {
                cluster::delay_next_commit(shard).await;
                self.transaction(writes, "").await;
            }
            Step::MoveChunk { key, shard } => {
                self.chunk_moves.spawn(cluster::move_chunk(self.source.db.clone(), key, shard));
            }
            Step::Replace(collection, ref writes) => self.replace(collection, writes).await,
            Step::SwitchSource(ref writes) => self.switch_source(writes).await,
            Step::Deploy(edit) => self.deploy(edit.of(self.history.rules())).await,
            Step::DeployAndCancel(edit) => self.deploy_and_cancel(edit).await,
            Step::DeployAndUndo(edit) => self.deploy_and_undo(edit).await,
            Step::Compact => self.compactions.push(self.app.launch(&["compact"], Launch::default())),
            Step::WriteCheckpoint { client } => drop(self.write_checkpoint(client).await),
            Step::Settle { client } => self.settle(client).await,
            Step::CrashAt(ref point) => self.fleet.crash_at(&self.app, point).await,
            Step::KillOldestReplicator => self.fleet.kill_oldest_replicator(&self.app).await,
            Step::KillApi { api } => self.fleet.kill_api(&self.app, api).await,
            Step::SlowCommits { milliseconds } => self.fleet.slow_commits(&self.app, milliseconds).await,
            Step::CutOffApi { api, outage } => self.fleet.cut_off_api(api, outage),
            Step::Obstruct { obstacle, write, client } => self.obstruct(obstacle, write, client).await,
            Step::CutSource => self.fleet.cut_source(),
            Step::CutStorage => self.fleet.cut_storage(),
            Step::CutClients => self.fleet.cut_clients(),
            Step::Disconnect { client } => self.devices[client].client.disconnect().await,
            Step::Move { client } => self.move_device(client).await,
            Step::PauseClient { client, after_lines } => self.devices[client].client.pause_after(after_lines),
            Step::Resume { client } => self.resume(client),
            Step::NewDevice { client } => self.devices[client] = self.new_device(client),
            Step::Wait { milliseconds } => tokio::time::sleep(Duration::from_millis(milliseconds)).await,
        }
    }

    // The source

    async fn write(&mut self, write: Write) {
        let writes = dated(&[write]);
        let span = self.source.write(writes[0]).await;
        self.history.record_point(applied(self.history.documents(), &writes), span);
    }

    async fn transaction(&mut self, writes: &[Write], padding: &str) {
        let writes = dated(writes);
        let span = self.source.transaction(&writes, padding).await;
        self.history.record_point(applied(self.history.documents(), &writes), span);
    }

    async fn replace(&mut self, collection: &str, writes: &[Write]) {
        let writes = dated(writes);
        let mut others = self.history.documents().clone();
        others.retain(|key, _| key.0 != collection);
        self.history.record_point(applied(&others, &writes), self.source.replace(collection, &writes).await);
    }

    async fn switch_source(&mut self, writes: &[Write]) {
        self.fleet.kill_replicators().await;
        let writes = dated(writes);
        let documents = applied(&self.spare.documents, &writes);
        self.spare.documents = self.history.documents().clone();
        std::mem::swap(&mut self.source, &mut self.spare.source);
        self.history.record_point(documents, self.source.transaction(&writes, "").await);
        self.app.use_source(self.source.db.clone());
        self.fleet.start_replicator(&self.app);
    }

    // Rules

    async fn deploy(&mut self, rules: Rules) {
        self.history.record_deployment(rules);
        let url = format!("{}/api/sync-rules/v1/deploy", self.fleet.sound_url());
        let request = || http().post(&url).bearer_auth(ADMIN_TOKEN).json(&json!({ "content": rules.text() }));
        let is_accepted = async || Reply::to(request()).await.is_ok_and(|reply| reply.status == 200);
        self.app.until("the rules are accepted", is_accepted).await;
    }

    async fn until_deployed(&mut self) {
        self.until("the rules are active", async |world| {
            let url = format!("{}/api/sync-rules/v1/current", world.fleet.sound_url());
            let reply = Reply::to(http().get(url).bearer_auth(ADMIN_TOKEN)).await;
            reply.is_ok_and(|reply| reply.status == 200 && reply.json["data"]["next"].is_null())
        })
        .await;
    }

    async fn deploy_and_cancel(&mut self, edit: Edit) {
        self.until_deployed().await;
        let rules = edit.of(self.history.rules());
        self.history.record_deployment(rules);
        self.app.write("edited.yaml", rules.text());
        self.app.command(&["rules", "deploy", "edited.yaml", "--no-wait"]).await.success();
        let outcome = self.app.command(&["rules", "cancel"]).await;
        self.note(&outcome.output());
        if outcome.code == Some(0) {
            self.history.withdraw_deployment();
        }
    }

    async fn deploy_and_undo(&mut self, edit: Edit) {
        self.until_deployed().await;
        let before = self.history.rules();
        self.deploy(edit.of(before)).await;
        self.until_deployed().await;
        self.history.record_deployment(before);
        self.app.command(&["rules", "rollback", "--no-wait"]).await.success();
    }

    // Clients

    fn new_device(&self, index: usize) -> Device {
        let person = index as i32 % PEOPLE;
        let api = index % APIS;
        let options = ClientOptions {
            url: Some(self.fleet.front_url(api)),
            claims: json!({ "person": person }),
            transport: TRANSPORTS[index],
            ..ClientOptions::default()
        };
        let client = self.app.client_with(&format!("person {person}"), options);
        Device { client, oracle: Oracle::new(person, self.settings.compaction), api }
    }

    async fn move_device(&mut self, index: usize) {
        let device = &mut self.devices[index];
        device.client.disconnect().await;
        device.api = other(device.api);
        device.client.url = self.fleet.front_url(device.api);
        device.client.connect();
    }

    fn resume(&mut self, index: usize) {
        let client = &mut self.devices[index].client;
        client.resume();
        if !client.is_online() {
            client.connect();
        }
    }

    async fn write_checkpoint(&mut self, index: usize) -> Option<i64> {
        let Device { client, oracle, .. } = &mut self.devices[index];
        let number = Endpoint::at(self.fleet.sound_url()).write_checkpoint(&client.token(), &client.id).await.ok()?;
        oracle.expect_write_checkpoint(number, &self.history);
        Some(number)
    }

    /// Asks for a write checkpoint unless `number` is one already, and tells whether the client has it.
    async fn is_caught_up(&mut self, index: usize, number: &mut Option<i64>) -> bool {
        if number.is_none() {
            *number = self.write_checkpoint(index).await;
        }
        let replica = self.devices[index].client.replica();
        number.is_some() && replica.checkpoints.last().is_some_and(|latest| latest.write_checkpoint >= *number)
    }

    async fn settle(&mut self, index: usize) {
        self.resume(index);
        let mut number = None;
        self.until("a write checkpoint arrives", async |world| world.is_caught_up(index, &mut number).await).await;
        self.fleet.end_passing_faults(&self.app).await;
        self.fleet.fill_up(&self.app);
    }

    async fn obstruct(&mut self, obstacle: Obstacle, write: Write, index: usize) {
        self.settle(index).await;
        self.fleet.obstruct(obstacle);
        self.write(write).await;
        let mut number = None;
        self.until("the write arrives or a probe fails", async |world| {
            world.is_caught_up(index, &mut number).await || !world.fleet.probe().await
        })
        .await;
        self.fleet.clear(obstacle);
    }

    async fn converge(mut self, early_verification: Option<Service>) {
        self.note("converging");
        std::mem::take(&mut self.chunk_moves).join_all().await;
        (0..CLIENTS).for_each(|index| self.resume(index));
        self.fleet.end_passing_faults(&self.app).await;
        // Rows that are due by now have to move with no further write.
        let present = self.history.present();
        self.until("every client is current and every command has ended", async |world| {
            let is_current = |device: &Device| {
                !device.client.replica().checkpoints.is_empty() && device.oracle.has_reached(&world.history, present)
            };
            world.devices.iter().all(is_current) && world.compactions.iter().all(|command| command.exit().is_some())
        })
        .await;
        self.until_deployed().await;
        let mut number = None;
        self.until("a last write checkpoint arrives", async |world| world.is_caught_up(0, &mut number).await).await;
        for command in &self.compactions {
            command.ended().await.success();
        }
        if let Some(command) = early_verification {
            // The faults that it ran among may have left it without a leader.
            let outcome = self.ended(command).await;
            assert!(outcome.code == Some(0) || outcome.stderr.contains("is paused, because"), "{}", outcome.output());
        }
        self.ended(self.app.launch(&["verify", "--restart"], Launch::default())).await.success();
        self.supervise();
        self.note("done");
        self.fleet.kill_replicators().await;
        self.spare.source.db.drop().await.unwrap();
        self.app.close().await;
    }

    // Watching

    /// Like `App::until`, but goes on supervising, and fails if the wait is long and no probe tells of it.
    async fn until(&mut self, what: &str, mut condition: impl AsyncFnMut(&mut Self) -> bool) {
        let start = Instant::now();
        let mut probed_at = start;
        let mut green_since = start;
        while !condition(self).await {
            if probed_at.elapsed() >= PROBE_PERIOD {
                probed_at = Instant::now();
                if !self.fleet.probe().await {
                    green_since = Instant::now();
                }
            }
            assert!(green_since.elapsed() < STILL_WHILE_GREEN_MAX, "the probes pass, but it is not so that {what}");
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
            tokio::time::sleep((start.elapsed() / 8).clamp(Duration::from_millis(10), PROBE_PERIOD / 8)).await;
            self.supervise();
        }
    }

    async fn ended(&mut self, command: Service) -> Outcome {
        self.until(&format!("`{}` has ended", command.title), async |_| command.exit().is_some()).await;
        command.ended().await
    }

    /// Judges what the clients have received, and makes up for a replicator that has reached its crash point.
    fn supervise(&mut self) {
        self.app.assert_healthy();
        for Device { client, oracle, .. } in &mut self.devices {
            let verdict = oracle.judge(&self.history, &client.replica());
            verdict.unwrap_or_else(|error| panic!("at {:?}: {error:#}", self.history.present()));
        }
        if let Some(point) = self.fleet.collect_crash() {
            self.note(&format!("crashed at {point}"));
            self.fleet.fill_up(&self.app);
        }
    }

    fn note(&mut self, event: &str) {
        let now = bson::DateTime::now().timestamp_millis() as f64 / 1000.0;
        self.trace.0.push(format!("{now:.3} point {}: {}", self.history.newest_point(), event.trim_end()));
    }
}
