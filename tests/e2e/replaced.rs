//! No replaced or deleted version of a row leaves the server, whether or not it is still stored.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

async fn app_that_keeps_history() -> App {
    let mut app = App::new().await;
    app.configure(json!({ "storage": { "compaction": { "delay_seconds": 3600 } } }));
    app
}

fn has_received(client: &Client, text: &str) -> bool {
    client.replica().ops().any(|op| op.to_string().contains(text))
}

#[tokio::test]
async fn a_download_of_many_pages_holds_no_replaced_or_deleted_row() {
    let app = app_that_keeps_history().await;
    let padding = "x".repeat(10_000);
    let item = |n: i32| {
        let title = if n % 50 == 0 { "confidential" } else { "fine" };
        doc! { "_id": format!("item-{n}"), "list_id": n % 2, "n": n, "title": format!("{title} {padding}") }
    };
    app.insert("items", (0..600).map(item)).await;
    app.insert("items", [doc! { "_id": "confidential-id", "list_id": 1, "n": 1000 }]).await;
    app.insert("members", [0, 1].map(|list| doc! { "user_id": "bea", "list_id": list })).await;
    let service = app.start().await;
    let mut away = app.client("bea");
    away.synced().await;
    away.disconnect().await;

    app.set("items", doc! { "n": 1 }, doc! { "title": "short-lived" }).await;
    app.client("bea").caught_up().await;
    app.delete("items", doc! { "n": { "$mod": [100, 0] } }).await;
    app.set("items", doc! { "n": { "$mod": [50, 0] } }, doc! { "title": "redacted" }).await;
    app.set("items", doc! { "n": 1 }, doc! { "title": "lasting" }).await;
    let ann = app.client("ann");
    ann.caught_up().await;

    let pages_before = service.metric("sakia_pages_read_total").await;
    app.insert("members", [0, 1].map(|list| doc! { "user_id": "ann", "list_id": list })).await;
    app.mirrored(&ann, "items", doc! {}).await;
    assert!(service.metric("sakia_pages_read_total").await > pages_before + 4.0);
    assert!(app.number("SELECT sum(puts) FROM sakia.segments").await > 601, "the old versions are still stored");
    assert!(!has_received(&ann, "confidential") && !has_received(&ann, "short-lived"));

    away.connect();
    app.mirrored(&away, "items", doc! {}).await;
    assert!(!has_received(&away, "short-lived"));
}

#[tokio::test]
async fn lines_that_devices_share_give_a_later_one_no_row_that_has_gone_since() {
    let app = app_that_keeps_history().await;
    // Hashes keep the segments large enough to be shared.
    let title =
        |n: i32| -> String { (0..16).map(|part| blake3::hash(format!("{n} {part}").as_bytes()).to_string()).collect() };
    let todo = |n: i32| doc! { "_id": format!("todo-{n}"), "owner": "ann", "n": n, "title": title(n) };
    app.insert("todos", (0..2500).map(todo)).await;
    app.start().await;
    let download = async || {
        let options = || ClientOptions { transport: Transport::BsonGzip, ..ClientOptions::default() };
        let [device, twin] = [(); 2].map(|()| app.client_with("ann", options()));
        app.todos_mirrored(&device).await;
        app.todos_mirrored(&twin).await;
        device
    };
    let first = download().await;
    let has_old_rows = |device: &Client| [7, 1200].map(|n| has_received(device, &title(n)));
    assert_eq!(has_old_rows(&first), [true; 2]);

    app.set("todos", doc! { "n": 7 }, doc! { "title": "redacted" }).await;
    app.delete("todos", doc! { "n": 1200 }).await;
    app.set("todos", doc! { "n": { "$gte": 2400 } }, doc! { "title": title(-1) }).await;
    app.todos_mirrored(&first).await;
    assert_eq!(has_old_rows(&download().await), [false; 2]);

    // Now nothing lists the old rows as superseded, so only their bytes tell the segments from the first device's.
    app.command(&["compact"]).await.success();
    assert_eq!(has_old_rows(&download().await), [false; 2]);
}

#[tokio::test]
async fn a_failover_that_undoes_a_compaction_brings_no_replaced_row_back() {
    let mut app = App::on(shared_mongo(), private_postgres(postgres_options())).await;
    app.configure(json!({ "storage": { "compaction": { "delay_seconds": 3600 } } }));
    let proxy = app.proxy_storage().await;
    app.insert("todos", todos("ann", 0..600)).await;
    app.set("todos", doc! {}, doc! { "title": "x".repeat(10_000) }).await;
    app.set("todos", doc! { "n": 0 }, doc! { "title": "confidential" }).await;
    let leader = app.start_as("sync", Launch::default()).await;
    app.start_as("api", Launch::default()).await;
    let mut first = app.client("ann");
    first.synced().await;
    app.set("todos", doc! { "n": 0 }, doc! { "title": "redacted" }).await;
    app.todos_mirrored(&first).await;
    first.disconnect().await;
    let replica = app.postgres.launch_replica().await.unwrap();
    replica.stop().await;

    app.command(&["compact"]).await.success();
    app.client("ann").synced().await;
    leader.kill().await;
    app.postgres.kill().await;
    replica.start().await.unwrap();
    sqlx::raw_sql("SELECT pg_promote()").execute(&mut replica.connect("postgres").await.unwrap()).await.unwrap();
    proxy.redirect(&replica.server().address());

    let newcomer = app.client("ann");
    app.todos_mirrored(&newcomer).await;
    assert!(!has_received(&newcomer, "confidential"));
}

#[tokio::test]
async fn a_client_that_skips_checkpoints_gets_no_version_from_between_them() {
    let app = app_that_keeps_history().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let service = app.start().await;
    let pacer = app.client("ann");
    pacer.synced().await;
    // Three lines make its first checkpoint. Then it has no credit.
    let mut slow = Socket::syncing(&app, &token("ann"), 3).await;
    while slow.line().await.get("checkpoint_complete").is_none() {}

    let pages_before = service.metric("sakia_pages_read_total").await;
    for title in ["first draft", "second draft", "final"] {
        app.set("todos", doc! {}, doc! { "title": title }).await;
        app.todos_mirrored(&pacer).await;
    }
    const REQUEST_N: u16 = 0x08 << 10;
    slow.send(1, REQUEST_N, &[&100u32.to_be_bytes()]).await;
    let mut received = String::new();
    while !received.contains("checkpoint_complete") {
        received += &slow.line().await.to_string();
    }
    assert!(received.contains("final") && !received.contains("draft"), "{received}");
    assert!(has_received(&pacer, "second draft"));
    assert_eq!(service.metric("sakia_pages_read_total").await, pages_before, "both were served from memory");
}

#[tokio::test]
async fn a_version_that_a_large_transaction_overwrote_reaches_no_one() {
    let app = app_that_keeps_history().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    let padding = "x".repeat(100_000);
    app.transaction(async |session| {
        let todos = app.collection("todos");
        todos
            .insert_one(doc! { "_id": "draft", "owner": "ann", "title": "never committed" })
            .session(&mut *session)
            .await?;
        todos.insert_many((0..200).map(|_| doc! { "owner": "bea", "title": &padding })).session(&mut *session).await?;
        todos.replace_one(doc! { "_id": "draft" }, doc! { "owner": "ann", "title": "final" }).session(session).await?;
        Ok(())
    })
    .await;
    app.todos_mirrored(&ann).await;
    assert!(!has_received(&ann, "never committed"));
}
