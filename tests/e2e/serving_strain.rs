//! A process that serves clients says when it cannot, and no client or leader makes it costly for the others.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;
use sqlx::Executor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

async fn until_ready_is(app: &App, service: &Service, status: u16) -> Reply {
    app.until(&format!("readiness is {status}"), async || {
        let reply = Reply::to(http().get(format!("{}/probes/readiness", service.url))).await?;
        anyhow::ensure!(reply.status == status, "{}", reply.text);
        Ok(reply)
    })
    .await
}

async fn cut_off_by(fault: fn(&Proxy)) {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start_as("sync", Launch::default()).await;
    let proxy = Proxy::to(&app.postgres.server().address()).await;
    let through_proxy = json!({ "storage": { "uri": app.postgres.url_at(&proxy.address, &app.name) } });
    let api = app.start_as("api", Launch::config(through_proxy)).await;
    let ann = app.client("ann");
    ann.synced().await;

    fault(&proxy);
    app.insert("todos", todos("ann", 1..2)).await;
    assert_eq!(until_ready_is(&app, &api, 400).await.json["ready"], false);
    app.until("the client is let go", async || ann.connections().ended > 0).await;
    assert_eq!(app.post("/sync/stream", &token("bea"), json!({})).await.status, 503);
    assert_eq!(app.get("/probes/liveness", "").await.status, 200);

    proxy.cut();
    proxy.reopen();
    until_ready_is(&app, &api, 200).await;
    app.todos_mirrored(&ann).await;
    app.until_logged(&api, "has resumed").await;
    assert!(api.log().matches("following checkpoints").count() <= 6, "{}", api.log());
}

#[tokio::test]
async fn a_process_that_is_cut_off_from_postgres_is_not_ready_and_lets_its_clients_go() {
    tokio::join!(cut_off_by(Proxy::refuse), cut_off_by(Proxy::freeze));
}

#[tokio::test]
async fn a_process_that_cannot_use_the_schema_says_so_and_is_not_ready() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let probed = json!({ "port": app.new_port(), "healthcheck": { "probes": { "use_http": true } } });
    let replicator = app.start_as("sync", Launch::config(probed)).await;
    let api = app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.synced().await;

    app.execute("UPDATE sakia.state SET oldest_schema = 9999").await;
    for service in [&api, &replicator] {
        assert!(until_ready_is(&app, service, 400).await.text.contains("too new"));
    }
    app.until_logged(&api, "Upgrade this process").await;
    app.until("the client is let go", async || ann.connections().ended > 0).await;
    replicator.stop().await;
    app.execute("UPDATE sakia.state SET oldest_schema = 1").await;
    until_ready_is(&app, &api, 200).await;

    app.execute("DELETE FROM sakia.migrations WHERE version > 1; DROP TABLE sakia.ended_leases").await;
    assert!(until_ready_is(&app, &api, 400).await.text.contains("not been migrated"));
}

#[tokio::test]
async fn changes_of_leader_make_no_idle_client_read_again() {
    let app = App::new().await;
    app.insert("items", [doc! { "list_id": "team" }]).await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "team" }]).await;
    app.insert("notices", [doc! { "n": 0 }]).await;
    let mut leader = app.start_as("sync", Launch::default()).await;
    let api = app.start_as("api", Launch::default()).await;
    let ann = app.client("ann");
    ann.synced().await;

    // A client that read its lookups again would now lose the item.
    app.execute("DELETE FROM sakia.lookups").await;
    let lease = async || app.number("SELECT lease FROM sakia.state").await;
    api.signal(Signal::STOP);
    for _ in 0..2 {
        let before = lease().await;
        leader.stop().await;
        leader = app.start_as("sync", Launch::default()).await;
        app.until("another process leads", async || lease().await > before).await;
    }
    api.signal(Signal::CONT);
    app.set("notices", doc! {}, doc! { "n": 1 }).await;
    app.mirrored(&ann, "notices", doc! {}).await;
    assert_eq!(ann.rows("items").len(), 1);
    assert_eq!(ann.connections().opened, 1);
}

#[tokio::test]
async fn a_paused_client_makes_no_other_read_from_storage() {
    let app = App::new().await;
    app.insert("todos", todos("sleepy", 0..1)).await;
    let service = app.start().await;
    let others = ["ann", "bea"].map(|user| app.client(user));
    others[0].synced().await;
    let mut sleepy = Socket::syncing(&app, &token("sleepy"), 3).await;
    while sleepy.line().await.get("checkpoint_complete").is_none() {}

    // More than the process keeps for all its clients.
    let title = noise(900_000);
    for n in 0..30 {
        app.set("todos", doc! {}, doc! { "title": &title, "n": n }).await;
        others[0].caught_up().await;
    }
    let pages_before = service.metric("sakia_pages_read_total").await;
    app.insert("notices", [doc! { "title": &title }]).await;
    for other in &others {
        app.mirrored(other, "notices", doc! {}).await;
    }
    assert_eq!(service.metric("sakia_pages_read_total").await, pages_before);
    sleepy.round_trip().await;
}

#[tokio::test]
async fn one_user_cannot_take_every_connection() {
    let mut app = App::new().await;
    app.configure(json!({ "api": { "parameters": { "max_concurrent_connections": 30 } } }));
    let service = app.start().await;
    app.client("first").synced().await;
    let opened_before = service.metric("powersync_sync_connections_total").await;
    let tabs: Vec<Client> = (0..20).map(|_| app.client("leaky")).collect();
    for tab in &tabs {
        tab.synced().await;
    }
    let refused = app.post("/sync/stream", &token("leaky"), json!({})).await;
    assert!(refused.status == 429 && refused.text.contains("max_connections_per_user"), "{}", refused.text);
    app.client("bea").synced().await;
    assert_eq!(service.metric("powersync_sync_connections_total").await, opened_before + 21.0);
}

#[tokio::test]
async fn whoever_takes_the_most_memory_is_refused_and_makes_room_for_others() {
    let mut app = App::new().await;
    app.configure(json!({ "api": { "parameters": { "max_client_memory_mb": 8 } } }));
    for (user, lists) in [("ann", 1500), ("bea", 3000)] {
        app.insert("members", (0..lists).map(|list| doc! { "user_id": user, "list_id": list })).await;
    }
    let service = app.start().await;
    app.client("first").synced().await;
    let mut streams = Vec::new();
    let refusal = loop {
        let request = http().post(format!("{}/sync/stream", app.url)).bearer_auth(token("ann")).json(&json!({}));
        let response = request.send().await.unwrap();
        if response.status() != 200 {
            break (response.status().as_u16(), response.text().await.unwrap());
        }
        streams.push(response);
        assert!(streams.len() < 50, "nothing is refused");
    };
    assert!(streams.len() > 4 && refusal.0 == 429 && refusal.1.contains("max_client_memory_mb"), "{refusal:?}");
    let large = json!({ "app_metadata": { "padding": "x".repeat(3 << 20) } });
    assert_eq!(app.post("/sync/checkpoint-request", &token("ann"), large).await.status, 429, "a body counts too");

    // None of Ann's streams is being read, and her newest ends all the same.
    app.client("bea").synced().await;
    assert!(streams.pop().unwrap().text().await.is_err());
    assert!(service.metric("sakia_client_memory_bytes").await <= f64::from(8 << 20));
    drop(streams);
    app.client("ann").synced().await;
}

#[tokio::test]
async fn a_download_stops_giving_way_once_its_rows_change_faster_than_it_gains() {
    let mut app = App::new().await;
    app.rules = app.rules.replace("notices:\n", "notices:\n    priority: 1\n");
    let title = "x".repeat(1500);
    app.insert("todos", (0..4000).map(|_| doc! { "owner": "ann", "title": &title })).await;
    app.insert("notices", [doc! { "n": 0 }]).await;
    app.start().await;
    let bea = app.client("bea");
    bea.synced().await;

    // Each time that the device has read a quarter of the rows, they all change, and so does an urgent one.
    const REQUEST_N: u16 = 0x08 << 10;
    let mut slow = Socket::syncing(&app, &token("ann"), 1).await;
    let mut ops = 0;
    let mut changes = 0;
    loop {
        let line = slow.line().await;
        if line.get("checkpoint_complete").is_some() {
            break;
        }
        ops += line["data"]["data"].as_array().map_or(0, Vec::len);
        if ops >= 1000 {
            (ops, changes) = (0, changes + 1);
            assert!(changes < 15, "the device never finishes");
            app.set("todos", doc! {}, doc! { "n": changes }).await;
            app.set("notices", doc! {}, doc! { "n": changes }).await;
            bea.caught_up().await;
        }
        slow.send(1, REQUEST_N, &[&1_u32.to_be_bytes()]).await;
    }
}

#[tokio::test]
async fn a_fault_that_fails_many_requests_logs_its_start_and_its_end() {
    let app = App::new().await;
    let service = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.execute("ALTER TABLE sakia.write_checkpoints ADD CONSTRAINT refuses_all CHECK (number < 0)").await;
    for _ in 0..30 {
        assert!(ann.try_write_checkpoint().await.is_err());
    }
    app.until_logged(&service, "has stopped failing, after 30 failures").await;
    assert_eq!(service.log().matches("refuses_all").count(), 1);
}

#[tokio::test]
async fn giving_space_back_is_given_up_rather_than_hold_readers_up() {
    let mut app = App::new().await;
    app.configure(json!({ "storage": { "compaction": { "delay_seconds": 3600 } } }));
    app.insert("todos", (0..100).map(|_| doc! { "owner": "goner", "title": noise(20_000) })).await;
    app.insert("todos", todos("ann", 0..1)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.delete("todos", doc! { "owner": "goner" }).await;
    ann.caught_up().await;

    // A rewrite builds every index anew. This one then takes as long as a transaction of ours stays open.
    app.execute(
        "CREATE FUNCTION public.held(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_query() LIKE 'VACUUM (FULL%' THEN PERFORM pg_catalog.pg_advisory_xact_lock(7); END IF;
            RETURN $1;
        END $$;
        CREATE INDEX ON sakia.segments (public.held(last_op))",
    )
    .await;
    let mut old = app.storage().await;
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_advisory_xact_lock(7)").await.unwrap();
    let size = async || app.number("SELECT pg_total_relation_size('sakia.segments')").await;
    app.command(&["compact"]).await.success();
    app.until_logged(&service, "free space is kept").await;
    app.todos_mirrored(&app.client("ann")).await;

    old.execute("ROLLBACK").await.unwrap();
    app.until("the space is given back", async || {
        app.command(&["compact"]).await.success();
        size().await < 500_000
    })
    .await;
}

#[tokio::test]
async fn no_key_makes_a_client_s_text_be_read_as_json() {
    let app = App::new().await;
    app.start().await;
    // serde_json would parse the text under this key, each time with a fresh limit on nesting.
    let marked = json!({ "$serde_json::private::RawValue": "not JSON" });
    app.client_with("ann", ClientOptions { claims: json!({ "note": marked }), ..Default::default() }).synced().await;

    // A body that has the key is refused, however it is spelt.
    let plain = json!({ "parameters": { "note": marked } }).to_string();
    for (path, token) in [("/sync/stream", token("ann")), ("/api/admin/v1/diagnostics", ADMIN_TOKEN.into())] {
        for body in [plain.clone(), plain.replace('$', "\\u0024")] {
            let request = http().post(format!("{}{path}", app.url)).header("content-type", "application/json");
            assert_eq!(request.bearer_auth(&token).body(body).send().await.unwrap().status(), 400, "{path}");
        }
    }
}

/// Sends bytes on a new socket. One that the server closes meanwhile is returned all the same.
async fn send(app: &App, bytes: &str) -> TcpStream {
    let mut socket = TcpStream::connect(app.url.trim_start_matches("http://")).await.unwrap();
    _ = socket.write_all(bytes.as_bytes()).await;
    socket
}

/// All that the server sends until it closes the socket.
async fn answer(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    _ = socket.read_to_string(&mut answer).await;
    answer
}

fn unfinished_request(token: &str, body_start: &str) -> String {
    format!(
        "POST /sync/checkpoint-request HTTP/1.1\r\nhost: sakia\r\nconnection: close\r\nauthorization: Bearer {token}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body_start}",
        body_start.len() + 1
    )
}

#[tokio::test]
async fn strangers_who_fill_the_lobby_close_only_each_other_s_sockets() {
    let app = App::new().await;
    let service = app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let mut websocket = Socket::syncing(&app, &token("bea"), 1).await;
    websocket.line().await;
    let large_body = format!(r#"{}{{"client_id":"phone","checkpoint_request_id":"1""#, " ".repeat(200_000));
    let mut with_token = send(&app, &unfinished_request(&token("cat"), &large_body)).await;
    let held = async || service.metric("sakia_client_memory_bytes").await;
    app.until("the body is Cat's", async || held().await > 200_000.0).await;
    let mut small = send(&app, "GET /probes/liveness HTTP/1.1\r\nconnection: close\r\n").await;

    let mut strangers = Vec::new();
    for _ in 0..200 {
        strangers.push(send(&app, &unfinished_request(&"x".repeat(60_000), &" ".repeat(60_000))).await);
    }
    app.until_logged(&service, "the oldest are closed").await;
    assert_eq!(answer(strangers.remove(0)).await, "", "one that ran out of time would be told so");

    with_token.write_all(b"}").await.unwrap();
    small.write_all(b"\r\n").await.unwrap();
    for socket in [with_token, small] {
        let answer = answer(socket).await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    }
    websocket.round_trip().await;
    ann.caught_up().await;
    assert_eq!(ann.connections().opened, 1);
}

#[tokio::test]
async fn tokens_waiting_requests_and_unsent_changes_count_as_their_user_s_memory() {
    let mut app = App::new().await;
    app.configure(json!({ "api": { "parameters": { "max_client_memory_mb": 8 } } }));
    let service = app.start().await;
    app.client("first").synced().await;
    let holds = async |what: &str, kilobytes: std::ops::Range<usize>| {
        let held = async || service.metric("sakia_client_memory_bytes").await as usize >> 10;
        app.until(what, async || kilobytes.contains(&held().await)).await;
    };

    let large_token = token_with("ann", &json!({ "groups": vec![0; 15_000] }));
    let waiting = send(&app, &unfinished_request(&large_token, "{")).await;
    holds("the claims count", 1000..4000).await;
    drop(waiting);
    holds("they are given back", 0..20).await;

    let mut paused = Socket::syncing(&app, &token("ann"), 3).await;
    while paused.line().await.get("checkpoint_complete").is_none() {}
    app.insert("todos", [doc! { "owner": "ann", "title": noise(50_000) }]).await;
    paused.line().await;
    holds("the change that it does not take counts", 45..200).await;

    // A sender who has fallen silent gives way at once, and not at its deadline.
    let silent = send(&app, &unfinished_request(&token("bea"), &" ".repeat(4_000_000))).await;
    holds("the body counts", 4000..8192).await;
    let mut others = Vec::new();
    for user in 0..8 {
        others.push(send(&app, &unfinished_request(&token(&user.to_string()), &" ".repeat(300_000))).await);
    }
    let answer = answer(silent).await;
    assert!(answer.starts_with("HTTP/1.1 429"), "{answer}");
}
