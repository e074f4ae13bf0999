//! SIGHUP.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use sakia_testkit::*;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::first_minute::new_key;

async fn start(app: &App) -> Service {
    app.write("live.yaml", app.config.to_string());
    let service = app.launch(&["start", "-c", "live.yaml"], Launch { without_config: true, ..Launch::default() });
    service.must_live(true);
    app.until_logged(&service, "listens on").await;
    service
}

async fn client_status(app: &App, token: &str) -> u16 {
    app.get("/write-checkpoint2.json?client_id=phone", token).await.status
}

async fn admin_status(app: &App, token: &str) -> u16 {
    app.post("/api/admin/v1/diagnostics", token, json!({})).await.status
}

#[tokio::test]
async fn a_hangup_replaces_keys_admin_tokens_and_the_log_level_and_drops_no_client() {
    let mut app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    let service = start(&app).await;
    // The old key is about to go, so this client could not connect a second time.
    let client = app.client("ann");
    app.todos_mirrored(&client).await;

    app.configure(json!({
        "client_auth": { "jwks": { "keys": [{ "kty": "oct", "alg": "HS256", "kid": "new", "k": "n".repeat(64) }] } },
        "api": { "tokens": ["the-new-admin-token"] },
        "system": { "logging": { "level": "debug" } },
    }));
    app.write("live.yaml", app.config.to_string());
    service.signal(Signal::HUP);
    app.until_logged(&service, "reloaded client_auth").await;

    let new_token = app.command(&["token", "--sub", "bob"]).await.success().stdout;
    assert_eq!(client_status(&app, new_token.trim()).await, 200);
    assert_eq!(client_status(&app, &token("bob")).await, 401);
    assert_eq!(admin_status(&app, "the-new-admin-token").await, 200);
    assert_eq!(admin_status(&app, ADMIN_TOKEN).await, 401);
    app.until_logged(&service, "debug refused a token").await;
    app.insert("todos", todos("ann", 1..2)).await;
    app.todos_mirrored(&client).await;
}

#[tokio::test]
async fn a_bad_file_leaves_all_the_old_settings_in_force() {
    let mut app = App::new().await;
    let service = start(&app).await;
    app.client("ann").synced().await;
    app.configure(json!({
        "client_auth": { "jwks": { "keys": [{ "kty": "RSA", "kid": "half" }] } },
        "api": { "tokens": ["the-new-admin-token"] },
        "system": { "logging": { "level": "debug" } },
    }));
    let bad_files = [Some(app.config.to_string()), Some("api: [".into()), Some(String::new()), None];
    for (earlier, text) in bad_files.into_iter().enumerate() {
        match text {
            Some(text) => drop(app.write("live.yaml", text)),
            None => std::fs::remove_file(app.folder().join("live.yaml")).unwrap(),
        }
        service.signal(Signal::HUP);
        app.until("it is refused", async || service.log().matches("old settings stay").count() > earlier).await;
        assert_eq!(client_status(&app, "nonsense").await, 401);
        assert_eq!(client_status(&app, &token("ann")).await, 200);
        assert_eq!(admin_status(&app, ADMIN_TOKEN).await, 200);
        assert_eq!(admin_status(&app, "the-new-admin-token").await, 401);
    }
    assert!(!service.log().contains("refused a token"), "the log level is the old one");
}

#[tokio::test]
async fn fetched_keys_outlive_a_hangup_while_their_provider_is_down() {
    let mut app = App::new().await;
    let key = new_key(&app).await;
    let is_down = Arc::new(AtomicBool::new(false));
    let answer = {
        let is_down = is_down.clone();
        let jwks: Value = key.jwks.clone();
        async move || if is_down.load(Ordering::Relaxed) { Err(StatusCode::BAD_GATEWAY) } else { Ok(axum::Json(jwks)) }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    app.configure(json!({ "client_auth": { "jwks_uri": format!("http://{}/", listener.local_addr().unwrap()) } }));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let service = start(&app).await;
    app.until("the fetched key works", async || client_status(&app, &key.token).await == 200).await;

    is_down.store(true, Ordering::Relaxed);
    service.signal(Signal::HUP);
    app.until_logged(&service, "reloaded client_auth").await;
    assert_eq!(client_status(&app, &key.token).await, 200);
}
