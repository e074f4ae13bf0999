//! Client tokens against a running service. The unit tests of `auth` cover each algorithm and claim.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::*;
use parking_lot::Mutex;
use sakia_testkit::{App, claims, shared_key, sign, token_with};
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
