//! Commands, logs, probes and metrics on a good day.

use std::path::Path;
use std::process::Command;

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

async fn json_of(app: &App, arguments: &[&str]) -> Value {
    serde_json::from_str(&app.command(arguments).await.stdout).unwrap()
}

async fn metric(port: u16, name: &str) -> f64 {
    let text = Reply::to(http().get(format!("http://127.0.0.1:{port}/metrics"))).await.unwrap().text;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("{name} is not in:\n{text}")).parse().unwrap()
}

#[tokio::test]
async fn a_skipped_document_is_reported_everywhere_until_it_is_mended() {
    let mut app = App::new().await;
    let port = app.new_port();
    app.configure(json!({ "telemetry": { "prometheus_port": port } }));
    app.rules = RULES.replace("title, n FROM notices", "title ->> 'text' AS title FROM notices");
    app.insert("notices", [doc! { "_id": "bad\n", "title": "{not json" }, doc! { "_id": "good", "title": "{}" }]).await;
    app.start().await;
    let client = app.client("ann");
    client.caught_up().await;

    let status = json_of(&app, &["status", "--json"]).await;
    assert_eq!(
        (&status["stalled"], &status["rules_version"], &status["skipped"]["count"]),
        (&Value::Null, &json!(1), &json!(1))
    );
    assert!(status["leader"].is_string() && status["lsn"].is_string() && status["lag_seconds"].is_number(), "{status}");
    let text = app.command(&["status"]).await.success().stdout;
    assert!(
        text.lines().any(|line| line.contains("notices") && line.contains(r"bad\n") && line.contains("JSON")),
        "{text}"
    );
    let diagnostics = app.post("/api/admin/v1/diagnostics", ADMIN_TOKEN, json!({})).await.json;
    assert_eq!(diagnostics["data"]["active_sync_rules"]["skipped_documents"], status["skipped"]);
    assert_eq!(metric(port, "sakia_skipped_documents").await, 1.0);

    app.set("notices", doc! {}, doc! { "title": "{}" }).await;
    client.caught_up().await;
    assert_eq!(json_of(&app, &["status", "--json"]).await["skipped"], json!({ "count": 0, "documents": [] }));
    assert_eq!(metric(port, "sakia_skipped_documents").await, 0.0);

    app.stop().await;
    let stopped = app.command(&["status"]).await;
    assert!(stopped.code == Some(3) && stopped.stdout.contains("no replicator is running"), "{stopped:?}");
}

#[tokio::test]
async fn metrics_count_the_work_while_the_log_stays_quiet() {
    let mut app = App::new().await;
    let port = app.new_port();
    app.configure(json!({ "telemetry": { "prometheus_port": port }, "system": { "logging": { "format": "json" } } }));
    app.insert("todos", todos("ann", 0..10)).await;
    let service = app.start().await;
    let client = app.client("ann");
    client.caught_up().await;
    let before = service.log();
    for round in 0..5 {
        app.set("todos", doc! {}, doc! { "n": 100 + round }).await;
        app.todos_mirrored(&client).await;
    }
    app.command(&["compact"]).await.success();
    let counters =
        ["operations_synced", "data_synced_bytes", "data_sent_bytes", "rows_replicated", "data_replicated_bytes"];
    let counters = counters.into_iter().chain(["transactions_replicated", "chunks_replicated"]);
    let sizes = ["operation", "parameter", "replication"].map(|kind| format!("powersync_{kind}_storage_size_bytes"));
    let stages = ["read", "evaluate", "diff", "commit", "compact"]
        .map(|stage| format!("sakia_stage_seconds_count{{stage=\"{stage}\"}}"));
    let others = ["powersync_concurrent_connections", "sakia_checkpoint_delay_seconds_count", "sakia_storage_up"]
        .map(String::from);
    for name in counters.map(|name| format!("powersync_{name}_total")).chain(sizes).chain(stages).chain(others) {
        assert!(metric(port, &name).await > 0.0, "{name}");
    }
    assert!(metric(port, "sakia_oplog_window_seconds").await >= 0.0);

    assert_eq!(service.log(), before);
    for line in before.lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        assert!(event["level"] == "info" && event["message"].is_string() && event["timestamp"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn a_replicator_opens_its_port_for_probes_alone_and_ends_on_any_of_three_signals() {
    let mut app = App::new().await;
    app.configure(json!({ "healthcheck": { "probes": { "use_http": true } } }));
    for signal in [Signal::TERM, Signal::INT, Signal::USR2] {
        let service = app.start_as("sync", Launch::default()).await;
        app.until("it is healthy", async || app.command(&["health", "replication"]).await.code == Some(0)).await;
        assert_eq!(app.post("/api/admin/v1/diagnostics", ADMIN_TOKEN, json!({})).await.status, 404);
        service.signal(signal);
        service.ended().await.success();
    }
    assert!(!app.folder().join(".probes").exists());
    let outcome = app.command(&["health"]).await;
    assert!(outcome.code == Some(1) && outcome.stderr.contains("nothing answers"), "{outcome:?}");
}

#[tokio::test]
async fn probes_diagnostics_and_gauges_describe_a_healthy_service() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let service = app.start().await;
    let mut ann = app.client("ann");
    ann.synced().await;
    for (route, file) in [("startup", "startup"), ("readiness", "ready"), ("liveness", "poll")] {
        app.until("the probe passes", async || app.get(&format!("/probes/{route}"), "").await.status == 200).await;
        app.until("its file exists", async || app.folder().join(".probes").join(file).exists()).await;
    }

    let reply = app.post("/api/admin/v1/diagnostics", ADMIN_TOKEN, json!({ "sync_rules_content": true })).await;
    let (data, rules) = (&reply.json["data"], &reply.json["data"]["active_sync_rules"]);
    assert!(data["connections"][0]["connected"] == true && data.get("deploying_sync_rules").is_none(), "{data}");
    assert!(rules["content"] == RULES && rules["connections"][0]["initial_replication_done"] == true, "{rules}");
    assert!(rules["errors"].as_array().unwrap().iter().all(|error| error["level"] != "fatal"), "{rules}");
    for (name, role) in [("todos", "data_queries"), ("members", "parameter_queries")] {
        let tables = rules["connections"][0]["tables"].as_array().unwrap();
        assert!(tables.iter().any(|table| table["name"] == name && table[role] == true), "{rules}");
    }

    let connections = async || service.metric("powersync_concurrent_connections").await;
    app.until("the connection is counted", async || connections().await == 1.0).await;
    for counter in ["rows_replicated", "operations_synced", "data_synced_bytes"] {
        let count = async || service.metric(&format!("powersync_{counter}_total")).await;
        let before = count().await;
        app.set("todos", doc! {}, doc! { "title": counter }).await;
        app.until("the counter rises", async || count().await > before).await;
    }
    ann.disconnect().await;
    app.until("the connection is no longer counted", async || connections().await == 0.0).await;
}

#[tokio::test]
async fn migrating_by_hand_can_be_repeated_and_teardown_forgets_what_was_synced() {
    let mut app = App::new().await;
    app.configure(json!({ "migrations": { "disable_auto_migration": true } }));
    app.insert("todos", [doc! { "_id": "secret", "owner": "ann", "title": "to be forgotten" }]).await;
    app.command(&["migrate", "up"]).await.success();
    app.start().await;
    let mut ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    app.command(&["migrate", "up"]).await.success();
    app.insert("todos", todos("ann", 0..3)).await;
    app.todos_mirrored(&ann).await;
    ann.disconnect().await;
    app.stop().await;

    app.delete("todos", doc! { "_id": "secret" }).await;
    assert_ne!(app.command(&["teardown"]).await.code, Some(0));
    app.command(&["teardown", "TEARDOWN"]).await.success();
    assert_eq!(app.find("todos", doc! {}).await.len(), 3);
    app.configure(json!({ "migrations": null }));
    app.start().await;
    let newcomer = app.client("ann");
    app.todos_mirrored(&newcomer).await;
    assert!(!json!(newcomer.replica().lines).to_string().contains("secret"));
}

#[tokio::test]
async fn storage_is_kept_up_by_commands() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.command(&["migrate", "down", "--yes"]).await.success();
    app.command(&["migrate", "up"]).await.success();
    app.start().await;
    let mut client = app.client("ann");
    client.synced().await;
    app.set("todos", doc! {}, doc! { "title": "final" }).await;
    app.todos_mirrored(&client).await;
    client.disconnect().await;
    assert!(app.command(&["migrate", "down", "--yes"]).await.stderr.contains("stop it first"));
    app.stop().await;

    assert!(app.command(&["compact", "-b", "todos"]).await.stderr.contains("full names"));
    app.command(&["compact", "--incremental-only", "--no-parameter-indexes"]).await.success();
    app.command(&["compact", "-p", "--buckets", r#"a["x","y"],b[]"#]).await.success();
    app.start_as("api", Launch::default()).await;
    let mut newcomer = app.client("ann");
    app.todos_mirrored(&newcomer).await;
    assert_eq!(newcomer.replica().ops().filter(|op| op["op"] == "PUT").count(), 3);
    newcomer.disconnect().await;
    app.stop().await;

    let unconfirmed = app.command(&["teardown", "yes"]).await;
    assert!(unconfirmed.code == Some(150) && unconfirmed.stderr.contains("PSYNC_S0102"), "{unconfirmed:?}");
    app.command(&["rules", "show"]).await.success();
    let unconfirmed = app.command(&["migrate", "down"]).await;
    assert!(unconfirmed.code == Some(1) && unconfirmed.stderr.contains("migrate down --yes"), "{unconfirmed:?}");
    assert_eq!(app.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'sakia'").await, 1);
    app.command(&["migrate", "down", "--yes"]).await.success();
    app.command(&["migrate", "up"]).await.success();
    assert_eq!(json_of(&app, &["rules", "history", "--json"]).await, json!([]));
}

/// `deploy/check` runs the containers. This runs what they would, more quickly: their config, variables and command lines.
#[tokio::test]
async fn the_compose_config_works_as_plain_processes() {
    let mut app = App::new().await;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let compose = std::fs::read_to_string(root.join("docker-compose.yml")).unwrap();
    let default = |name: &str| compose.split_once(&format!("${{{name}:-")).unwrap().1.split_once('}').unwrap().0;
    app.rules = std::fs::read_to_string(root.join(default("SYNC_RULES"))).unwrap();
    // Only the address differs from the file: a test listens on loopback.
    let config = std::fs::read_to_string(root.join("deploy/sakia.yaml")).unwrap() + "host: 127.0.0.1\n";
    let config = app.write("sakia.yaml", config);
    let secrets = app.folder().join("secrets");
    std::fs::create_dir(&secrets).unwrap();
    let generate = |admin_token: &str| {
        let mut script = Command::new(root.join("deploy/secrets"));
        script.current_dir(&secrets).env_remove("PS_JWT_KEY").env("PS_ADMIN_TOKEN", admin_token);
        assert!(script.status().unwrap().success());
        ["jwt-key", "admin-token"].map(|name| std::fs::read_to_string(secrets.join(name)).unwrap())
    };
    let [key, admin_token] = generate("");
    assert!(key.len() > 40 && admin_token.len() > 40 && key != admin_token);
    assert_eq!(generate(""), [key.clone(), admin_token], "a later start keeps them");
    assert_eq!(generate("chosen"), [key, "chosen\n".to_owned()]);
    let container = |port: u16| {
        Launch { without_config: true, config: json!({ "port": port }), ..Launch::default() }
            .env("POWERSYNC_CONFIG_PATH", config.to_str().unwrap())
            .env("PS_PORT", &port.to_string())
            .env("PS_SOURCE_URI", &app.mongo.url(&app.name))
            .env("PS_STORAGE_URI", &app.postgres.url(&app.name))
    };
    let ports = [app.new_port(), app.new_port(), app.new_port()];
    let mut services = Vec::new();
    for (role, port) in ["sync", "sync", "api"].into_iter().zip(ports) {
        services.push(app.start_as(role, container(port)).await);
    }
    for (service, port) in services.iter().zip(ports) {
        let is_healthy = async || app.launch(&["health", "replication"], container(port)).ended().await.code == Some(0);
        app.until("the health check passes", is_healthy).await;
        assert!(!service.log().contains("sakia.yaml"), "{}", service.log());
    }
    let token = app.launch(&["token", "--sub", "ann"], container(0)).ended().await.success().stdout;
    let request = http().post(format!("{}/sync/stream", services[2].url)).bearer_auth(token.trim()).json(&json!({}));
    assert_eq!(Reply::to(request).await.unwrap().status, 200);
    let request = http().get(format!("{}/api/sync-rules/v1/current", services[2].url)).bearer_auth("chosen");
    assert_eq!(Reply::to(request).await.unwrap().status, 200);

    let node = |port: u16| {
        let script = format!(
            "fetch('http://127.0.0.1:{port}/probes/liveness').then(r => r.ok ? process.exit(0) : process.exit(1))"
        );
        let path = format!("{}:/usr/bin:/bin", binary().parent().unwrap().display());
        Command::new(root.join("deploy/node")).args(["-e", &script]).env("PATH", path).output().unwrap().status.code()
    };
    assert_eq!((node(ports[2]), node(app.new_port())), (Some(0), Some(1)));
}

#[test]
fn completions_know_the_commands() {
    let script = Command::new(binary()).args(["completions", "bash"]).output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("rollback"));
}
