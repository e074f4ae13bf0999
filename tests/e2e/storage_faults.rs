//! Postgres on a bad day: the process stays up, and clients converge.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

async fn synced(app: &App, options: ClientOptions) -> (Service, Client) {
    app.insert("todos", todos("ann", 0..10)).await;
    let service = app.start().await;
    let ann = app.client_with("ann", options);
    app.todos_mirrored(&ann).await;
    (service, ann)
}

#[tokio::test]
async fn a_restart_or_crash_of_postgres_during_writes_is_outlived() {
    let app = App::on(shared_mongo(), private_postgres(postgres_options())).await;
    let (service, ann) = synced(&app, ClientOptions::default()).await;
    for (round, first) in [10, 1010].into_iter().enumerate() {
        app.insert("todos", todos("ann", first..first + 500)).await;
        let logged = service.log().len();
        if round == 0 {
            app.postgres.stop().await
        } else {
            app.postgres.kill().await
        }
        app.insert("todos", todos("ann", first + 500..first + 1000)).await;
        app.until("the outage is logged", async || service.log().len() > logged).await;
        app.postgres.start().await.unwrap();
        app.todos_mirrored(&ann).await;
    }
    assert_eq!(ann.op_count(), 2010);
}

#[tokio::test]
async fn a_commit_made_while_the_listener_is_lost_still_arrives() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start_as("sync", Launch::default()).await;
    let proxy = Proxy::to(&app.postgres.server().address()).await;
    let through_proxy = json!({ "storage": { "uri": app.postgres.url_at(&proxy.address, &app.name) } });
    app.start_as("api", Launch::config(through_proxy)).await;
    let ann = app.client("ann");
    ann.synced().await;

    let checkpoint = async || app.number("SELECT checkpoint_op FROM sakia.state").await;
    for (n, fault) in (1..).zip([Proxy::refuse, Proxy::freeze_present]) {
        fault(&proxy);
        let before = checkpoint().await;
        app.insert("todos", todos("ann", n..n + 1)).await;
        app.until("the leader commits", async || checkpoint().await > before).await;
        proxy.reopen();
        app.todos_mirrored(&ann).await;
    }
    let others = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(app.number(others).await > 0);
    app.insert("todos", todos("ann", 3..4)).await;
    app.todos_mirrored(&ann).await;
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_neither_repeated_nor_awaited() {
    let mut app = App::new().await;
    let proxy = app.proxy_storage().await;
    let (_, ann) = synced(&app, ClientOptions::default()).await;
    // A small commit is one statement, known by the source's identity in it. A large one is a transaction.
    for (lost, (request, numbers)) in [("witness", 10..11), ("COMMIT", 11..600)].into_iter().enumerate() {
        proxy.lose_reply_to(request.as_bytes());
        app.insert("todos", todos("ann", numbers.clone())).await;
        app.until("a reply is lost", async || proxy.replies_lost() > lost).await;
        assert_eq!(ann.caught_up().await.count("todos"), numbers.end as usize);
    }
    assert_eq!(ann.op_count(), 600);
}

#[tokio::test]
async fn clients_are_served_while_postgres_refuses_writes() {
    let app = App::new().await;
    let (service, ann) = synced(&app, ClientOptions::default()).await;
    app.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
        DO $$ DECLARE name text; BEGIN
            LOCK sakia.state;
            FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'sakia' LOOP
                EXECUTE format('CREATE TRIGGER refuse BEFORE INSERT OR UPDATE OR DELETE ON sakia.%I
                    EXECUTE FUNCTION refuse()', name);
            END LOOP;
        END $$",
    )
    .await;
    app.insert("todos", todos("ann", 10..20)).await;
    app.until_logged(&service, "No space left on device").await;

    // A device from another server is normally given a record, which cannot be stored now.
    let foreign = json!({ "buckets": [{ "name": "1#todos|0[\"ann\"]", "after": "5" }] });
    for body in [json!({}), foreign] {
        let newcomer = app.client_with("ann", ClientOptions { body, ..Default::default() });
        assert_eq!(newcomer.synced().await.count("todos"), 10);
    }
    assert!(ann.try_write_checkpoint().await.is_err());

    app.execute("LOCK sakia.state; DROP FUNCTION refuse CASCADE").await;
    assert_eq!(ann.caught_up().await.count("todos"), 20);
    assert_eq!(ann.connections().opened, 1);
}

/// Gets one connected and one offline device ahead of what `go_back` returns storage to.
async fn assert_devices_ahead_converge(app: &App, online: &Client, go_back: impl Future<Output = ()>) {
    let mut offline = app.client_with("ann", ClientOptions { heals: true, ..Default::default() });
    app.insert("todos", todos("ann", 10..20)).await;
    app.set("todos", doc! { "n": 0 }, doc! { "title": "in the lost commits" }).await;
    app.delete("todos", doc! { "n": 1 }).await;
    let lost_number = online.write_checkpoint().await;
    online.acknowledged(lost_number).await;
    app.todos_mirrored(&offline).await;
    offline.disconnect().await;

    go_back.await;
    app.delete("todos", doc! { "n": 15 }).await;
    app.set("todos", doc! { "n": 16 }, doc! { "title": "afterwards" }).await;
    app.todos_mirrored(online).await;
    offline.connect();
    app.todos_mirrored(&offline).await;
    assert!(online.write_checkpoint().await > lost_number, "a number is never handed out twice");
    app.delete("todos", doc! { "n": 17 }).await;
    assert_eq!(online.caught_up().await.count("todos"), 17);
}

#[tokio::test]
async fn devices_that_are_ahead_of_a_restored_postgres_converge() {
    let app = App::on(shared_mongo(), private_postgres(postgres_options())).await;
    let (_, ann) = synced(&app, ClientOptions { heals: true, ..Default::default() }).await;
    app.postgres.stop().await;
    let backup = app.postgres.server().backup().unwrap();
    app.postgres.start().await.unwrap();

    let restore = async {
        app.postgres.kill().await;
        app.postgres.server().restore(&backup).unwrap();
        app.postgres.start().await.unwrap();
    };
    assert_devices_ahead_converge(&app, &ann, restore).await;
}

#[tokio::test]
async fn devices_that_are_ahead_of_a_promoted_replica_converge() {
    let mut app = App::on(shared_mongo(), private_postgres(postgres_options())).await;
    let proxy = app.proxy_storage().await;
    let (service, ann) = synced(&app, ClientOptions { heals: true, ..Default::default() }).await;
    let replica = app.postgres.launch_replica().await.unwrap();
    replica.stop().await;

    // As in a real failover, the address moves a moment before the replica takes writes.
    let fail_over = async {
        app.postgres.kill().await;
        replica.start().await.unwrap();
        proxy.redirect(&replica.server().address());
        app.until_logged(&service, "read-only").await;
        // For a few seconds the last report is still fresh, and each try for the lease looks like a leader.
        let names_the_cause = async || {
            let status = app.command(&["status"]).await;
            status.code == Some(3) && status.stdout.contains("stalled: Postgres is read-only")
        };
        app.until("status names the cause", names_the_cause).await;
        sqlx::raw_sql("SELECT pg_promote()").execute(&mut replica.connect("postgres").await.unwrap()).await.unwrap();
    };
    assert_devices_ahead_converge(&app, &ann, fail_over).await;
}

#[tokio::test]
async fn a_damaged_segment_is_reported_and_never_served() {
    let app = App::new().await;
    let (_, mut ann) = synced(&app, ClientOptions::default()).await;
    ann.disconnect().await;
    app.stop().await;
    let flip =
        "UPDATE sakia.segments SET body = set_byte(body, length(body) / 2, get_byte(body, length(body) / 2) # 1)";
    app.execute(flip).await;

    let service = app.start().await;
    let (newcomer, bob) = (app.client("ann"), app.client("bob"));
    app.until_logged(&service, "damaged").await;
    app.insert("todos", todos("bob", 0..1)).await;
    app.todos_mirrored(&bob).await;
    assert!(newcomer.checkpoints().is_empty() && newcomer.op_count() == 0);

    // The cure that the report names.
    assert_eq!(app.post("/api/admin/v1/reprocess", ADMIN_TOKEN, json!({})).await.status, 200);
    app.todos_mirrored(&newcomer).await;
}
