//! The team's own code, which is asked about uploads.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use bson::doc;
use futures_util::future::join_all;
use parking_lot::Mutex;
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::support::*;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";
const RULES: &str = "config: { edition: 3 }
streams:
  all: { query: 'SELECT _id AS id, * FROM todos' }
writes:
  todos:
    columns: &columns { title: { type: string, was: [name] } }
    insert: auth.user_id() != 'guest'
    update: true
    hook: true
  notes: { columns: *columns, insert: true }
";

/// It answers by the first title, and holds `slow` back until it is released.
struct Hook {
    url: String,
    /// The id and the body of each call whose signature is right.
    calls: Arc<Mutex<Vec<(String, Value)>>>,
    release: watch::Sender<bool>,
}

impl Hook {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let hook = Self { url, calls: Arc::default(), release: watch::Sender::new(false) };
        let (calls, mut released) = (hook.calls.clone(), hook.release.subscribe());
        let answer = move |headers: HeaderMap, body: String| async move {
            standardwebhooks::Webhook::new(SECRET).unwrap().verify(body.as_bytes(), &headers).unwrap();
            let body: Value = serde_json::from_str(&body).unwrap();
            calls.lock().push((headers["webhook-id"].to_str().unwrap().to_owned(), body.clone()));
            match body["crud"][0]["op_data"]["title"].as_str().unwrap() {
                "broken" => return Err(StatusCode::INTERNAL_SERVER_ERROR),
                "rude" => return Ok(Json(json!({ "refuse": "Mind your words." }))),
                "slow" => _ = released.wait_for(|is_released| *is_released).await,
                _ => {}
            }
            Ok(Json(json!({ "set": [{ "number": { "$numberLong": "41" } }] })))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        hook
    }
}

fn titled(table: &str, id: &str, title: &str) -> [Value; 1] {
    [put(table, id, json!({ "name": title }))]
}

#[tokio::test]
async fn the_hook_is_asked_only_about_new_and_allowed_writes_and_holds_up_no_others() {
    let (mut app, hook) = (App::new().await, Hook::start().await);
    app.configure(json!({ "uploads": { "hook": { "url": hook.url, "secret": SECRET } } }));
    start(&mut app, RULES).await;

    for _ in 0..2 {
        assert_eq!(upload(&app, "ann", &titled("todos", "t", "fine")).await, "success");
        assert_eq!(upload(&app, "ann", &titled("todos", "t", "rude")).await, "INVALID_DATA");
        assert_eq!(upload(&app, "ann", &titled("todos", "t", "broken")).await, "retryable_error");
    }
    assert_eq!(upload(&app, "guest", &titled("todos", "g", "fine")).await, "UNAUTHORIZED");
    assert_eq!(app.find("todos", doc! {}).await, [doc! { "_id": "t", "title": "fine", "number": 41_i64 }]);
    let calls = std::mem::take(&mut *hook.calls.lock());
    let [(fine, body), _, (broken, _), (again, _)] = &calls[..] else { panic!("{calls:?}") };
    assert!(broken == again && broken != fine);
    assert_eq!(
        (&body["user"], &body["crud"]),
        (&json!("ann"), &json!([put("todos", "t", json!({ "title": "fine" }))]))
    );

    // These are more than a process applies at once.
    let slow = (0..70).map(async |number| {
        let crud = titled("todos", &format!("slow-{number}"), "slow");
        app.until("it is applied", async || upload(&app, "ann", &crud).await == "success").await;
    });
    let meanwhile = async {
        app.until("all wait for the hook", async || hook.calls.lock().len() >= 70).await;
        assert_eq!(upload(&app, "ann", &titled("notes", "n", "fine")).await, "success");
        hook.release.send_replace(true);
    };
    tokio::join!(join_all(slow), meanwhile);
    assert_eq!(app.find("todos", doc! { "title": "slow", "number": 41 }).await.len(), 70);
}

#[tokio::test]
async fn a_hook_that_is_missing_or_in_a_rejected_range_keeps_writes_queued() {
    let (mut app, hook) = (App::new().await, Hook::start().await);
    let settings = json!({ "url": hook.url, "secret": SECRET });
    let forbidding = json!({ "uploads": { "hook": settings }, "client_auth": { "jwks_reject_ip_ranges": ["local"] } });
    for (config, cause) in [(json!({}), "has `hook: true`"), (forbidding, "rejected IP ranges")] {
        app.configure(config);
        let service = start(&mut app, RULES).await;
        assert_eq!(upload(&app, "ann", &titled("todos", "t", "fine")).await, "retryable_error");
        app.until_logged(&service, cause).await;
        app.stop().await;
    }
    assert_eq!(hook.calls.lock().len(), 0);
    app.configure(json!({ "uploads": { "hook": { "reject_ip_ranges": [] } } }));
    start(&mut app, RULES).await;
    assert_eq!(upload(&app, "ann", &titled("todos", "t", "fine")).await, "success");
}
