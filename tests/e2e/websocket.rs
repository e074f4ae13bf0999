//! RSocket over a WebSocket, frame by frame.

use bson::doc;
use sakia_testkit::{App, Received, Replica, Signal, Socket, claims, todos, token, token_with};
use serde_json::json;

const JSON: &str = "application/json";
const PATH: &[u8] = br#"{"path":"/sync/stream"}"#;

async fn serving(rows: i32) -> App {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..rows)).await;
    app.start().await;
    app.client("nobody").synced().await;
    app
}

#[tokio::test]
async fn each_line_costs_one_credit_and_keepalives_cost_none() {
    let app = serving(2500).await;
    let (mut socket, mut replica) = (Socket::syncing(&app, &token("ann"), 1).await, Replica::default());
    loop {
        replica.apply(socket.line().await).unwrap();
        socket.round_trip().await;
        if !replica.checkpoints.is_empty() {
            break;
        }
        socket.send(1, 0x2000, &[&1_u32.to_be_bytes()]).await;
    }
    assert_eq!(replica.checkpoints[0].count("todos"), 2500);

    // Once another client has the change, this one would have it too, had it asked.
    app.insert("todos", todos("ann", 2500..2501)).await;
    app.todos_mirrored(&app.client("ann")).await;
    socket.round_trip().await;
    socket.send(1, 0x2000, &[&3_u32.to_be_bytes()]).await;
    while replica.checkpoints.len() < 2 {
        replica.apply(socket.line().await).unwrap();
    }
    assert_eq!(replica.checkpoints[1].count("todos"), 2501);

    socket.send(1, 0x2400, &[]).await;
    socket.send(1, 0x2000, &[&9_u32.to_be_bytes()]).await;
    socket.request(3, 1, PATH, b"{}").await;
    assert!(socket.line().await["checkpoint"].is_object(), "a cancelled stream makes room for another");
}

#[tokio::test]
async fn a_request_may_be_bson_and_come_in_fragments() {
    let app = serving(1).await;
    let mut socket = Socket::open(&app).await;
    socket
        .set_up("application/bson", &doc! { "token": format!("Bearer {}", token("ann")) }.to_vec().unwrap(), 600_000)
        .await;
    let metadata = doc! { "path": "/sync/stream" }.to_vec().unwrap();
    let wanted = doc! { "stream": "todos", "parameters": null, "override_priority": 1 };
    let data = doc! { "streams": { "include_defaults": false, "subscriptions": [wanted] } }.to_vec().unwrap();
    socket.send(1, 0x1980, &[&9_u32.to_be_bytes(), &Socket::with_length(&metadata[..5])]).await;
    socket.send(1, 0x29a0, &[&Socket::with_length(&metadata[5..]), &data[..20]]).await;
    socket.send(1, 0x2820, &[&data[20..]]).await;
    let buckets = &socket.line().await["checkpoint"]["buckets"];
    assert_eq!((buckets.as_array().unwrap().len(), &buckets[0]["priority"]), (1, &json!(1)));
}

#[tokio::test]
async fn a_refusal_names_its_cause() {
    let app = serving(1).await;
    let metadata = |token: &str| json!({ "token": format!("Token {token}") }).to_string().into_bytes();
    for (mime, metadata, cause) in [
        (JSON, metadata(&token_with("ann", &json!({ "aud": "other" }))), "[PSYNC_S2105]"),
        (JSON, b"{}".into(), "[PSYNC_S2106]"),
        ("text/plain", metadata(&token("ann")), "MIME"),
        (JSON, metadata(&"x".repeat(100_000)), "too large"),
    ] {
        let mut socket = Socket::open(&app).await;
        socket.set_up(mime, &metadata, 600_000).await;
        socket.fails_with(0, 0x003, cause).await;
        assert_eq!(socket.next().await, Received::Closed);
    }

    let mut socket = Socket::open(&app).await;
    socket.set_up(JSON, &metadata(&token("ann")), 600_000).await;
    socket.request(1, 1, br#"{"path":"/other"}"#, b"{}").await;
    socket.fails_with(1, 0x201, "[PSYNC_S2002]").await;
    socket.request(3, 1, PATH, br#"{"buckets":7}"#).await;
    socket.fails_with(3, 0x201, "buckets").await;
    socket.request(5, 1, PATH, &vec![b' '; 5 << 20]).await;
    socket.fails_with(0, 0x101, "limit of 4194304 bytes").await;

    let mut silent = Socket::open(&app).await;
    silent.set_up(JSON, &metadata(&token("ann")), 1000).await;
    silent.fails_with(0, 0x101, "KEEPALIVE").await;
}

#[tokio::test]
async fn a_stream_completes_when_its_token_expires_or_the_service_stops() {
    let app = App::new().await;
    let service = app.start().await;
    app.client("nobody").synced().await;
    let soon = claims("ann")["iat"].as_i64().unwrap() + 2;
    let mut expiring = Socket::syncing(&app, &token_with("ann", &json!({ "exp": soon })), 99).await;
    while expiring.line().await != json!({ "token_expires_in": 0 }) {}
    assert_eq!(expiring.next().await, Received::Complete);

    let mut lasting = Socket::syncing(&app, &token("ann"), 1).await;
    lasting.line().await;
    service.must_live(false);
    service.signal(Signal::TERM);
    assert_eq!([lasting.next().await, lasting.next().await], [Received::Complete, Received::Closed]);
    service.ended().await.success();
}
