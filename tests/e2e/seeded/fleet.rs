//! Two replicators and two API processes, each behind a network that can fail.

use sakia_testkit::{App, Endpoint, Launch, Postgres, Proxy, Service, Signal};
use serde_json::json;
use tokio::sync::OnceCell;

use super::plan::APIS;
use super::seeds::has_read_replica;
use super::step::{Obstacle, Outage};

const REPLICATORS: usize = 2;

/// Makes each commit wait for as long as the table `slowness` says.
const SLOWNESS: &str = "
    CREATE TABLE public.slowness AS SELECT 0 AS milliseconds;
    CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_sleep(milliseconds / 1000.0) FROM public.slowness; RETURN NEW; END $$;
    CREATE TRIGGER dawdle BEFORE UPDATE ON sakia.state
        FOR EACH ROW WHEN (NEW.commit <> OLD.commit) EXECUTE FUNCTION public.dawdle()";

struct Api {
    service: Service,
    port: u16,
    storage: Proxy,
    /// Plays the load balancer: it leads to this process, or to the other while this one is not ready.
    front: Proxy,
}

struct Replicator {
    service: Service,
    is_armed: bool,
}

pub struct Fleet {
    apis: Vec<Api>,
    /// Oldest first.
    replicators: Vec<Replicator>,
    source: Proxy,
    storage: Proxy,
    /// The crash point that is yet to be reached.
    crash_at: Option<String>,
    cut_off_api: Option<usize>,
    commit_ms: u32,
}

impl Fleet {
    /// Starts the API processes.
    pub async fn start(app: &App) -> Self {
        app.command(&["migrate", "up"]).await.success();
        app.execute(SLOWNESS).await;
        let postgres = app.postgres.server().address();
        let start = async |index| {
            let port = app.new_port();
            let storage = Proxy::to(&postgres).await;
            let service = start_api(app, index, port, &storage).await;
            Api { front: Proxy::to(&service.url).await, service, port, storage }
        };
        Self {
            apis: futures_util::future::join_all((0..APIS).map(start)).await,
            replicators: vec![],
            source: Proxy::to(&app.mongo.members()[0].address()).await,
            storage: Proxy::to(&postgres).await,
            crash_at: None,
            cut_off_api: None,
            commit_ms: 0,
        }
    }

    // API processes

    pub fn front_url(&self, api: usize) -> String {
        self.apis[api].front.url()
    }

    /// A process that can reach Postgres.
    pub fn sound_url(&self) -> &str {
        &self.apis[self.cut_off_api.map_or(0, other)].service.url
    }

    pub async fn kill_api(&mut self, app: &App, index: usize) {
        // A process cannot start without Postgres.
        self.reconnect_api();
        let api = &mut self.apis[index];
        api.service.kill().await;
        api.service = start_api(app, index, api.port, &api.storage).await;
    }

    pub fn cut_off_api(&mut self, index: usize, outage: Outage) {
        self.reconnect_api();
        interrupt(&self.apis[index].storage, outage);
        self.cut_off_api = Some(index);
    }

    fn reconnect_api(&mut self) {
        if let Some(index) = self.cut_off_api.take() {
            let api = &self.apis[index];
            restore(&api.storage);
            api.front.redirect(&api.service.url);
        }
    }

    /// Whether an operator would think that all is well. Sends new connections past a process that is not ready.
    pub async fn probe(&self) -> bool {
        let passes = async |url: &str, probe| Endpoint::at(url).probe(probe).await.is_ok_and(|status| status == 200);
        if let Some(index) = self.cut_off_api
            && !passes(&self.apis[index].service.url, "readiness").await
        {
            self.apis[index].front.redirect(self.sound_url());
        }
        passes(self.sound_url(), "readiness").await && passes(self.sound_url(), "replication").await
    }

    // Replicators

    /// The first has no standby until `fill_up`, so it is the one that leads and meets the crash point.
    pub fn start_replicator(&mut self, app: &App) {
        let crash_at = self.crash_at.as_ref().filter(|_| self.replicators.is_empty());
        let mut launch = crash_at.map_or_else(Launch::default, |point| Launch::crash_at(point));
        let mut connections = app.config["replication"]["connections"].clone();
        connections[0]["uri"] = json!(app.mongo.direct_url(&self.source.address, app.db.name()));
        launch.config = json!({
            "replication": { "connections": connections },
            "storage": { "uri": app.postgres.url_at(&self.storage.address, &app.name) },
        });
        let replicator =
            Replicator { service: app.launch(&["start", "-r", "sync"], launch), is_armed: crash_at.is_some() };
        replicator.service.must_live(!replicator.is_armed);
        self.replicators.push(replicator);
    }

    pub fn fill_up(&mut self, app: &App) {
        while self.replicators.len() < REPLICATORS {
            self.start_replicator(app);
        }
    }

    /// Forgets a replicator that has reached its crash point, and returns the point.
    pub fn collect_crash(&mut self) -> Option<String> {
        let exit = self.replicators.first().filter(|first| first.is_armed)?.service.exit()?;
        assert_eq!(exit.code(), None, "a replicator ended without crashing");
        self.replicators.remove(0);
        self.crash_at.take()
    }

    pub async fn kill_replicators(&mut self) {
        for replicator in self.replicators.drain(..) {
            replicator.service.kill().await;
        }
    }

    pub async fn kill_oldest_replicator(&mut self, app: &App) {
        self.replicators.remove(0).service.kill().await;
        self.fill_up(app);
    }

    pub async fn crash_at(&mut self, app: &App, point: &str) {
        self.kill_replicators().await;
        self.crash_at = Some(point.into());
        self.start_replicator(app);
    }

    // Faults

    pub async fn slow_commits(&mut self, app: &App, milliseconds: u32) {
        if self.commit_ms != milliseconds {
            app.execute(&format!("UPDATE public.slowness SET milliseconds = {milliseconds}")).await;
            self.commit_ms = milliseconds;
        }
    }

    pub async fn end_passing_faults(&mut self, app: &App) {
        self.reconnect_api();
        self.slow_commits(app, 0).await;
    }

    pub fn obstruct(&self, obstacle: Obstacle) {
        match obstacle {
            Obstacle::Source(outage) => interrupt(&self.source, outage),
            Obstacle::FrozenReplicator => self.replicators[0].service.signal(Signal::STOP),
        }
    }

    pub fn clear(&self, obstacle: Obstacle) {
        match obstacle {
            Obstacle::Source(_) => restore(&self.source),
            Obstacle::FrozenReplicator => self.replicators.iter().for_each(|one| one.service.signal(Signal::CONT)),
        }
    }

    pub fn cut_source(&self) {
        self.source.cut();
    }

    pub fn cut_storage(&mut self) {
        self.reconnect_api();
        self.storage.cut();
        self.apis.iter().for_each(|api| api.storage.cut());
    }

    pub fn cut_clients(&self) {
        self.apis.iter().for_each(|api| api.front.cut());
    }
}

pub fn other(api: usize) -> usize {
    (api + 1) % APIS
}

async fn start_api(app: &App, index: usize, port: u16, storage: &Proxy) -> Service {
    let mut storage = json!({ "uri": app.postgres.url_at(&storage.address, &app.name) });
    if index == 0 && has_read_replica() {
        storage["read_replica"] = json!({ "uri": lagging_replica(app).await.url(&app.name), "sslmode": "disable" });
    }
    app.start_as("api", Launch::config(json!({ "port": port, "storage": storage }))).await
}

/// Of the shared Postgres. It is late enough for devices and compaction to pass it, and too early to be bypassed.
async fn lagging_replica(app: &App) -> &'static Postgres {
    static REPLICA: OnceCell<Postgres> = OnceCell::const_new();
    let launch = async || {
        let replica = app.postgres.launch_replica().await.unwrap();
        let mut connection = replica.connect("postgres").await.unwrap();
        for statement in [
            "ALTER SYSTEM SET recovery_min_apply_delay = '150ms'",
            "ALTER SYSTEM SET max_standby_streaming_delay = 0",
            "SELECT pg_reload_conf()",
        ] {
            sqlx::raw_sql(statement).execute(&mut connection).await.unwrap();
        }
        replica
    };
    REPLICA.get_or_init(launch).await
}

fn interrupt(proxy: &Proxy, outage: Outage) {
    match outage {
        Outage::Refused => proxy.refuse(),
        Outage::Silent => proxy.freeze(),
    }
}

fn restore(proxy: &Proxy) {
    proxy.reopen();
    proxy.cut();
}
