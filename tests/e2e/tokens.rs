//! Client tokens against a running service. The unit tests of `auth` cover each algorithm and claim.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::*;
use parking_lot::Mutex;
use sakia_testkit::{ADMIN_TOKEN, AUDIENCE, App, claims, shared_key, sign, token_with};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// A new ES512 key as a JWK, and a token that it signed.
fn issue(id: &str) -> (Value, String) {
    let pair = EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap();
    let [x, y] = [1..67, 67..133].map(|range| BASE64_URL_SAFE_NO_PAD.encode(&pair.public_key().as_ref()[range]));
    let signer = |text: &[u8]| pair.sign(&SystemRandom::new(), text).unwrap().as_ref().to_vec();
    let token = sign(&json!({ "alg": "ES512", "kid": id }), &claims("ann"), signer);
    (json!({ "kty": "EC", "crv": "P-521", "kid": id, "x": x, "y": y }), token)
}

#[tokio::test]
async fn a_new_key_works_at_its_first_use_and_no_refusal_or_log_holds_a_secret() {
    let published = Arc::new(Mutex::new(Value::Null));
    let (listener, served) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), published.clone());
    let uri = format!("http://{}/keys?access=hunter2", listener.local_addr().unwrap());
    let provider = Router::new().route("/keys", get(move || std::future::ready(Json(served.lock().clone()))));
    tokio::spawn(axum::serve(listener, provider).into_future());

    let mut app = App::new().await;
    app.configure(json!({ "client_auth": { "jwks_uri": uri }, "system": { "logging": { "level": "debug" } } }));
    let service = app.start().await;
    app.client("nobody").synced().await;
    let ask = async |token: &str| app.get("/write-checkpoint2.json", token).await;

    let ((old_key, old), (new_key, new)) = (issue("old"), issue("new"));
    let unreadable = ask(&old).await;
    assert_eq!((unreadable.status, &unreadable.json["error"]["code"]), (401, &json!("PSYNC_S2204")));
    for (key, token) in [(old_key, &old), (new_key, &new)] {
        *published.lock() = json!({ "keys": [key] });
        assert_eq!(ask(token).await.status, 200);
    }
    let (retired, foreign) = (ask(&old).await, ask(&token_with("ann", &json!({ "aud": "elsewhere" }))).await);
    assert!(retired.json["error"]["description"].as_str().unwrap().contains("key id \"old\""), "{}", retired.text);
    assert!(foreign.text.contains("PSYNC_S2105") && foreign.text.contains("elsewhere"), "{}", foreign.text);

    let said = [unreadable.text, retired.text, foreign.text, service.log()].concat();
    for secret in ["hunter2", shared_key()["k"].as_str().unwrap(), old.rsplit('.').next().unwrap()] {
        assert!(!said.contains(secret), "{said}");
    }
}

#[tokio::test]
async fn every_client_route_refuses_a_bad_token_in_the_form_that_the_sdks_read() {
    let ((key, good), (_, forged)) = (issue("own"), issue("own"));
    let mut app = App::new().await;
    app.configure(json!({ "client_auth": { "jwks": { "keys": [shared_key(), key] } } }));
    app.start().await;
    app.client("nobody").synced().await;
    let with = |changes: &Value| token_with("ann", changes);
    for token in [good, with(&json!({ "aud": ["elsewhere", AUDIENCE] }))] {
        assert_eq!(app.post("/sync/stream", &token, json!({})).await.status, 200);
    }

    let (now, year) = (claims("ann")["iat"].as_i64().unwrap(), 365 * 86_400);
    let unfit = [
        json!({ "aud": "elsewhere" }),
        json!({ "aud": ["one", "two"] }),
        json!({ "aud": null }),
        json!({ "iat": now - 1200, "exp": now - 600 }),
        json!({ "nbf": now + 600 }),
        json!({ "exp": null }),
        json!({ "sub": null }),
        json!({ "iat": now + year, "exp": now + year + 3600 }),
        json!({ "iat": now * 1000, "exp": now + year }),
        json!({ "iat": (now - year) * 1000, "exp": (now - year + 60) * 1000 }),
    ];
    let headers = [json!({ "alg": "none" }), json!({ "alg": "none", "kid": "shared" })];
    let unsigned = headers.map(|header| sign(&header, &claims("ann"), |_| Vec::new()));
    let others = ["", "not-a-jwt", "a.b.c", ADMIN_TOKEN, &forged].map(String::from);
    for token in unfit.iter().map(with).chain(unsigned).chain(others) {
        for reply in [
            app.post("/sync/stream", &token, json!({})).await,
            app.post("/sync/checkpoint-request", &token, json!({ "client_id": "a", "checkpoint_request_id": "1" }))
                .await,
            app.get("/write-checkpoint2.json", &token).await,
            app.get("/write-checkpoint.json", &token).await,
        ] {
            let code = reply.json["error"]["code"].as_str().unwrap_or_default();
            assert!(reply.status == 401 && code.starts_with("PSYNC_S21"), "{token}: {reply:?}");
        }
    }
}
