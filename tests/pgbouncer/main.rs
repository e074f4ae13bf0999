//! The storage behind a real PgBouncer, which must be installed: conda-forge has none to fetch.
//!
//! Run it with `cargo test --workspace --test pgbouncer`.

use std::process::Command;

use sakia_sandbox::Process;
use sakia_testkit::*;
use serde_json::json;
use sqlx::{Connection, Executor, PgConnection, Row};

/// Puts a PgBouncer with its defaults and `settings` between the app and its storage.
async fn pool_storage(app: &mut App, settings: &str) -> Process {
    let port = app.new_port();
    let direct = url::Url::parse(&app.postgres.url(&app.name)).unwrap();
    let password = direct.password().unwrap();
    let users = app.write("users.txt", format!("\"postgres\" \"{password}\"\n"));
    // It refuses to run as root.
    let user = if rustix::process::geteuid().is_root() { "user = nobody" } else { "" };
    let config = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_file = {}\n{user}\n{settings}\n",
        app.postgres.server().port(),
        users.display()
    );
    let config = app.write("pgbouncer.ini", config);
    app.configure(json!({ "storage": { "uri": app.postgres.url_at(&format!("127.0.0.1:{port}"), &app.name) } }));
    // Debian keeps servers off the PATH of ordinary users.
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    serve(app, Command::new("pgbouncer").arg(config).env("PATH", path), port).await
}

#[tokio::test]
async fn session_mode_works_with_default_settings() {
    let mut app = App::new().await;
    let _pooler = pool_storage(&mut app, "").await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    let client = app.client("ann");
    app.todos_mirrored(&client).await;
    app.stop().await;

    app.start().await;
    app.insert("todos", todos("ann", 3..6)).await;
    let client = app.client("ann");
    app.todos_mirrored(&client).await;
    client.caught_up().await;
}

#[tokio::test]
async fn a_busy_process_leaves_room_in_a_pooler_of_15_sessions() {
    let mut app = App::new().await;
    let _pooler = pool_storage(&mut app, "default_pool_size = 15").await;
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    app.todos_mirrored(&app.client("ann")).await;

    // These clients fill the process's pool, and wait there.
    let mut blocker = app.storage().await;
    blocker.execute("BEGIN; LOCK sakia.forgotten_owners").await.unwrap();
    let clients: Vec<_> = (0..30).map(|_| app.client("ann")).collect();
    let sessions =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    app.until("the pool is full", async || app.number(sessions).await >= 5).await;
    app.command(&["status"]).await.success();
    blocker.execute("COMMIT").await.unwrap();
    for client in &clients {
        app.todos_mirrored(client).await;
    }
}

#[tokio::test]
async fn shared_sessions_are_named_at_the_start_and_left_as_they_were() {
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 2",
        "pool_mode = statement\ndefault_pool_size = 1",
    ] {
        let mut app = App::new().await;
        let _pooler =
            pool_storage(&mut app, &format!("{settings}\nignore_startup_parameters = extra_float_digits")).await;
        for role in ["unified", "api"] {
            let outcome = app.command(&["start", "-r", role]).await;
            let is_named = outcome.stderr.contains("a pooler in transaction mode");
            let has_address = outcome.stderr.contains(&format!("postgresql://127.0.0.1:5432/{}", app.name));
            assert!(outcome.code == Some(150) && is_named && has_address, "{settings}: {outcome:?}");
        }
        let uri = format!("{}?sslmode=disable", app.config["storage"]["uri"].as_str().unwrap());
        let mut other_application = PgConnection::connect(&uri).await.unwrap();
        let setting = other_application.fetch_one("SHOW enable_seqscan").await.unwrap();
        assert_eq!(setting.get::<&str, _>(0), "on");
    }
}
