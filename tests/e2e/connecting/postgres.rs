//! Postgres as a provider offers it: options in its URI, few connections, and idle ones dropped.

use std::time::Duration;

use sakia_storage::{Settings, Storage};
use sakia_testkit::*;
use serde_json::json;

#[tokio::test]
async fn the_options_of_the_uri_are_honoured_or_refused_by_name() {
    let app = App::new().await;
    let migrate = async |query: &str, ranges: &[&str]| {
        let uri = format!("{}?{query}", app.postgres.url(&app.name));
        let storage = json!({ "uri": uri, "sslmode": null, "reject_ip_ranges": ranges });
        app.launch(&["migrate", "up"], Launch::config(json!({ "storage": storage }))).ended().await
    };
    for (query, ranges, cause) in [
        ("sslmode=disable&options=-c%20default_transaction_read_only%3Don", &[][..], "read-only transaction"),
        ("sslmode=require", &[], "the server does not support TLS, which every sslmode but disable demands"),
        ("sslmode=disable&sslcrl=list.pem", &[], "sets sslcrl, which sakia cannot honour"),
        ("sslmode=disable", &["local"], "127.0.0.1, which storage.reject_ip_ranges forbids"),
    ] {
        let outcome = migrate(query, ranges).await;
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{query}: {outcome:?}");
    }
    migrate("sslmode=disable&options=-c%20search_path%3Delsewhere", &["10.0.0.0/8"]).await.success();
}

#[tokio::test]
async fn fifteen_connections_are_enough_for_a_busy_process() {
    let mut app = App::new().await;
    let name = app.name.clone();
    app.maintain(&format!("CREATE ROLE {name} LOGIN PASSWORD 'small' CONNECTION LIMIT 15")).await;
    app.maintain(&format!("ALTER DATABASE {name} OWNER TO {name}")).await;
    let uri = format!("postgresql://{name}:small@{}/{name}", app.postgres.server().address());
    app.configure(json!({ "storage": { "uri": uri }, "system": { "logging": { "level": "debug" } } }));
    let users: Vec<_> = (0..40).map(|number| format!("user{number}")).collect();
    for (user, first) in users.iter().zip((0..).step_by(20)) {
        app.insert("todos", todos(user, first..first + 20)).await;
    }
    let service = app.start().await;
    let clients: Vec<_> = users.iter().map(|user| app.client(user)).collect();
    futures_util::future::join_all(clients.iter().map(Client::synced)).await;
    app.set("todos", bson::doc! {}, bson::doc! { "title": "changed" }).await;
    futures_util::future::join_all(clients.iter().map(Client::caught_up)).await;
    // The command connects as the superuser, so only the work that it asks for counts.
    let as_superuser = Launch::config(json!({ "storage": { "uri": app.postgres.url(&name) } }));
    app.launch(&["compact"], as_superuser).ended().await.success();

    assert!(!service.log().contains("too many connections"), "{}", service.log());
    // The pool waits for a free connection in silence, so the server is asked too.
    let held = app.number(&format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{name}'")).await;
    let refused = app.postgres.server().process().unwrap().log().contains(&format!("connections for role \"{name}\""));
    assert!(!refused && held > 4, "it holds {held}");
}

/// The storage through a proxy, with or without the tunnel that TLS and IP ranges use.
async fn storage_behind(proxy: &Proxy, app: &App, rejected: &[&str]) -> Storage {
    let uri = format!("{}?sslmode=disable", app.postgres.url_at(&proxy.address, &app.name));
    let (mut settings, _) = Settings::from_uri(&uri).unwrap();
    settings.reject_ip_ranges = rejected.iter().map(|range| range.parse().unwrap()).collect();
    let storage = Storage::connect(&settings).await.unwrap();
    storage.migrate().await.unwrap();
    storage
}

#[tokio::test]
async fn a_connection_that_was_dropped_while_idle_is_replaced_unnoticed() {
    let scenario = async |rejected: &[&str]| {
        let mut app = App::new().await;
        let proxy = app.proxy_storage().await;
        let storage = storage_behind(&proxy, &app, rejected).await;
        let mut follower = storage.serve().follower();
        let mut use_pool_and_line = async || {
            storage.inspect().server().await.unwrap();
            follower.follow(None, 0).await.unwrap();
        };
        use_pool_and_line().await;

        let of_sakia = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'sakia'";
        app.execute(&format!("SELECT pg_terminate_backend(pid, 10000) {of_sakia}")).await;
        use_pool_and_line().await;
        proxy.cut();
        use_pool_and_line().await;

        // A network device forgets only a connection that has been silent for a while.
        tokio::time::sleep(Duration::from_secs(3)).await;
        proxy.freeze_present();
        use_pool_and_line().await;
    };
    tokio::join!(scenario(&[]), scenario(&["10.0.0.0/8"]));
}

#[tokio::test]
async fn a_listener_that_the_network_has_forgotten_listens_again() {
    let mut app = App::new().await;
    let proxy = app.proxy_storage().await;
    let storage = storage_behind(&proxy, &app, &[]).await;
    let _hints = storage.serve().hints();
    let listeners = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND query LIKE 'LISTEN%' AND state = 'idle'";
    app.until("it listens", async || app.number(listeners).await == 1).await;
    proxy.freeze_present();
    app.until("it listens on a new connection", async || app.number(listeners).await == 2).await;
}
