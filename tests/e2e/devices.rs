//! `sakia devices`, and revoking a user's tokens.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

const REJECTED_SETUP: u32 = 0x003;
const APPLICATION_ERROR: u32 = 0x201;

async fn listed(app: &App, arguments: &[&str]) -> Value {
    let outcome = app.command(&[&["devices", "--json"], arguments].concat()).await.success();
    serde_json::from_str(&outcome.stdout).unwrap()
}

/// Waits until the user's newest device is listed with these values, and returns all of them.
async fn until_listed(app: &App, user: &str, expected: Value) -> Value {
    app.until(&format!("a device of {user} has {expected}"), async || {
        let device = listed(app, &[user]).await["devices"][0].clone();
        let matches = expected.as_object().unwrap().iter().all(|(key, value)| device[key] == *value);
        if matches && !device.is_null() { Ok(device) } else { Err(anyhow::anyhow!("it has {device}")) }
    })
    .await
}

fn at(service: &Service) -> ClientOptions {
    ClientOptions { url: Some(service.url.clone()), ..ClientOptions::default() }
}

#[tokio::test]
async fn devices_of_every_process_are_listed_with_what_they_wait_for() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..2)).await;
    let replicator = app.start_another("sync").await;
    let first = app.start_as("api", Launch::default()).await;
    let second = app.start_another("api").await;
    let subscription = json!({ "stream": "board", "parameters": { "id": 7 }, "override_priority": null });
    let body = json!({ "streams": { "subscriptions": [subscription] }, "app_metadata": { "app_version": "2.1\u{0}", "build": 7 } });
    let bob = app.client_with("bob", ClientOptions { transport: Transport::WebSocket, ..at(&second) });
    bob.synced().await;
    let mut ann = app.client_with("ann", ClientOptions { body, ..at(&first) });

    let expected = json!({
        "connected": true, "client_id": ann.id, "behind_seconds": 0.0, "subscriptions": [r#"board {"id":7}"#],
        "pending_write_checkpoint": null, "last_error": null,
        "app_version": "2.1\u{0}", "app_metadata": { "app_version": "2.1\u{0}", "build": "7" },
    });
    let device = until_listed(&app, "ann", expected).await;
    assert!(device["process"].as_str().unwrap().contains(&first.id().to_string()), "{device}");
    until_listed(&app, "bob", json!({ "connected": true, "behind_seconds": 0.0 })).await;
    let all = listed(&app, &["--limit", "1"]).await;
    assert_eq!([&all["total"], &all["connected"]], [2, 2]);
    assert_eq!(all["devices"].as_array().unwrap().len(), 1);
    let versions =
        all["app_versions"].as_array().unwrap().iter().map(|each| json!([each["version"], each["connected"]]));
    assert_eq!(versions.collect::<Value>(), json!([["2.1\u{0}", 1], [null, 1]]));
    let text = app.command(&["devices"]).await.success().stdout;
    assert!(
        text.contains("not given  1 connected, of 1 known") && text.contains("build: 7") && !text.contains('\0'),
        "{text}"
    );

    replicator.stop().await;
    let number = ann.write_checkpoint().await;
    until_listed(&app, "ann", json!({ "pending_write_checkpoint": number.to_string() })).await;
    ann.disconnect().await;
    let device = until_listed(&app, "ann", json!({ "connected": false })).await;
    assert!(device["behind_seconds"].is_number(), "{device}");

    // A process that is killed writes no farewell. Its silence is aged, to spare the test the wait.
    second.kill().await;
    app.execute("UPDATE sakia.serving_processes SET seen_at = seen_at - interval '1 minute'").await;
    until_listed(&app, "bob", json!({ "connected": false })).await;
}

#[tokio::test]
async fn a_device_that_takes_no_lines_is_listed_as_behind() {
    let app = App::new().await;
    app.start().await;
    app.client("bob").synced().await;
    // It has credit for the first checkpoint, its completion, and only the first line of the next.
    let mut socket = Socket::syncing(&app, &token("ann"), 3).await;
    while socket.line().await.get("checkpoint_complete").is_none() {}
    until_listed(&app, "ann", json!({ "behind_seconds": 0.0 })).await;

    app.insert("todos", todos("ann", 0..1)).await;
    let is_behind = async || listed(&app, &["ann"]).await["devices"][0]["behind_seconds"].as_f64() >= Some(2.0);
    app.until("the device is behind", is_behind).await;
}

#[tokio::test]
async fn a_failed_stream_leaves_its_error_and_what_the_client_said_stays_text() {
    let mut app = App::new().await;
    app.rules = "config: { edition: 3 }
streams:
  all:
    auto_subscribe: true
    query: SELECT *, _id AS id FROM todos WHERE owner IN auth.parameter('friends')"
        .into();
    app.configure(json!({ "api": { "parameters": { "max_buckets_per_connection": 1 } } }));
    app.start().await;
    app.client("bob").synced().await;

    let user = "o'hara\u{1b}[2J\nUser root";
    let token = token_with(user, &json!({ "friends": ["a", "b"] }));
    let request = http().post(format!("{}/sync/stream", app.url)).bearer_auth(token);
    let request =
        request.header("X-User-Agent", "powersync-js/1.2.3").json(&json!({ "client_id": "a\0b".repeat(300) }));
    assert_eq!(Reply::to(request).await.unwrap().status, 500);

    let expected = json!({ "user": user, "sdk": "powersync-js/1.2.3", "connected": false, "behind_seconds": null });
    let device = until_listed(&app, user, expected).await;
    assert!(device["last_error"]["message"].as_str().unwrap().starts_with("[PSYNC_S2305]"), "{device}");
    assert_eq!(device["client_id"].as_str().unwrap().chars().count(), 201);
    let text = app.command(&["devices", user]).await.success().stdout;
    assert!(text.contains(r"o'hara\u{1b}[2J\nUser root") && !text.contains(['\u{1b}', '\0']), "{text}");
}

#[tokio::test]
async fn the_list_is_bounded_and_expires() {
    let app = App::new().await;
    app.start().await;
    app.client("bob").synced().await;
    for number in 0..110 {
        let request = http().post(format!("{}/sync/stream", app.url)).bearer_auth(token("ann"));
        let response = request.json(&json!({ "client_id": number.to_string() })).send().await.unwrap();
        assert_eq!(response.status(), 200);
    }
    // A process writes the last of its streams as it stops.
    app.stop().await;
    assert_eq!(listed(&app, &["ann"]).await["total"], 100);
    assert_eq!(listed(&app, &[]).await["connected"], 0);

    app.execute("UPDATE sakia.devices SET written_at = now() - interval '8 days' WHERE greeting LIKE '%\"ann\"%'")
        .await;
    app.start().await;
    app.until("only bob is left", async || listed(&app, &[]).await["total"] == 1).await;
}

#[tokio::test]
async fn revoking_ends_a_users_streams_everywhere_and_refuses_their_earlier_tokens_on_every_route() {
    let mut app = App::new().await;
    app.rules = "config: { edition: 3 }
streams:
  mine:
    auto_subscribe: true
    query: SELECT _id AS id, owner, title, n FROM todos WHERE owner = auth.user_id()
writes:
  notes: { columns: { title: string }, insert: true }"
        .into();
    let first = app.start().await;
    let second = app.start_another("api").await;
    let bob = app.client("bob");
    bob.synced().await;
    app.client_with("bob", at(&second)).synced().await;
    let old = token("ann");
    let mut socket = Socket::syncing(&app, &old, 100).await;
    while socket.line().await.get("checkpoint_complete").is_none() {}
    let mut stream = http().post(format!("{}/sync/stream", second.url)).bearer_auth(&old).send().await.unwrap();
    assert_eq!(stream.status(), 200);

    app.command(&["devices", "revoke", "ann"]).await.success();
    socket.fails_with(1, APPLICATION_ERROR, "revoked").await;
    let drained = async { while let Ok(Some(_)) = stream.chunk().await {} };
    tokio::time::timeout(PATIENCE, drained).await.expect("the stream ends");

    let upload = json!({ "transactions": [{ "crud": [{ "op": "PUT", "table": "notes", "id": "n", "op_data": {} }] }] });
    let undated = token_with("ann", &json!({ "iat": null }));
    let later = app.start_another("api").await;
    for service in [&first, &second, &later] {
        let at = |path: &str| format!("{}{path}", service.url);
        for token in [&old, &undated] {
            let requests = [
                http().post(at("/sync/stream")),
                http().get(at("/write-checkpoint.json")),
                http().get(at("/write-checkpoint2.json?client_id=phone")),
                http()
                    .post(at("/sync/checkpoint-request"))
                    .json(&json!({ "client_id": "a", "checkpoint_request_id": "1" })),
                http().post(at("/api/data")).json(&upload),
            ];
            for request in requests {
                let response = request.bearer_auth(token).send().await.unwrap();
                assert_eq!(response.status(), 401, "{}", response.url());
            }
        }
    }
    Socket::syncing(&app, &old, 100).await.fails_with(0, REJECTED_SETUP, "revoked").await;
    assert_eq!(app.find("notes", doc! {}).await, []);
    assert_eq!(bob.connections().opened, 1, "other users are left alone");
    until_listed(&app, "ann", json!({ "connected": false })).await;

    let new = app.command(&["token", "--sub", "ann"]).await.success().stdout;
    assert_eq!(app.post("/api/data", new.trim(), upload).await.json["results"][0]["status"], "success");
}

#[tokio::test]
async fn revocations_are_bounded_and_expire() {
    let app = App::new().await;
    app.command(&["migrate", "up"]).await.success();
    let fill =
        "INSERT INTO sakia.revocations SELECT decode(md5(n::text), 'hex'), now() FROM generate_series(1, 100000) n";
    app.execute(fill).await;
    let refused = app.command(&["devices", "revoke", "ann"]).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("which is the limit"), "{}", refused.output());

    app.execute("UPDATE sakia.revocations SET issued_before = now() - interval '9 days' WHERE user_key < '\\x01'")
        .await;
    let accepted = app.command(&["devices", "revoke", "ann"]).await.success();
    assert!(accepted.stderr.contains("no device of \"ann\" is known"), "{}", accepted.output());
    assert_eq!(
        app.number("SELECT count(*) FROM sakia.revocations WHERE issued_before < now() - interval '8 days'").await,
        0
    );
}

#[tokio::test]
async fn a_process_that_has_not_read_the_revocations_accepts_no_token() {
    let app = App::new().await;
    app.start_another("unified").await;
    app.until("the tables exist", async || app.command(&["devices"]).await.code == Some(0)).await;
    let mut blocker = app.storage().await;
    sqlx::raw_sql("BEGIN; LOCK sakia.revocations").execute(&mut blocker).await.unwrap();
    app.start_as("api", Launch::default()).await;
    let ask = async || app.get("/write-checkpoint2.json?client_id=phone", &token("ann")).await;
    let refusal = ask().await;
    assert!(refusal.status == 503 && refusal.text.contains("revoked"), "{}", refusal.text);

    drop(blocker);
    app.until("the token is accepted", async || ask().await.status == 200).await;
}

#[tokio::test]
async fn a_device_stays_connected_when_its_newer_stream_on_another_process_ends() {
    let app = App::new().await;
    let first = app.start().await;
    let second = app.start_another("api").await;
    let stream_to =
        |service| app.client_with("ann", ClientOptions { body: json!({ "client_id": "tabs" }), ..at(service) });
    let is_served_by = async |service: &Service| {
        let device = &listed(&app, &["ann"]).await["devices"][0];
        device["connected"] == true && device["process"].as_str().unwrap().contains(&service.id().to_string())
    };
    let _older = stream_to(&first);
    until_listed(&app, "ann", json!({ "behind_seconds": 0.0 })).await;
    let mut newer = stream_to(&second);
    app.until("the newer stream is listed", async || is_served_by(&second).await).await;
    newer.disconnect().await;
    app.until("the older stream is listed again", async || is_served_by(&first).await).await;
}
