//! The HTTP stream as bytes on a socket, and the limits that guard the port.

use std::io::Read;

use bson::doc;
use futures_util::future::join_all;
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

async fn start(app: &App) -> Service {
    let service = app.start().await;
    app.client("nobody").synced().await;
    service
}

/// Sends `request` on a socket that buffers little, so that a client which does not read is soon felt.
async fn send(app: &App, request: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 << 10).unwrap();
    let mut stream = socket.connect(app.url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

fn sync_request(version: &str, token: &str, headers: &str) -> String {
    format!("POST /sync/stream HTTP/{version}\r\nHost: test\r\nAuthorization: Token {token}\r\n{headers}\r\n")
}

async fn read_to_end(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.unwrap().unwrap();
    String::from_utf8_lossy(&bytes).into()
}

async fn read_until(stream: &mut TcpStream, text: &str) {
    let mut bytes = Vec::new();
    while memchr::memmem::find(&bytes, text.as_bytes()).is_none() {
        let count = timeout(PATIENCE, stream.read_buf(&mut bytes)).await.unwrap().unwrap();
        assert!(count > 0, "the response ended with {}", String::from_utf8_lossy(&bytes));
    }
}

/// A token that expires in `seconds`, which ends its stream.
fn brief_token(seconds: i64) -> String {
    token_with("ann", &json!({ "exp": claims("ann")["iat"].as_i64().unwrap() + seconds }))
}

#[tokio::test]
async fn every_encoding_is_one_whole_stream_that_ends_with_the_token() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1500)).await;
    start(&app).await;
    // `None` if the token ran out before the download did.
    let download = async |encoding: &str, token: &str| {
        let request = http().post(format!("{}/sync/stream", app.url)).header("accept-encoding", encoding);
        let response = request.bearer_auth(token).json(&json!({ "raw_data": true })).send().await.unwrap();
        assert_eq!(
            response.headers().get("content-encoding").map_or("identity", |name| name.to_str().unwrap()),
            encoding
        );
        let (body, mut text) = (response.bytes().await.unwrap(), String::new());
        match encoding {
            "gzip" => flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut text),
            "zstd" => zstd::Decoder::new(&body[..]).unwrap().single_frame().read_to_string(&mut text),
            _ => Read::read_to_string(&mut &body[..], &mut text),
        }
        .unwrap();
        let mut replica = Replica::default();
        for line in text.lines() {
            replica.apply(serde_json::from_str(line).unwrap()).unwrap();
        }
        assert!(text.ends_with("{\"token_expires_in\":0}\n"));
        assert_eq!(replica.checkpoints.first()?.count("todos"), 1500, "{encoding}");
        Some(body.len())
    };
    let mut seconds = 1;
    let all = async || {
        seconds *= 2;
        let token = brief_token(seconds);
        let sizes = join_all(["identity", "gzip", "zstd"].map(|encoding| download(encoding, &token))).await;
        sizes.into_iter().collect::<Option<Vec<_>>>()
    };
    let sizes = app.until("each download is whole", all).await;
    assert!(sizes[1].max(sizes[2]) < sizes[0] / 3, "{sizes:?}");

    // A proxy that speaks HTTP/1.0 knows no chunks. This token has expired, but within the tolerance.
    let response = read_to_end(send(&app, &sync_request("1.0", &brief_token(-10), "")).await).await;
    assert!(
        response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\n{\"token_expires_in\":0}\n"),
        "{response}"
    );
}

#[tokio::test]
async fn each_format_is_flushed_as_changes_happen_and_an_idle_stream_is_kept_alive() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1200)).await;
    start(&app).await;
    let over = |transport| app.client_with("ann", ClientOptions { transport, ..ClientOptions::default() });
    let older = app.client_with("ann", ClientOptions { body: json!({ "raw_data": false }), ..Default::default() });
    let clients = [over(Transport::Json), older, over(Transport::Bson), over(Transport::BsonGzip)];
    join_all(clients.iter().map(Client::synced)).await;
    assert!(clients[0].replica().ops().all(|op| op["data"].is_string()));
    assert!(clients[1].replica().ops().all(|op| op["data"].is_object()));

    let earlier = clients[0].replica().lines.len();
    let seconds_left =
        async || clients[0].replica().lines[earlier..].iter().find_map(|line| line["token_expires_in"].as_u64());
    assert!((1..=3600).contains(&app.until("a keepalive arrives", seconds_left).await));
    app.set("todos", doc! { "n": 0 }, doc! { "title": "línea\n\"two\" 🙂" }).await;
    for client in &clients {
        app.todos_mirrored(client).await;
        assert_eq!(client.connections().opened, 1);
    }
}

#[tokio::test]
async fn headers_suit_proxies_and_browsers_on_other_origins() {
    let app = App::new().await;
    start(&app).await;
    let (ndjson, bson) = ("application/x-ndjson", "application/vnd.powersync.bson-stream");
    for (accept, expected) in [("*/*".to_owned(), ndjson), (format!("{bson};q=0.9,{ndjson};q=0.8"), bson)] {
        let request = http().post(format!("{}/sync/stream", app.url)).header("origin", "http://127.0.0.1:5173");
        let headers = Reply::to(request.header("accept", accept).bearer_auth(token("ann"))).await.unwrap().headers;
        assert!(headers["content-type"].to_str().unwrap().starts_with(expected), "{headers:?}");
        assert!(headers["x-accel-buffering"] == "no" && !headers.contains_key("content-encoding"), "{headers:?}");
        assert_eq!(headers["access-control-allow-origin"], "*");
    }
    let wanted = ["authorization", "content-type", "x-user-agent"];
    for (method, path) in
        [("POST", "sync/stream"), ("POST", "sync/checkpoint-request"), ("GET", "write-checkpoint2.json")]
    {
        let preflight = http()
            .request(reqwest::Method::OPTIONS, format!("{}/{path}", app.url))
            .header("origin", "http://127.0.0.1:5173")
            .header("access-control-request-method", method)
            .header("access-control-request-headers", wanted.join(","));
        let Reply { status, headers, .. } = Reply::to(preflight).await.unwrap();
        let allowed = headers["access-control-allow-headers"].to_str().unwrap().to_lowercase();
        assert!([200, 204].contains(&status) && headers["access-control-allow-origin"] == "*", "{path}: {headers:?}");
        assert!(wanted.iter().all(|name| allowed.contains(name)), "{path}: {allowed}");
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause() {
    let app = App::new().await;
    start(&app).await;
    let bystander = app.client("bob");
    bystander.synced().await;
    let (good, expired, large) = (token("ann"), brief_token(-100), format!("{{{}}}", " ".repeat(2 << 20)));
    for (token, content_type, body, status, code) in [
        (&good, "application/json", "{".to_owned(), 400, "FST_ERR_CTP_INVALID_JSON_BODY"),
        (&good, "application/json", String::new(), 400, "FST_ERR_CTP_EMPTY_JSON_BODY"),
        (&good, "text/xml", "{}".into(), 415, "FST_ERR_CTP_INVALID_MEDIA_TYPE"),
        (&good, "application/json", " ".repeat(5 << 20), 413, "FST_ERR_CTP_BODY_TOO_LARGE"),
        (&expired, "Application/JSON; charset=utf-8", r#"{"parameters":[]}"#.into(), 400, "PSYNC_S2001"),
        // A device with many buckets must still learn that it needs a new token.
        (&expired, "application/json", large, 401, "PSYNC_S2103"),
    ] {
        let request = http().post(format!("{}/sync/stream", app.url)).header("content-type", content_type);
        let reply = Reply::to(request.bearer_auth(token).body(body)).await.unwrap();
        assert_eq!((reply.status, &reply.json["error"]["code"]), (status, &json!(code)), "{}", reply.text);
        assert_eq!(reply.headers["access-control-allow-origin"], "*");
    }
    for body in [
        json!({ "buckets": "all" }),
        json!({ "buckets": [{ "name": "a" }] }),
        json!({ "buckets": [{ "name": "a", "after": "seven" }] }),
        json!({ "streams": { "subscriptions": [7] } }),
    ] {
        assert_eq!(app.post("/sync/stream", &good, body.clone()).await.status, 400, "{body}");
    }
    assert_eq!(app.post("/sync/stream", &good, json!({ "field_from_the_future": 1 })).await.status, 200);
    assert_eq!(app.get("/no/such/route", &good).await.status, 404);
    bystander.caught_up().await;
    assert_eq!(bystander.connections().opened, 1);
    assert_eq!(app.get("/sync/stream", &good).await.json["error"]["code"], "PSYNC_S2002");
    let padded = sync_request("1.1", &good, &format!("X-Padding: {}\r\n", "x".repeat(70_000)));
    assert!(read_to_end(send(&app, &padded).await).await.starts_with("HTTP/1.1 431"));

    let buckets: Vec<Value> = (0..10_000).map(|_| json!({ "name": noise(200), "after": "1" })).collect();
    let request =
        http().post(format!("{}/sync/stream", app.url)).bearer_auth(good).json(&json!({ "buckets": buckets }));
    assert_eq!(request.send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_client_that_never_finishes_its_request_is_let_go() {
    let app = App::new().await;
    app.start().await;
    let headers = send(&app, "POST /sync/stream HTTP/1.1\r\nHost:").await;
    let body = send(&app, &sync_request("1.1", &token("ann"), "Content-Length: 9\r\n")).await;
    let mut setup = Socket::open(&app).await;
    assert_eq!(read_to_end(headers).await, "");
    assert!(read_to_end(body).await.starts_with("HTTP/1.1 408"));
    setup.fails_with(0, 0x003, "SETUP").await;
}

#[tokio::test]
async fn each_transport_has_a_connection_limit_and_a_closed_socket_frees_its_place() {
    let mut app = App::new().await;
    app.configure(json!({ "api": { "parameters": { "max_concurrent_connections": 1 } } }));
    app.start().await;
    let open = async || http().post(format!("{}/sync/stream", app.url)).bearer_auth(token("ann")).send().await.unwrap();
    let opened = async || Some(open().await).filter(|response| response.status() == 200);
    let first = app.until("a stream opens", opened).await;
    let refused = open().await;
    assert_eq!(refused.status(), 429);
    assert!(refused.text().await.unwrap().contains("max_concurrent_connections"));

    let mut socket = Socket::syncing(&app, &token("ann"), 1).await;
    socket.line().await;
    Socket::syncing(&app, &token("ann"), 1).await.fails_with(0, 0x003, "[PSYNC_S2304]").await;
    drop(first);
    app.until("the place is free again", opened).await;
}

#[tokio::test]
async fn the_port_outlives_a_shortage_of_descriptors() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let app = App::new().await;
    let service = start(&app).await;
    let limit = Some(service.descriptors() as u64 + 20);
    prlimit(Pid::from_raw(service.id() as i32), Resource::Nofile, Rlimit { current: limit, maximum: limit }).unwrap();
    let crowd = join_all((0..60).map(|_| send(&app, ""))).await;
    app.until_logged(&service, "cannot accept connections").await;
    drop(crowd);
    app.insert("todos", todos("ann", 0..3)).await;
    app.todos_mirrored(&app.client("ann")).await;
}

#[tokio::test]
async fn a_thousand_clients_that_stop_reading_cost_bounded_memory_and_hold_up_no_one() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let app = App::new().await;
    // Each is owed 8 MB, which is 8 GB in all.
    let large =
        |owner: &str, n: i32| doc! { "_id": format!("{owner}-{n}"), "owner": owner, "title": noise(40_000), "n": n };
    app.insert("todos", (0..200).map(|n| large("ann", n)).chain((0..50).map(|n| large("bea", n)))).await;
    let service = start(&app).await;
    let live = app.client("cal");
    live.synced().await;
    let before = service.resident_bytes();

    let (mut sockets, mut streams) = (Vec::new(), Vec::new());
    for _ in 0..500 {
        sockets.push(Socket::syncing(&app, &token("ann"), 2).await);
        streams.push(send(&app, &sync_request("1.1", &token("ann"), "")).await);
    }
    join_all(sockets.iter_mut().map(Socket::line)).await;
    join_all(streams.iter_mut().map(|stream| read_until(stream, "\"checkpoint\""))).await;

    app.insert("todos", todos("cal", 0..3)).await;
    app.todos_mirrored(&live).await;
    app.todos_mirrored(&app.client("bea")).await;
    let growth = service.resident_bytes().saturating_sub(before);
    assert!(growth < 300 << 20, "the process grew by {} MB", growth >> 20);
}

#[tokio::test]
async fn stalled_clients_that_hold_large_rows_give_way_to_one_that_reads() {
    let app = App::new().await;
    app.insert("todos", [doc! { "_id": "large", "owner": "ann", "title": "x".repeat(8 << 20), "n": 0 }]).await;
    start(&app).await;
    // Together they are owed more than the budget for such rows.
    let mut stalled = Vec::new();
    for _ in 0..9 {
        let mut stream = send(&app, &sync_request("1.1", &token("ann"), "")).await;
        read_until(&mut stream, "\"PUT\"").await;
        stalled.push(stream);
    }
    app.todos_mirrored(&app.client("ann")).await;
    let cut_short = read_to_end(stalled.remove(0)).await;
    assert!(!cut_short.contains("checkpoint_complete"));
}

#[tokio::test]
async fn an_endpoint_that_ends_in_a_slash_reaches_the_clients_routes_and_no_others() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let client =
        app.client_with("ann", ClientOptions { url: Some(format!("{}/", app.url)), ..ClientOptions::default() });
    app.todos_mirrored(&client).await;
    client.caught_up().await;
    let reply = app.get("//write-checkpoint2.json?client_id=phone", &token("ann")).await;
    assert!(reply.json["data"]["write_checkpoint"].is_string(), "{reply:?}");
    for (path, status) in [("/api/sync-rules/v1/current", 200), ("//api/sync-rules/v1/current", 404), ("//", 404)] {
        assert_eq!(app.get(path, ADMIN_TOKEN).await.status, status, "{path}");
    }
}
