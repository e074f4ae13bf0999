//! Every kind of client that makes an API process hold memory, all at once, and what another user notices of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bson::rawdoc;
use futures_util::future::join_all;
use sakia_testkit::{ADMIN_TOKEN, Endpoint, Meter, Port, Transport, noise, token, token_with};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout_at};

use super::Size;
use super::contention::{WRITES, body, deliver, large_rows, one_row};
use crate::figures::{Figures, MB, ms};
use crate::rig::{Rig, create_collection};
use crate::workload::{Task, fill, user};

const DURATION: Duration = Duration::from_secs(30);
/// Each socket is then replaced, before the server's deadline for a request would close it.
const SOCKET_LIFETIME: Duration = Duration::from_secs(10);
/// Between the bystander's requests.
const PULSE: Duration = Duration::from_millis(100);
const LISTS: usize = 9000;
/// Of the crowd's connections with many buckets.
const LIST_MEMBERS: usize = 8;

const STREAMS: &str = "
  list_tasks:
    auto_subscribe: true
    query: SELECT _id AS id, * FROM tasks WHERE owner IN (SELECT list FROM members WHERE member = auth.user_id())
  chosen_tasks:
    accept_potentially_dangerous_queries: true
    query: SELECT _id AS id, * FROM tasks WHERE owner = subscription.parameter('owner')";

pub async fn worst_mix(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let members = create_collection(&rig.source, "members").await?;
    let membership =
        |row| rawdoc! { "member": format!("member{}", row / LISTS), "list": format!("list{}", row % LISTS) };
    fill(&members, LIST_MEMBERS * LISTS, membership).await?;
    fill(&rig.tasks, 20_000, |_| Task::of("many rows").document()).await?;
    fill(&rig.tasks, 8, |_| Task { notes: noise(4 << 20), ..Task::of("large rows") }.document()).await?;
    rig.streams = format!("{}{STREAMS}{WRITES}", rig.streams);
    rig.limits = json!({});
    let ports = [Port::reserve()?, Port::reserve()?];
    let replicator = rig.start_role("sync", &ports[0]).await?;
    let api = rig.start_role("api", &ports[1]).await?;
    let (url, endpoint) = (&api.service.url, Endpoint::at(&api.service.url));
    let connect = || Meter::connect(&endpoint, Transport::Json, "bystander", Vec::new());
    let bystander = connect();
    bystander.synced().await?;

    let mut crowd = JoinSet::new();
    for request in raw_requests(size) {
        crowd.spawn(keep_sending(ports[1].number(), request));
    }
    for number in 0..size.of(1000) {
        crowd.spawn(keep_stalling_websocket(endpoint.clone(), large_token(&user(number))));
    }
    let uploads_url = format!("{url}/api/data");
    for device in 0..size.of(12) {
        let (url, crud) = (uploads_url.clone(), large_rows(device, 190));
        crowd.spawn(async move {
            for number in 0.. {
                let _ = deliver(&url, &format!("uploader{device}"), body(number, &crud)).await;
            }
        });
    }
    let sockets = crowd.len();

    // A wait that lasts longer than the crowd then ends too.
    let dispersal = async {
        sleep(DURATION).await;
        crowd.shutdown().await;
        anyhow::Ok(())
    };
    let ((), change, upload, connection, _) = tokio::try_join!(
        dispersal,
        longest_ms(async |mark| rig.round_trip(&bystander, "bystander", mark).await.map(drop)),
        longest_ms(async |number| deliver(&uploads_url, "bystander", one_row("bystander", number)).await),
        longest_ms(async |_| connect().synced().await.map(drop)),
        // These pile up for the stalled readers.
        longest_ms(async |_| Ok(rig.tasks.insert_one(Task::of("many rows").document()).await.map(drop)?)),
    )?;
    let memory_mb = api.service.peak_resident_bytes() as f64 / MB;
    join_all([api.stop(), replicator.stop()]).await;
    Ok(Figures::from([
        ("sockets", sockets as f64),
        ("memory_mb", memory_mb),
        ("longest_change_ms", change),
        ("longest_upload_ms", upload),
        ("longest_connect_ms", connection),
    ]))
}

/// Repeats `request` for as long as the case lasts.
async fn longest_ms(request: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
    let (start, mut longest) = (Instant::now(), Duration::ZERO);
    for number in (0..).take_while(|_| start.elapsed() < DURATION) {
        let sent = Instant::now();
        request(number).await?;
        longest = longest.max(sent.elapsed());
        sleep(PULSE).await;
    }
    Ok(ms(longest))
}

/// A request's head and its body, which many share.
type RawRequest = (String, Arc<[u8]>);

/// What each socket sends. None of them reads.
fn raw_requests(size: Size) -> Vec<RawRequest> {
    let mut requests = Vec::new();
    let mut post = |count, path: &str, token: &dyn Fn(usize) -> String, body: &Value, missing: usize| {
        let body: Arc<[u8]> = body.to_string().into_bytes().into();
        for number in 0..size.of(count) {
            let head = format!(
                "POST {path} HTTP/1.1\r\nhost: sakia\r\nauthorization: Bearer {}\r\naccept-encoding: gzip\r\n\
                 content-type: application/json\r\ncontent-length: {}\r\n\r\n",
                token(number),
                body.len() + missing
            );
            requests.push((head, body.clone()));
        }
    };
    let sync = "/sync/stream";
    let anyone = |number| token(&user(number));
    let position = |number| json!({ "name": format!("bucket{number:08}"), "after": "1" });
    let positions = json!({ "buckets": Value::from_iter((0..100_000).map(position)) });

    post(80, sync, &|number| token(&format!("member{}", number % LIST_MEMBERS)), &json!({}), 0);
    post(500, sync, &anyone, &subscribing(json!({ "owner": "many rows" })), 0);
    post(40, sync, &anyone, &subscribing(json!({ "owner": "large rows" })), 0);
    post(2000, sync, &anyone, &subscribing(json!({ "owner": "nobody", "padding": "x".repeat(60_000) })), 0);
    post(40, sync, &anyone, &positions, 0);
    post(20, sync, &anyone, &json!({ "parameters": { "values": small_values(500_000) } }), 0);
    post(10, "/api/admin/v1/diagnostics", &|_| ADMIN_TOKEN.into(), &json!({ "values": small_values(4_000_000) }), 0);
    // These lack their last byte.
    post(100, sync, &anyone, &positions, 1);
    post(500, sync, &|number| large_token(&user(number)), &json!({}), 1);
    post(2000, sync, &|_| "x".repeat(60_000), &"x".repeat(60_000).into(), 1);

    let endless_header = format!("GET / HTTP/1.1\r\npadding: {}", "x".repeat(60_000));
    let upgrade = "GET / HTTP/1.1\r\nhost: sakia\r\nupgrade: websocket\r\nconnection: upgrade\r\n\
        sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    // A masked binary frame that announces 65,535 bytes.
    let endless_frame = [&[0x82, 0xfe, 0xff, 0xff][..], &[0; 60_000]].concat();
    for (count, head, body) in
        [(2000, "", endless_header.as_bytes()), (1000, upgrade, &endless_frame), (2000, "G", &[]), (2000, "", &[])]
    {
        requests.extend(std::iter::repeat_n((head.to_owned(), Arc::from(body)), size.of(count)));
    }
    requests
}

fn subscribing(parameters: Value) -> Value {
    let subscription = json!({ "stream": "chosen_tasks", "parameters": parameters, "override_priority": null });
    json!({ "raw_data": true, "streams": { "subscriptions": [subscription] } })
}

/// JSON of about this many bytes that takes as much memory as any once it is parsed.
fn small_values(bytes: usize) -> Value {
    vec![json!([[[[0]]]]); bytes / 10].into()
}

/// It nearly fills a request's headers.
fn large_token(user: &str) -> String {
    token_with(user, &json!({ "padding": "x".repeat(40_000), "values": small_values(4000) }))
}

async fn keep_sending(port: u16, (head, body): RawRequest) {
    let send = || async {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.write_all(head.as_bytes()).await?;
        socket.write_all(&body).await?;
        std::io::Result::Ok(socket)
    };
    keep_replacing(send).await;
}

/// It spends its first credit on a large bucket, and gives no more.
async fn keep_stalling_websocket(endpoint: Endpoint, token: String) {
    let request = subscribing(json!({ "owner": "many rows" }));
    keep_replacing(|| endpoint.sync(Transport::WebSocket, &token, &request)).await;
}

/// Holds each socket that `open` gives for its lifetime, whatever the server does with it.
async fn keep_replacing<F: Future>(open: impl Fn() -> F) {
    // The crowd comes over one lifetime, and not in waves.
    sleep(SOCKET_LIFETIME.mul_f64(rand::random())).await;
    loop {
        let end = tokio::time::Instant::now() + SOCKET_LIFETIME;
        let _socket = timeout_at(end, open()).await;
        sleep_until(end).await;
    }
}
