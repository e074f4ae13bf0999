//! What an operator reads when something is wrong: one message, with the cause and the cure.

use std::net::TcpListener;

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

/// Starts with `changes` laid over the config, and expects the start to fail with one message that has all `words`.
async fn assert_refused(app: &App, changes: Value, words: &[&str]) {
    let outcome = app.launch(&["start"], Launch::config(changes)).ended().await;
    let output = outcome.output();
    assert_eq!(outcome.code, Some(150), "{output}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{output}");
    assert!(words.iter().all(|word| outcome.stderr.contains(word)), "{words:?} are not all in: {output}");
    assert!(!output.contains("hunter2"), "{output}");
}

fn source(uri: &str) -> Value {
    json!({ "replication": { "connections": [{ "type": "mongodb", "uri": uri }] } })
}

#[tokio::test]
async fn a_start_that_cannot_work_names_the_cause_and_the_cure() {
    let app = App::new().await;
    let closed = app.new_port();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let key = json!({ "kty": "oct", "alg": "HS256", "k": "hunter2!" });
    let cases = [
        (json!({ "port": "eighty" }), &["port must be a whole number"][..]),
        (json!({ "port": taken.local_addr().unwrap().port() }), &["cannot listen on", "change `port`"]),
        (json!({ "sync_config": { "path": "lost.yaml" } }), &["lost.yaml", "relative to the config file"]),
        (json!({ "replication": null }), &["names no source", "replication.connections"]),
        (json!({ "client_auth": { "jwks": { "keys": [key] } } }), &["client_auth.jwks.keys"]),
        (json!({ "host": "0.0.0.0", "api": { "tokens": ["hunter2"] } }), &["api.tokens[0] can be guessed", "openssl"]),
        (
            json!({ "storage": { "port": closed, "password": "hunter2" } }),
            &["cannot reach Postgres", "Check that it runs"],
        ),
        (json!({ "storage": { "password": "hunter2" } }), &["authentication failed", "storage.password"]),
        (json!({ "storage": { "database": "absent" } }), &["absent", "Create the database"]),
        (json!({ "storage": { "sslmode": null } }), &["does not support TLS", "storage.sslmode to disable"]),
        (
            json!({ "storage": { "reject_ip_ranges": ["local"] } }),
            &["127.0.0.1, which storage.reject_ip_ranges forbids"],
        ),
        (json!({ "migrations": { "disable_auto_migration": true } }), &["sakia migrate up"]),
        (
            source(&format!("mongodb://ann:hunter2@127.0.0.1:{closed}/app?serverSelectionTimeoutMS=200")),
            &[&format!("mongodb://127.0.0.1:{closed}/app"), "cannot reach MongoDB", "that the server runs"],
        ),
        (source(&app.mongo.url("app").replace("://", "://ann:hunter2@")), &["refused the login", "authSource"]),
    ];
    for (changes, words) in cases {
        assert_refused(&app, changes, words).await;
    }

    let outcome = app.launch(&["start"], Launch { without_config: true, ..Launch::default() }).ended().await;
    assert!(outcome.stderr.contains("no config was found: pass -c FILE"), "{outcome:?}");
}

#[tokio::test]
async fn ip_ranges_keep_sakia_from_a_source_inside_them_only() {
    let mut app = App::new().await;
    app.configure_source(json!({ "reject_ip_ranges": ["127.0.0.0/8"] }));
    assert_refused(&app, Value::Null, &["127.0.0.1, which reject_ip_ranges forbids"]).await;

    app.configure_source(json!({ "reject_ip_ranges": ["10.0.0.0/8"] }));
    app.configure(json!({ "storage": { "reject_ip_ranges": ["10.0.0.0/8"] } }));
    app.command(&["test-connection"]).await.success();
}

#[tokio::test]
async fn a_standalone_mongodb_is_refused_with_the_cure() {
    let app = App::on(private_mongo(MongoOptions { members: 0, ..mongo_options() }), shared_postgres()).await;
    assert_refused(&app, Value::Null, &["standalone", "--replSet", "rs.initiate()"]).await;

    let outcome = app.command(&["test-connection"]).await;
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stdout.contains("FAILED   Replica set: MongoDB is a standalone server"), "{outcome:?}");
}

#[tokio::test]
async fn invalid_rules_stop_a_start_unless_the_config_says_otherwise() {
    let mut app = App::new().await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    app.client("ann").synced().await;
    app.stop().await;

    app.rules = RULES.replace("FROM todos", "FORM todos");
    let outcome = app.command(&["start"]).await;
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.contains("sync.yaml:9") && outcome.stderr.contains("FORM todos"), "{outcome:?}");

    app.configure(json!({ "sync_config": { "exit_on_error": false } }));
    let service = app.start().await;
    app.until_logged(&service, "the stored rules stay in force").await;
    app.insert("todos", todos("ann", 3..5)).await;
    app.todos_mirrored(&app.client("ann")).await;
}

#[tokio::test]
async fn an_api_process_needs_neither_a_source_nor_tables_to_start() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.start_as("api", Launch::config(json!({ "replication": null, "sync_config": { "path": "lost.yaml" } }))).await;
    assert_eq!(app.post("/sync/stream", &token("ann"), json!({})).await.status, 503);
    assert_eq!(app.get("/probes/replication", "").await.status, 400);

    app.start_as("sync", Launch::default()).await;
    app.todos_mirrored(&app.client("ann")).await;
    app.until("the probe passes", async || app.get("/probes/replication", "").await.status == 200).await;
}

#[tokio::test]
async fn with_a_checkpoint_a_start_serves_while_mongodb_is_down_and_says_so() {
    let mut app = App::new().await;
    let proxy = Proxy::to(&app.mongo.members()[0].address()).await;
    let uri = format!("{}&serverSelectionTimeoutMS=1000", app.mongo.direct_url(&proxy.address, &app.name));
    app.configure_source(json!({ "uri": uri }));
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    app.client("ann").synced().await;
    app.stop().await;

    proxy.refuse();
    app.start().await;
    let client = app.client("ann");
    app.todos_mirrored(&client).await;
    let status = app
        .until("status shows the cause", async || {
            Some(app.command(&["status"]).await).filter(|it| it.stdout.contains("cannot reach MongoDB"))
        })
        .await;
    assert_eq!(status.code, Some(3));
    assert_eq!(app.get("/probes/liveness", "").await.status, 200);
    let probe = app.get("/probes/replication", "").await;
    assert_eq!((probe.status, probe.text.contains(&proxy.address)), (400, false), "{probe:?}");
    assert_eq!(app.command(&["health", "replication"]).await.code, Some(1));
    let diagnostics = app.post("/api/admin/v1/diagnostics", ADMIN_TOKEN, json!({})).await.json;
    assert_eq!(diagnostics["data"]["connections"][0]["connected"], false);
    assert_eq!(diagnostics["data"]["active_sync_rules"]["errors"][0]["level"], "fatal");

    proxy.reopen();
    app.insert("todos", todos("ann", 3..5)).await;
    app.todos_mirrored(&client).await;
    app.until("the probe passes", async || app.get("/probes/replication", "").await.status == 200).await;
}

#[tokio::test]
async fn test_connection_names_each_missing_grant_and_changes_nothing() {
    let mut app = App::on(private_mongo(MongoOptions { auth: true, ..mongo_options() }), shared_postgres()).await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.mongo_admin(doc! { "createUser": "sakia", "pwd": "hunter2", "roles": [] }).await;
    app.configure_source(json!({ "username": "sakia", "password": "hunter2" }));
    let grant = async |app: &App, database: &str| {
        app.mongo_admin(doc! { "grantRolesToUser": "sakia", "roles": [{ "role": "read", "db": database }] }).await
    };
    let assert_says = async |app: &App, code: i32, words: &[&str]| {
        let outcome = app.command(&["test-connection"]).await;
        assert_eq!(outcome.code, Some(code), "{outcome:?}");
        assert!(words.iter().all(|word| outcome.stdout.contains(word)), "{words:?} are not all in: {}", outcome.stdout);
        assert!(!outcome.output().contains("hunter2"));
    };
    assert_says(&app, 1, &[&format!("Grant it the role read on {}", app.name), "the role read on local"]).await;

    grant(&app, &app.name).await;
    assert_says(&app, 0, &["ok       Privileges", "notices matches no collection"]).await;

    app.configure_source(json!({ "post_images": "auto_configure" }));
    assert_says(&app, 1, &["Grant it the action collMod"]).await;

    app.configure_source(json!({ "post_images": "read_only" }));
    assert_says(&app, 1, &[r#"todos has none. Run db.runCommand({ collMod: "todos""#]).await;

    app.db.run_command(doc! { "collMod": "todos", "changeStreamPreAndPostImages": { "enabled": true } }).await.unwrap();
    grant(&app, "local").await;
    assert_says(&app, 0, &["ok       Post-images", "ok       Oplog: it reaches back"]).await;
    assert!(app.command(&["status"]).await.stderr.contains("sakia migrate up"));

    app.rules = RULES.replace("FROM notices", "FROM other.notices");
    assert_says(&app, 1, &["Grant it the role readAnyDatabase"]).await;
}
