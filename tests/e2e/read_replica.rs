//! Serving from a real streaming replica of Postgres, which lags, restarts, is promoted or is not ours.

use bson::doc;
use sakia_storage::{BucketKey, CommitNumber, Delta, Known, OpId, PageSize, ReplicaSettings, Settings, Storage};
use sakia_testkit::*;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

/// Ten todos of ann's, a replicator that serves from the primary at the app's own port, and a replica.
struct Pair {
    app: App,
    replica: Postgres,
    leader: Service,
}

impl Pair {
    async fn new(arguments: &[&str]) -> Self {
        let mut options = postgres_options();
        options.arguments.extend(arguments.iter().map(ToString::to_string));
        let app = App::on(shared_mongo(), private_postgres(options)).await;
        app.insert("todos", todos("ann", 0..10)).await;
        let leader = app.start().await;
        app.client("ann").caught_up().await;
        Self { replica: app.postgres.launch_replica().await.unwrap(), app, leader }
    }

    fn uri(&self) -> String {
        self.replica.url(&self.app.name)
    }

    /// An API process. It waits long for the replica, so that a busy machine causes no bypass.
    async fn start_with(&self, mut storage: Value, uri: &str) -> Service {
        storage["read_replica"] = json!({ "uri": uri, "sslmode": "disable", "max_lag_seconds": 5 });
        self.app.start_as("api", Launch::config(json!({ "port": self.app.new_port(), "storage": storage }))).await
    }

    async fn start(&self, uri: &str) -> Service {
        let api = self.start_with(json!({}), uri).await;
        self.until_bypass(&api, None).await;
        api
    }

    fn client(&self, api: &Service) -> Client {
        self.app.client_with("ann", ClientOptions { url: Some(api.url.clone()), ..Default::default() })
    }

    async fn until_bypass(&self, api: &Service, cause: Option<&str>) {
        let is_shown = async || {
            let probe = Reply::to(http().get(format!("{}/probes/replication", api.url))).await.unwrap().json;
            let replica = &probe["read_replica"];
            let shown = [&replica["in_use"], &replica["bypass"]["cause"]];
            anyhow::ensure!(shown == [&json!(cause.is_none()), &json!(cause)], "{probe}");
            Ok(())
        };
        self.app.until(&format!("the cause of a bypass is {cause:?}"), is_shown).await;
    }

    /// Runs statements on the replica.
    async fn execute(&self, statements: &str) {
        let mut connection = self.replica.connect(&self.app.name).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await.unwrap();
    }

    async fn until_true(&self, condition: &str) {
        let is_true = async || {
            let query = sqlx::query_scalar::<_, bool>(AssertSqlSafe(format!("SELECT {condition}")));
            anyhow::ensure!(query.fetch_one(&mut self.replica.connect(&self.app.name).await?).await?);
            Ok(())
        };
        self.app.until(&format!("on the replica {condition}"), is_true).await;
    }

    async fn until_replayed(&self) {
        let written = self.app.number("SELECT pg_current_wal_lsn() - '0/0'").await;
        self.until_true(&format!("pg_last_wal_replay_lsn() - '0/0' >= {written}")).await;
    }

    async fn pause(&self) {
        self.execute("SELECT pg_wal_replay_pause()").await;
        self.until_true("pg_get_wal_replay_pause_state() = 'paused'").await;
    }

    /// The URI at `server` of a new user who may read and write all tables.
    async fn user(&self, name: &str, server: &Postgres) -> String {
        let grants =
            format!("GRANT USAGE ON SCHEMA sakia TO {name}; GRANT ALL ON ALL TABLES IN SCHEMA sakia TO {name}");
        self.app.execute(&format!("CREATE USER {name} PASSWORD 'hunter2'; {grants}")).await;
        format!("postgresql://{name}:hunter2@{}/{}", server.server().address(), self.app.name)
    }

    /// It has found the replica fit and never examines it again, so each read has only its own guard.
    async fn trusting_storage(&self) -> Storage {
        let settings = |uri: String| Settings::from_uri(&format!("{uri}?sslmode=disable")).unwrap().0;
        let replica = ReplicaSettings { server: settings(self.uri()), lag_max: std::time::Duration::from_secs(1) };
        let storage = Storage::connect(&settings(self.app.postgres.url(&self.app.name))).await.unwrap();
        let storage = storage.with_replica(Some(&replica)).unwrap();
        let mut examiner = storage.serve().examiner().unwrap();
        self.app.until("the replica is fit", async || examiner.examine().await.unwrap().is_none()).await;
        storage
    }

    async fn only_bucket(&self) -> BucketKey {
        let query = sqlx::query_scalar("SELECT DISTINCT bucket FROM sakia.segments");
        query.fetch_one(&mut self.app.storage().await).await.unwrap()
    }

    async fn check(&self, replica: Value) -> Outcome {
        let launch = Launch::config(json!({ "storage": { "read_replica": replica } }));
        self.app.launch(&["test-connection"], launch).ended().await
    }
}

#[tokio::test]
async fn changes_lookups_and_downloads_come_from_the_replica() {
    let pair = Pair::new(&[]).await;
    let app = &pair.app;
    let blind = pair.user("blind", &app.postgres).await;
    app.execute("REVOKE ALL ON sakia.segments, sakia.lookups FROM blind").await;
    let api = pair.start_with(json!({ "uri": blind }), &pair.uri()).await;
    pair.until_bypass(&api, None).await;

    let ann = pair.client(&api);
    app.todos_mirrored(&ann).await;
    for numbers in [10..11, 11..500] {
        app.insert("todos", todos("ann", numbers.clone())).await;
        assert_eq!(ann.caught_up().await.count("todos"), numbers.end as usize);
    }
    app.insert("items", [doc! { "_id": "item", "list_id": "list" }]).await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "list" }]).await;
    assert_eq!(ann.caught_up().await.count("items"), 1);
    let answered = async || api.metric(r#"sakia_replica_reads_total{outcome="answered"}"#).await;
    app.until("metrics show it", async || api.metric("sakia_replica_in_use").await == 1.0 && answered().await > 0.0)
        .await;
    let checked = pair.check(json!({ "uri": pair.uri(), "sslmode": "disable", "max_lag_seconds": 5 })).await.success();
    assert!(checked.stdout.contains("it follows the primary"), "{}", checked.stdout);
}

#[tokio::test]
async fn a_replica_that_lags_takes_no_device_back_and_is_bypassed_by_name() {
    let pair = Pair::new(&[]).await;
    let app = &pair.app;
    app.insert("items", [doc! { "_id": "item", "list_id": "list" }]).await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "list" }]).await;
    let api = pair.start(&pair.uri()).await;
    let (staying, mut moving) = (pair.client(&api), app.client("ann"));
    assert_eq!(staying.caught_up().await.count("items"), 1);

    pair.pause().await;
    app.delete("members", doc! {}).await;
    app.insert("todos", todos("ann", 10..20)).await;
    let number = staying.write_checkpoint().await;
    let before = moving.caught_up().await;
    moving.disconnect().await;
    let seen = moving.checkpoints().len();
    moving.url = api.url.clone();
    moving.connect();
    let after = app.until("it has moved", async || moving.checkpoints().get(seen).cloned()).await;
    assert!(after.op_id >= before.op_id);
    for checkpoint in [after, staying.acknowledged(number).await] {
        assert_eq!([checkpoint.count("todos"), checkpoint.count("items")], [20, 0]);
    }

    pair.until_bypass(&api, Some("behind")).await;
    app.until_logged(&api, "replay is not paused").await;
    let bypassed = r#"sakia_replica_bypassed_seconds{cause="behind"}"#;
    app.until("the bypass has an age", async || api.metric(bypassed).await > 0.0).await;
    let console = Reply::to(http().get(format!("{}/console/api/health", api.url)).bearer_auth(ADMIN_TOKEN)).await;
    assert_eq!(console.unwrap().json["data"]["replica_bypass"]["cause"], "behind");
    let bob = app.client_with("bob", ClientOptions { url: Some(api.url.clone()), ..Default::default() });
    let old = token("bob");
    bob.synced().await;
    app.command(&["devices", "revoke", "bob"]).await.success();
    let ask = async || Reply::to(http().get(format!("{}/write-checkpoint2.json", api.url)).bearer_auth(&old)).await;
    app.until("the token is refused", async || ask().await.unwrap().status == 401).await;

    pair.execute("SELECT pg_wal_replay_resume()").await;
    pair.until_bypass(&api, None).await;
    app.insert("todos", todos("ann", 20..21)).await;
    assert_eq!(staying.caught_up().await.count("todos"), 21);
    assert_eq!((staying.connections().opened, staying.op_count()), (1, 22));
}

#[tokio::test]
async fn a_replica_that_is_down_crashes_or_freezes_ends_no_stream() {
    let pair = Pair::new(&[]).await;
    let app = &pair.app;
    let proxy = Proxy::to(&pair.replica.server().address()).await;
    pair.replica.stop().await;
    let api = pair.start_with(json!({}), &pair.replica.url_at(&proxy.address, &app.name)).await;
    let ann = pair.client(&api);
    for round in 0..3 {
        match round {
            0 => {}
            1 => pair.replica.kill().await,
            _ => proxy.freeze(),
        }
        app.insert("todos", todos("ann", 10 + round..11 + round)).await;
        let newcomer = pair.client(&api);
        app.todos_mirrored(&ann).await;
        app.todos_mirrored(&newcomer).await;
        assert_eq!(newcomer.connections().opened, 1);
        pair.until_bypass(&api, Some("unreadable")).await;
        pair.replica.start().await.unwrap();
        proxy.reopen();
        pair.until_bypass(&api, None).await;
    }
    assert_eq!((ann.connections().opened, ann.op_count()), (1, 13));
}

#[tokio::test]
async fn a_replica_that_is_promoted_and_then_diverges_is_noticed_and_never_believed() {
    let pair = Pair::new(&[]).await;
    let app = &pair.app;
    let (api, storage) = (pair.start(&pair.uri()).await, pair.trusting_storage().await);
    let ann = pair.client(&api);
    ann.synced().await;
    let mut follower = storage.serve().follower();
    let before = follower.follow(None, 0).await.unwrap().unwrap().checkpoint;
    pair.execute("SELECT pg_promote()").await;
    pair.until_bypass(&api, Some("promoted")).await;

    // Each side gets a replicator, and so op ids of its own for the same documents.
    app.start_as("sync", Launch::config(json!({ "storage": { "uri": pair.uri() } }))).await;
    app.insert("todos", todos("ann", 10..20)).await;
    assert_eq!(ann.caught_up().await.count("todos"), 20);
    let newest = storage.serve().checkpoint().await.unwrap().unwrap();
    let has_passed =
        format!("checkpoint_op > {} AND checkpoint_commit > {} FROM sakia.state", newest.op, before.commit);
    pair.until_true(&has_passed).await;
    pair.until_bypass(&api, Some("other_history")).await;

    storage.serve().replica().unwrap().take_reads();
    let followed = follower.follow(Some(&before), 100).await.unwrap().unwrap();
    assert!(followed.checkpoint.op == newest.op && matches!(followed.delta, Delta::Listed(_)));
    storage.serve().bucket_states(&newest, &[pair.only_bucket().await]).await.unwrap();
    let reads = storage.serve().replica().unwrap().take_reads();
    assert_eq!((reads.answered, reads.repeated), (0, 2));
    app.todos_mirrored(&pair.client(&api)).await;
    assert_eq!(ann.connections().opened, 1);
}

#[tokio::test]
async fn a_replica_of_another_storage_or_a_wrong_setting_is_named_and_no_secret_is_shown() {
    let pair = Pair::new(&[]).await;
    let app = &pair.app;
    app.maintain("CREATE DATABASE other").await;
    let other = app.start_as("sync", Launch::config(json!({ "storage": { "uri": app.postgres.url("other") } }))).await;
    let outsider = pair.user("outsider", &pair.replica).await;
    app.execute("REVOKE ALL ON sakia.segments FROM outsider").await;
    app.until("it leads", async || other.metric("sakia_replication_healthy").await == 1.0).await;
    pair.until_replayed().await;

    let api = pair.start_with(json!({}), &pair.replica.url("other")).await;
    pair.until_bypass(&api, Some("other_history")).await;
    app.todos_mirrored(&pair.client(&api)).await;
    app.until_logged(&api, "Point storage.read_replica at a streaming replica").await;

    let password = pair.uri().split([':', '@']).nth(2).unwrap().to_owned();
    let mut outputs = vec![api.log()];
    for (uri, sslmode, expected) in [
        (pair.replica.url("other"), "disable", "holds another storage"),
        (pair.replica.url("postgres"), "disable", "holds another storage"),
        (app.postgres.url(&app.name), "disable", "never was a streaming replica"),
        (outsider.replace("hunter2", "hunter22"), "disable", "storage.read_replica.password"),
        (outsider.clone(), "disable", "SELECT on its tables"),
        (pair.uri(), "verify-full", "set storage.read_replica.sslmode to disable"),
    ] {
        let checked = pair.check(json!({ "uri": uri, "sslmode": sslmode })).await;
        assert!(checked.code == Some(1) && checked.stdout.contains(expected), "{expected}: {}", checked.output());
        outputs.push(checked.output());
    }
    let launch = Launch::config(json!({ "storage": { "read_replica": { "uri": outsider, "sslmode": "disable" } } }));
    let status = app.launch(&["status"], launch).ended().await.output();
    assert!(status.contains("Read replica bypassed: Postgres: permission denied"), "{status}");
    assert!(outputs.iter().all(|output| !output.contains("hunter2") && !output.contains(&password)));
}

#[tokio::test]
async fn a_read_that_conflicts_with_recovery_is_repeated() {
    let pair = Pair::new(&["--max_standby_streaming_delay=0"]).await;
    let app = &pair.app;
    // This user's reads of segments wait for a lock that the test holds on the replica.
    let slow = pair.user("slow", &pair.replica).await;
    app.execute(
        "ALTER TABLE sakia.segments ENABLE ROW LEVEL SECURITY;
         CREATE POLICY waits ON sakia.segments USING (pg_advisory_xact_lock_shared(1)::text = '')",
    )
    .await;
    let api = pair.start(&slow).await;
    let mut holder = pair.replica.connect(&app.name).await.unwrap();
    sqlx::raw_sql("SELECT pg_advisory_lock(1)").execute(&mut holder).await.unwrap();

    let ann = pair.client(&api);
    pair.until_true("EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)").await;
    app.execute("BEGIN; ALTER TABLE sakia.segments DISABLE ROW LEVEL SECURITY; COMMIT").await;
    app.todos_mirrored(&ann).await;
    pair.until_true("sum(confl_lock) > 0 FROM pg_stat_database_conflicts").await;
    assert_eq!((ann.connections().opened, ann.connections().last_error), (1, None));
}

#[tokio::test]
async fn a_commit_that_only_the_replica_shows_is_not_served() {
    let pair = Pair::new(&["--synchronous_standby_names=absent", "--synchronous_commit=local"]).await;
    pair.leader.stop().await;
    let storage = pair.trusting_storage().await;
    let newest = storage.serve().checkpoint().await.unwrap().unwrap();

    // It is shipped, and hidden on the primary until a synchronous replica confirms it.
    let mut writer = pair.app.storage().await;
    let publish = "SET synchronous_commit = on;
        UPDATE sakia.write_checkpoints SET reached_commit = (SELECT commit + 1 FROM sakia.state);
        UPDATE sakia.state SET commit = commit + 1, checkpoint_commit = commit + 1, checkpoint_op = checkpoint_op + 1";
    tokio::spawn(async move { sqlx::raw_sql(publish).execute(&mut writer).await });
    pair.until_true(&format!("checkpoint_op > {} FROM sakia.state", newest.op)).await;

    let followed = storage.serve().follower().follow(Some(&newest), 100).await.unwrap().unwrap();
    assert_eq!(followed.checkpoint, newest);
    assert!(matches!(followed.delta, Delta::Listed(changes) if changes.write_checkpoints.is_empty()));
    assert_eq!(storage.serve().replica().unwrap().take_reads().answered, 1);
}

#[tokio::test]
async fn a_download_that_has_seen_a_compaction_reads_no_page_from_before_it() {
    let pair = Pair::new(&[]).await;
    let app = &pair.app;
    app.set("todos", doc! { "n": 5 }, doc! { "title": "replaced" }).await;
    app.client("ann").caught_up().await;
    let storage = pair.trusting_storage().await;
    let at = storage.serve().checkpoint().await.unwrap().unwrap();
    pair.until_replayed().await;
    pair.pause().await;
    app.command(&["compact"]).await.success();

    let (positions, size) = ([(pair.only_bucket().await, OpId::ZERO)], PageSize { bytes: 1 << 20, segments: 100 });
    let compacted = CommitNumber(app.number("SELECT commit FROM sakia.state").await);
    for (read_at, superseded) in [(CommitNumber(0), 1), (compacted, 0)] {
        let page = storage.serve().page(&at, &positions, size, &Known { read_at, ..Known::default() }).await.unwrap();
        assert!(page.superseded.len() == superseded && page.read_at >= read_at, "{page:?}");
    }
}
