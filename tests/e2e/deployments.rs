//! Changing the rules under connected clients while writes flow.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

fn with_stream(name: &str) -> String {
    format!(
        "{RULES}  {name}:\n    auto_subscribe: true\n    query: SELECT _id AS id, owner, title, n FROM {name} WHERE owner = auth.user_id()\n"
    )
}

/// Keeps changing `todos` and `archive`.
struct Writer(Arc<AtomicBool>, JoinHandle<()>);

impl Writer {
    fn start(app: &App) -> Self {
        let (stop, collections) =
            (Arc::new(AtomicBool::new(false)), [app.collection("todos"), app.collection("archive")]);
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let mut pace = tokio::time::interval(std::time::Duration::from_millis(25));
            for n in (0..).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let (collection, id) = (&collections[n as usize % 2], doc! { "_id": format!("ann-{}", n * 7 % 31) });
                match n % 5 {
                    0 => drop(collection.delete_one(id).await.unwrap()),
                    _ => drop(
                        collection
                            .update_one(id, doc! { "$set": { "owner": "ann", "n": n } })
                            .upsert(true)
                            .await
                            .unwrap(),
                    ),
                }
                pace.tick().await;
            }
        });
        Self(stop, task)
    }

    async fn stop(self) {
        self.0.store(true, Ordering::Relaxed);
        self.1.await.unwrap();
    }
}

/// Fills the source, and hands the rules over to the CLI with [`RULES`] requested as version 1.
async fn prepare(mut app: App) -> App {
    app.configure(json!({ "sync_config": null }));
    app.insert("notices", [doc! { "_id": "hello", "title": "never changes" }]).await;
    app.insert("todos", todos("ann", 0..20)).await;
    app.insert("archive", [todos("ann", 0..300), todos("bob", 0..200)].concat()).await;
    app.command(&["migrate", "up"]).await.success();
    deploy(&app, RULES, &["--no-wait"]).ended().await.success();
    app
}

fn on_file(app: &App, command: &str, rules: &str, flags: &[&str]) -> Service {
    let file = app.write(&format!("{}.yaml", noise(8)), rules);
    app.launch(&[&["rules", command, file.to_str().unwrap()], flags].concat(), Launch::default())
}

fn deploy(app: &App, rules: &str, flags: &[&str]) -> Service {
    on_file(app, "deploy", rules, flags)
}

async fn report(app: &App, command: &str) -> Value {
    serde_json::from_str(&app.command(&["rules", command, "--json"]).await.success().stdout).unwrap()
}

/// Oldest first.
async fn states(app: &App) -> Vec<String> {
    let history = report(app, "history").await;
    history.as_array().unwrap().iter().rev().map(|one| one["state"].as_str().unwrap().into()).collect()
}

async fn until_settled(app: &App, version: i32) {
    app.until("the deployment is active and the old views are gone", async || {
        let status = report(app, "status").await;
        status["active"]["version"] == version && status["next"].is_null() && status["retired_views"] == 0
    })
    .await;
}

async fn assert_mirrors(app: &App, client: &Client, tables: &[&str]) {
    for table in tables {
        app.mirrored(client, table, doc! { "owner": "ann" }).await;
    }
    let notices = client.replica().ops().filter(|op| op["object_type"] == "notices").count();
    assert_eq!(notices, 1, "an unchanged bucket was downloaded again");
}

#[tokio::test]
async fn a_change_is_planned_deployed_and_rolled_back() {
    let app = prepare(App::new().await).await;
    app.start().await;
    let client = app.client("ann");
    client.synced().await;
    let new = with_stream("archive")
        .replace("owner, title, n FROM todos WHERE", "owner, title, n FROM todos WHERE n >= 2 AND");

    let plan = on_file(&app, "plan", &new, &["--json", "--as", r#"{"sub": "ann"}"#]).ended().await.success();
    let plan: Value = serde_json::from_str(&plan.stdout).unwrap();
    let steps: Vec<Value> = plan["streams"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| json!([step["name"], step["action"], step["downloads"]]))
        .collect();
    let expected = json!([
        ["notices", "keep", []],
        ["todos", "edit", []],
        ["items", "keep", []],
        ["archive", "build", ["archive"]]
    ]);
    assert_eq!((json!(steps), &plan["documents"]), (expected, &json!(520)));
    assert_eq!((&plan["user"]["gained"]["count"], &plan["user"]["lost"]["count"]), (&json!(300), &json!(2)));
    let text = on_file(&app, "plan", &new, &["--as", "ann"]).ended().await.success().stdout;
    assert!(
        ["devices get the rows of todos that differ: about 2 rows to delete", "About 520 documents", "- todos ann-0"]
            .iter()
            .all(|words| text.contains(words)),
        "{text}"
    );
    let invalid = deploy(&app, &new.replace("FROM archive", "FORM archive"), &[]).ended().await;
    assert!(invalid.code == Some(1) && invalid.stderr.contains("FORM archive"), "{invalid:?}");
    assert!(app.command(&["rules", "rollback"]).await.stderr.contains("nothing to go back to"));
    assert_eq!(states(&app).await, ["active"]);

    let writer = Writer::start(&app);
    assert_eq!(deploy(&app, &new, &[]).ended().await.success().stdout, "Version 2 is active.\n");
    assert_eq!(app.command(&["rules", "show"]).await.stdout, new);
    assert!(deploy(&app, &new, &[]).ended().await.success().stdout.contains("already active"));
    app.until("the new stream arrives", async || !client.rows("archive").is_empty()).await;
    let first = client.checkpoints().into_iter().find(|checkpoint| checkpoint.count("archive") > 0).unwrap();
    assert!(first.count("archive") >= 269, "a checkpoint held part of a build");

    app.command(&["rules", "rollback"]).await.success();
    assert_eq!(app.command(&["rules", "show"]).await.stdout, RULES);
    client.shows("archive", []).await;
    assert!(app.command(&["rules", "rollback", "9"]).await.stderr.contains("there is no version 9"));
    app.command(&["rules", "rollback", "2"]).await.success();
    assert_eq!(app.command(&["rules", "show", "1"]).await.stdout, RULES);
    writer.stop().await;
    app.mirrored(&client, "todos", doc! { "n": { "$gte": 2 } }).await;
    assert_mirrors(&app, &client, &["archive"]).await;
    assert_eq!(states(&app).await, ["replaced", "replaced", "replaced", "active"]);
}

#[tokio::test]
async fn a_slow_build_holds_nothing_back_and_can_be_cancelled_or_superseded() {
    let mut app = prepare(App::on(private_mongo(mongo_options()), shared_postgres()).await).await;
    app.configure_source(json!({ "post_images": "auto_configure" }));
    app.insert("labels", todos("ann", 0..5)).await;
    app.start().await;
    let client = app.client("ann");
    client.synced().await;
    // Every `find` on `archive` now hangs. With post-images on from the start, only its scan needs one.
    let post_images = doc! { "collMod": "archive", "changeStreamPreAndPostImages": { "enabled": true } };
    app.db.run_command(post_images).await.unwrap();
    let hold = doc! { "failCommands": ["find"], "namespace": format!("{}.archive", app.name), "blockConnection": true, "blockTimeMS": 600_000 };
    app.mongo_admin(doc! { "configureFailPoint": "failCommand", "mode": "alwaysOn", "data": hold }).await;
    let writer = Writer::start(&app);

    let first = deploy(&app, &with_stream("archive"), &[]);
    app.until("it builds", async || report(&app, "status").await["next"]["state"] == "building").await;
    app.insert("todos", todos("ann", 100..101)).await;
    assert!(client.caught_up().await.rows("todos").iter().any(|row| row["id"] == "ann-100"));
    assert_eq!((client.rows("archive").len(), client.connections().opened, first.exit()), (0, 1, None));
    assert_eq!(deploy(&app, &with_stream("archive"), &["--timeout", "0"]).ended().await.code, Some(3));
    assert!(app.command(&["rules", "rollback"]).await.stderr.contains("sakia rules cancel"));

    app.command(&["rules", "cancel"]).await.success();
    let first = first.ended().await;
    assert!(first.code == Some(4) && first.stdout.contains("was cancelled") && !first.stderr.is_empty(), "{first:?}");
    assert_eq!(app.command(&["rules", "cancel"]).await.code, Some(1));
    until_settled(&app, 1).await;
    assert_eq!(client.connections().opened, 1);

    let second = deploy(&app, &with_stream("archive"), &["--json"]);
    app.until("it builds", async || report(&app, "status").await["next"]["state"] == "building").await;
    deploy(&app, &with_stream("labels"), &[]).ended().await.success();
    let second = second.ended().await;
    assert!(second.code == Some(4) && second.stdout.contains(r#""state": "superseded""#), "{second:?}");
    until_settled(&app, 4).await;
    writer.stop().await;
    assert_mirrors(&app, &client, &["todos", "labels"]).await;
    assert!(client.checkpoints().iter().all(|checkpoint| checkpoint.count("archive") == 0));
    assert_eq!(states(&app).await, ["replaced", "cancelled", "superseded", "active"]);
}

#[tokio::test]
async fn a_deployment_waits_for_a_replicator_and_resumes_after_a_kill_at_any_step() {
    let app = prepare(App::new().await).await;
    app.start_as("api", Launch::default()).await;
    let alone = deploy(&app, RULES, &[]).ended().await;
    assert!(alone.code == Some(3) && alone.stdout.contains("no replicator is running"), "{alone:?}");
    let mut replicator = app.start_as("sync", Launch::default()).await;
    let client = app.client("ann");
    client.synced().await;

    let writer = Writer::start(&app);
    let points = ["deploy.adopted", "scan.page", "deploy.before_switch", "deploy.after_switch", "retire.step"];
    for (round, point) in (0..).zip(points) {
        replicator.stop().await;
        // Each round has a view of its own to build, and the last round's to retire.
        let matched_otherwise = if round % 2 == 0 { "" } else { "upper(owner) = upper(auth.user_id()) AND" };
        let rules =
            with_stream("archive").replace("FROM archive WHERE", &format!("FROM archive WHERE {matched_otherwise}"));
        deploy(&app, &rules, &["--no-wait"]).ended().await.success();
        let crashed = app.launch(&["start", "-r", "sync"], Launch::crash_at(point)).ended().await;
        assert_eq!(crashed.code, None, "{point}: {crashed:?}");
        replicator = app.start_as("sync", Launch::default()).await;
        until_settled(&app, round + 2).await;
        client.caught_up().await;
    }
    writer.stop().await;
    assert_mirrors(&app, &client, &["todos", "archive"]).await;
}

#[tokio::test]
async fn a_rolling_restart_settles_on_the_new_config_which_can_then_hand_the_rules_over() {
    let mut app = App::new().await;
    app.insert("notices", [doc! { "_id": "hello" }]).await;
    let writer = Writer::start(&app);
    let replicator = async |rules: &str| {
        let port = app.new_port();
        let config = json!({ "sync_config": { "path": null, "content": rules }, "port": port, "healthcheck": { "probes": { "use_http": true } } });
        let service = app.start_as("sync", Launch::config(config)).await;
        app.until("it has started", async || Reply::to(http().get(format!("{}/probes/startup", service.url))).await)
            .await;
        service
    };
    let leader = replicator(RULES).await;
    app.start_as("api", Launch::default()).await;
    let client = app.client("ann");
    client.synced().await;
    let standby = replicator(RULES).await;

    // The process with the new config leaves again, so that the old standby is sure to take the lease.
    replicator(&with_stream("archive")).await.stop().await;
    leader.stop().await;
    until_settled(&app, 2).await;
    client.caught_up().await;
    let newest = replicator(&with_stream("archive")).await;
    standby.stop().await;
    client.caught_up().await;
    assert_eq!(states(&app).await, ["replaced", "active"]);

    for arguments in [&["rules", "deploy", "sync.yaml"][..], &["rules", "rollback"]] {
        let refused = app.command(arguments).await;
        assert!(refused.code == Some(1) && refused.stderr.contains("remove sync_config"), "{refused:?}");
    }
    newest.stop().await;
    app.configure(json!({ "sync_config": null }));
    app.start_as("sync", Launch::default()).await;
    writer.stop().await;
    assert_mirrors(&app, &client, &["todos", "archive"]).await;
    app.command(&["rules", "rollback"]).await.success();
    client.shows("archive", []).await;
}

#[tokio::test]
async fn a_large_view_is_deleted_in_steps_beside_replication_under_a_short_statement_timeout() {
    let app = prepare(App::new().await).await;
    // A bucket for each document, which makes as many segments.
    app.insert("archive", (0..20_000).map(|n| doc! { "owner": format!("user {n}") })).await;
    app.maintain(&format!("ALTER DATABASE {} SET statement_timeout = '250ms'", app.name)).await;
    let service = app.start().await;
    let client = app.client("ann");
    client.synced().await;
    deploy(&app, &with_stream("archive"), &[]).ended().await.success();

    // Slowed, so that the steps take long enough to be seen.
    let slow =
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END';
        CREATE TRIGGER pause AFTER DELETE ON sakia.segments EXECUTE FUNCTION pause()";
    let mut storage = app.storage().await;
    sqlx::raw_sql("SET statement_timeout = 0").execute(&mut storage).await.unwrap();
    sqlx::raw_sql(slow).execute(&mut storage).await.unwrap();
    let mut segments = async || {
        sqlx::query_scalar::<_, i64>("SELECT count(*) FROM sakia.segments").fetch_one(&mut storage).await.unwrap()
    };
    let writer = Writer::start(&app);
    app.command(&["rules", "rollback"]).await.success();
    app.until("the deletion has begun", async || segments().await < 20_000).await;
    client.caught_up().await;
    assert!(segments().await > 1_000, "replication waited for the deletion");

    until_settled(&app, 3).await;
    writer.stop().await;
    assert_mirrors(&app, &client, &["todos"]).await;
    assert!(segments().await < 1_000);
    assert!(!service.log().contains("timeout"), "{}", service.log());
}
