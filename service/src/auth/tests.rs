use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{hmac, rsa};
use axum::http::{HeaderMap, header};
use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::*;
use parking_lot::Mutex;
use sakia_sync::refusal::Refusal;
use serde_json::{Map, Value, json};

use super::admin::check_admin;
use super::token::{Terms, now};
use super::verifier::Verifier;
use super::*;
use crate::config::{ClientAuth, Config};

mod providers;

type Sign = Box<dyn Fn(&[u8]) -> Vec<u8>>;

struct Issuer {
    jwk: Value,
    sign: Sign,
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Issuer {
    fn new(algorithm: &str, id: &str) -> Self {
        let shared = |hash| -> (Value, Sign) {
            let secret: [u8; 32] = rand::random();
            let key = hmac::Key::new(hash, &secret);
            (json!({ "kty": "oct", "k": base64(secret) }), Box::new(move |text| hmac::sign(&key, text).as_ref().into()))
        };
        let rsa = |padding: &'static signature::RsaSignatureEncoding| -> (Value, Sign) {
            let pair = RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap();
            let modulus = base64(pair.public_key().modulus().big_endian_without_leading_zero());
            let sign = move |text: &[u8]| {
                let mut signature = vec![0; 256];
                pair.sign(padding, &SystemRandom::new(), text, &mut signature).unwrap();
                signature
            };
            (json!({ "kty": "RSA", "n": modulus, "e": "AQAB" }), Box::new(sign))
        };
        let ecdsa = |curve: &str, scheme| -> (Value, Sign) {
            let pair = EcdsaKeyPair::generate(scheme).unwrap();
            let point = &pair.public_key().as_ref()[1..];
            let (x, y) = point.split_at(point.len() / 2);
            let jwk = json!({ "kty": "EC", "crv": curve, "x": base64(x), "y": base64(y) });
            (jwk, Box::new(move |text| pair.sign(&SystemRandom::new(), text).unwrap().as_ref().into()))
        };
        let (mut jwk, sign) = match algorithm {
            "HS256" => shared(hmac::HMAC_SHA256),
            "HS384" => shared(hmac::HMAC_SHA384),
            "HS512" => shared(hmac::HMAC_SHA512),
            "RS256" => rsa(&signature::RSA_PKCS1_SHA256),
            "RS384" => rsa(&signature::RSA_PKCS1_SHA384),
            "RS512" => rsa(&signature::RSA_PKCS1_SHA512),
            "PS256" => rsa(&signature::RSA_PSS_SHA256),
            "PS384" => rsa(&signature::RSA_PSS_SHA384),
            "PS512" => rsa(&signature::RSA_PSS_SHA512),
            "ES256" => ecdsa("P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => ecdsa("P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "ES512" => ecdsa("P-521", &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
            _ => {
                let pair = Ed25519KeyPair::generate().unwrap();
                let jwk = json!({ "kty": "OKP", "crv": "Ed25519", "x": base64(pair.public_key()) });
                (jwk, Box::new(move |text: &[u8]| pair.sign(text).as_ref().to_vec()) as Sign)
            }
        };
        (jwk["alg"], jwk["kid"]) = (algorithm.into(), id.into());
        Self { jwk, sign }
    }

    /// The header's value for a good token with `changes` to its claims; null leaves a claim out.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "sub": "ann", "aud": "app", "iat": now(), "exp": now() + 600 });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let header = json!({ "alg": self.jwk["alg"], "kid": self.jwk["kid"] });
        let message = [header, claims].map(|part| base64(part.to_string())).join(".");
        format!("Token {message}.{}", base64((self.sign)(message.as_bytes())))
    }

    async fn user_at(&self, verifier: &Verifier) -> Result<String, Refusal> {
        Ok(verifier.verify(Some(&self.token(json!({})))).await?.user)
    }
}

fn config(mut root: Value) -> anyhow::Result<Config> {
    root["storage"] = json!({ "type": "postgresql", "uri": "postgresql://user:password@127.0.0.1:5432/unused" });
    Config::parse(&root.to_string(), ".".as_ref())
}

fn settings(mut block: Value) -> ClientAuth {
    block["audience"] = json!(["app"]);
    config(json!({ "client_auth": block })).unwrap().client_auth
}

fn verifier(block: Value) -> Verifier {
    Verifier::new(&settings(block)).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Refusal>, code: &str, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.kind.status() == 401 && error.kind.code() == code && error.to_string().contains(cause),
        "{cause}: {error}"
    );
}

#[tokio::test]
async fn every_algorithm_accepts_its_key_and_no_other() {
    for algorithm in "HS256 HS384 HS512 RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA".split(' ') {
        let issuer = Issuer::new(algorithm, "main");
        let verifier = verifier(json!({ "jwks": { "keys": [issuer.jwk] } }));
        assert_eq!(issuer.user_at(&verifier).await.unwrap(), "ann", "{algorithm}");
        assert_refused(Issuer::new(algorithm, "main").user_at(&verifier).await, "PSYNC_S2101", "signature");
    }
}

#[tokio::test]
async fn a_key_id_decides_alone_and_keys_without_one_take_the_rest() {
    let (named, mut unnamed) = (Issuer::new("ES256", "named"), Issuer::new("HS256", ""));
    let verifier = verifier(json!({ "jwks": { "keys": [named.jwk, Issuer::new("HS256", "").jwk, unnamed.jwk] } }));
    assert!(unnamed.user_at(&verifier).await.is_ok());
    unnamed.jwk["kid"] = json!("unknown");
    assert!(unnamed.user_at(&verifier).await.is_ok());
    unnamed.jwk["kid"] = json!("named");
    assert_refused(unnamed.user_at(&verifier).await, "PSYNC_S2101", "HS256, which key \"named\" does not allow");
    assert_refused(Issuer::new("ES256", "gone").user_at(&verifier).await, "PSYNC_S2101", "key id \"gone\"");
}

#[tokio::test]
async fn a_refusal_names_the_claim() {
    let issuer = Issuer::new("HS256", "main");
    let verifier = verifier(json!({ "jwks": { "keys": [issuer.jwk] } }));
    for (changes, code, cause) in [
        (json!({ "exp": now() - 61 }), "PSYNC_S2103", "expired"),
        (json!({ "iat": now() - 86_000 }), "PSYNC_S2104", "lifetime"),
        (json!({ "aud": ["other"] }), "PSYNC_S2105", "[\"other\"] is not one of [\"app\"]"),
        (json!({ "aud": null }), "PSYNC_S2105", "`aud`"),
        (json!({ "nbf": now() + 600 }), "PSYNC_S2101", "`nbf`"),
        (json!({ "exp": "soon" }), "PSYNC_S2101", "`exp`"),
        (json!({ "iat": null }), "PSYNC_S2101", "`iat`"),
        (json!({ "sub": null }), "PSYNC_S2101", "`sub`"),
        (json!({ "parameters": 1 }), "PSYNC_S2101", "`parameters`"),
    ] {
        assert_refused(verifier.verify(Some(&issuer.token(changes))).await, code, cause);
    }
    assert_refused(verifier.verify(Some("token a.b.c")).await, "PSYNC_S2106", "Bearer");
    let tolerated = issuer.token(json!({ "exp": now() - 30, "nbf": now() + 30, "sub": true, "aud": ["x", "app"] }));
    assert_eq!(verifier.verify(Some(&tolerated)).await.unwrap().user, "1");
}

#[tokio::test]
async fn only_the_configured_issuers_are_accepted() {
    let issuer = Issuer::new("HS256", "main");
    let own =
        settings(json!({ "issuer": ["https://a.example/", "https://b.example"], "jwks": { "keys": [issuer.jwk] } }));
    let verifier = Verifier::new(&own).unwrap();
    let verify = async |iss: Value| verifier.verify(Some(&issuer.token(json!({ "iss": iss })))).await;
    assert!(verify(json!("https://a.example/")).await.is_ok() && verify(json!("https://b.example")).await.is_ok());
    for other in [json!("https://a.example"), json!("https://b.example.org"), json!(["https://b.example"]), json!(null)]
    {
        assert_refused(verify(other).await, "PSYNC_S2101", "`client_auth.issuer` takes");
    }
    let development = format!("Token {}", sign(&own, "bea", Duration::from_secs(60), Map::new()).unwrap());
    assert!(verifier.verify(Some(&development)).await.is_ok());

    for (value, cause) in
        [(json!(""), "is empty"), (json!([]), "is empty"), (json!("https://a/{tenantid}"), "tenant's id")]
    {
        let error = config(json!({ "client_auth": { "issuer": value } })).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
    for key in ["issuers", "iss", "Isuer"] {
        let error = config(json!({ "client_auth": { key: "https://a" } })).err().unwrap();
        assert!(error.to_string().contains("write `issuer`"), "{error}");
    }
}

#[tokio::test]
async fn a_key_signs_only_for_the_issuer_that_it_names() {
    let issuer = Issuer::new("ES256", "main");
    let naming = |name: &str| {
        let mut jwk = issuer.jwk.clone();
        jwk["issuer"] = name.into();
        json!([jwk])
    };
    let verify = async |verifier: &Verifier, iss: &str, tid: Option<&str>| {
        verifier.verify(Some(&issuer.token(json!({ "iss": iss, "tid": tid })))).await
    };
    let any_tenant = verifier(json!({ "jwks": { "keys": naming("https://login/{tenantid}/v2") } }));
    assert!(verify(&any_tenant, "https://login/ours/v2", Some("ours")).await.is_ok());
    for (iss, tid) in [
        ("https://login/ours/v2", Some("theirs")),
        ("https://login/ours/v2", None),
        ("https://login/{tenantid}/v2", None),
        ("https://other/ours/v2", Some("ours")),
    ] {
        assert_refused(verify(&any_tenant, iss, tid).await, "PSYNC_S2101", "its key signs only for");
    }

    // Two tenants publish one key, each under its own name.
    let ((_, first), (_, second)) = (publish(naming("first")).await, publish(naming("second")).await);
    let both = verifier(json!({ "jwks_uri": ([first, second].map(|port| format!("http://127.0.0.1:{port}/keys"))) }));
    assert!(verify(&both, "first", None).await.is_ok() && verify(&both, "second", None).await.is_ok());
    assert_refused(verify(&both, "third", None).await, "PSYNC_S2101", "issuer is \"third\"");
}

#[tokio::test]
async fn the_client_stands_in_for_a_missing_audience_only_under_a_checked_issuer() {
    let issuer = Issuer::new("HS256", "main");
    let unchecked = verifier(json!({ "jwks": { "keys": [issuer.jwk] } }));
    let checked = verifier(json!({ "issuer": "ours", "jwks": { "keys": [issuer.jwk] } }));
    for claim in ["azp", "client_id"] {
        let token = |aud: Value, client: &str| issuer.token(json!({ "iss": "ours", "aud": aud, claim: client }));
        assert!(checked.verify(Some(&token(Value::Null, "app"))).await.is_ok());
        assert_refused(unchecked.verify(Some(&token(Value::Null, "app"))).await, "PSYNC_S2105", "client_auth.issuer");
        assert_refused(checked.verify(Some(&token(Value::Null, "other"))).await, "PSYNC_S2105", claim);
        assert_refused(checked.verify(Some(&token(json!("other API"), "app"))).await, "PSYNC_S2105", "other API");
    }
    let nameless = issuer.token(json!({ "iss": "ours", "aud": null }));
    assert_refused(checked.verify(Some(&nameless)).await, "PSYNC_S2105", "`aud`");
}

#[test]
fn a_guessable_secret_is_refused_unless_the_process_listens_on_loopback() {
    let strong = Issuer::new("HS256", "main").jwk;
    let weak = json!({ "kty": "oct", "k": base64("hunter2") });
    for (mut root, name) in [
        (json!({ "client_auth": { "jwks": { "keys": [strong, weak] } } }), "client_auth.jwks.keys[1].k"),
        (json!({ "client_auth": { "supabase": true, "supabase_jwt_secret": "hunter2" } }), "supabase_jwt_secret"),
        (json!({ "api": { "tokens": [strong["k"], "hunter2"] } }), "api.tokens[1]"),
    ] {
        let error = Keyring::new(&config(root.clone()).unwrap()).err().unwrap();
        assert!(error.contains(name) && error.contains("openssl rand") && !error.contains("hunter2"), "{error}");
        for host in ["127.0.0.1", "localhost", "::1"] {
            root["host"] = host.into();
            assert!(Keyring::new(&config(root.clone()).unwrap()).is_ok());
        }
        // A reload does not move the port, whatever the new file says.
        let listening_everywhere = Keyring::new(&config(json!({})).unwrap()).unwrap();
        assert!(listening_everywhere.replace(&config(root).unwrap()).unwrap_err().contains(name));
    }
}

#[test]
fn no_token_is_good_for_longer_than_the_limit_from_now() {
    const NOW: i64 = 1_800_000_000;
    const DAY: i64 = 86_400;
    let accept = |iat: i64, exp: i64| {
        let claims = json!({ "sub": "ann", "aud": "app", "iat": iat, "exp": exp });
        Terms::configured(&settings(json!({}))).accept(claims.as_object().unwrap().clone(), NOW)
    };
    for (iat, exp, cause) in [
        (NOW - 1, NOW + DAY, "86401 seconds (limit of 86400)"),
        (NOW + 61, NOW + 61 + DAY, "61 seconds in the future"),
        (NOW + 365 * DAY, NOW + 366 * DAY, "in the future"),
        (NOW * 1000, NOW + 365 * DAY, "milliseconds"),
        ((NOW - DAY) * 1000, (NOW - DAY + 60) * 1000, "milliseconds"),
    ] {
        assert_refused(accept(iat, exp), "PSYNC_S2104", cause);
    }
    for (iat, exp, issued_at) in [
        (NOW, NOW + DAY, NOW),
        (NOW + 60, NOW + 60 + DAY, NOW + 60),
        (NOW + 600, NOW + 3600, NOW + 3600 - DAY),
        (NOW * 1000, NOW + 3600, NOW + 3600 - DAY),
    ] {
        assert_eq!(accept(iat, exp).unwrap().issued_at, issued_at, "{iat} to {exp}");
    }
}

#[tokio::test]
async fn a_padded_signature_passes_and_a_public_key_is_no_shared_secret() {
    let mut issuer = Issuer::new("ES256", "main");
    issuer.jwk.as_object_mut().unwrap().remove("alg");
    let verifier = verifier(json!({ "jwks": { "keys": [issuer.jwk] } }));
    issuer.jwk["alg"] = json!("ES256");
    assert!(verifier.verify(Some(&(issuer.token(json!({})) + "=="))).await.is_ok());
    assert_refused(Issuer::new("HS256", "main").user_at(&verifier).await, "PSYNC_S2101", "it takes ES256");
    assert_refused(Issuer::new("ES256", "other").user_at(&verifier).await, "PSYNC_S2101", "ids are [\"main\"]");
    issuer.jwk["alg"] = json!("none");
    assert_refused(issuer.user_at(&verifier).await, "PSYNC_S2101", "\"none\" is not supported: use HS256");
}

#[tokio::test]
async fn development_tokens_verify_and_supabase_has_its_own_limits() {
    let week = Duration::from_secs(604_800);
    let supabase = settings(json!({ "supabase": true, "supabase_jwt_secret": "the secret" }));
    let header = format!("Bearer {}", sign(&supabase, "ann", week, Map::new()).unwrap());
    assert_eq!(Verifier::new(&supabase).unwrap().verify(Some(&header)).await.unwrap().claims["aud"], "authenticated");
    let without_flag = verifier(json!({ "supabase_jwt_secret": "the secret" }));
    assert_refused(without_flag.verify(Some(&header)).await, "PSYNC_S2101", "no HS256 key");

    let own = settings(json!({ "jwks": { "keys": [Issuer::new("ES256", "a").jwk, Issuer::new("HS512", "b").jwk] } }));
    let header = format!("Token {}", sign(&own, "bea", week / 7, Map::from_iter([("role".into(), json!(1))])).unwrap());
    assert_eq!(Verifier::new(&own).unwrap().verify(Some(&header)).await.unwrap().claims["role"], 1);
    assert!(sign(&own, "bea", week, Map::new()).unwrap_err().contains("86400"));
}

#[test]
fn a_bad_key_is_named_without_its_secret() {
    for (jwk, cause) in [
        (json!({ "kty": "oct", "k": "hunter2!" }), "`k`"),
        (json!({ "kty": "oct", "k": "hunter22", "alg": "RS256" }), "`alg`"),
        (json!({ "kty": "RSA", "n": "AQAB", "e": "AQAB" }), "2048"),
        (json!({ "kty": "EC", "crv": "P-256", "x": "AQAB", "y": "AQAB" }), "curve"),
        (json!({ "k": "hunter2" }), "`kty`"),
    ] {
        let error = Verifier::new(&settings(json!({ "jwks": { "keys": [jwk] } }))).err().unwrap();
        assert!(error.contains("keys[0]") && error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_admin_token_must_match_whole() {
    let tokens = ["".to_owned(), "first".to_owned(), "second".to_owned()];
    let check =
        |value: &str| check_admin(&tokens, &HeaderMap::from_iter([(header::AUTHORIZATION, value.parse().unwrap())]));
    assert!(check("Bearer second").is_ok() && check("Token first").is_ok());
    for value in ["Bearer secon", "Bearer second2", "Bearer ", "second"] {
        assert_refused(check(value), "PSYNC_S2101", "api.tokens");
    }
}

/// A key provider on the loopback interface. `/moved` redirects to `/keys`, by literal address.
#[derive(Default)]
struct Published {
    keys: Mutex<Value>,
    fetches: AtomicUsize,
}

async fn publish(keys: Value) -> (Arc<Published>, u16) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let published = Arc::new(Published { keys: Mutex::new(keys), ..Published::default() });
    let served = published.clone();
    let keys = move || {
        served.fetches.fetch_add(1, Ordering::SeqCst);
        std::future::ready(Json(json!({ "keys": *served.keys.lock() })))
    };
    let moved = move || async move { Redirect::temporary(&format!("http://127.0.0.1:{port}/keys")) };
    let router = Router::new().route("/keys", get(keys)).route("/moved", get(moved));
    tokio::spawn(axum::serve(listener, router).into_future());
    (published, port)
}

#[tokio::test]
async fn published_keys_are_cached_rotated_and_outlive_a_failure() {
    let (old, new, shared) = (Issuer::new("ES256", "old"), Issuer::new("EdDSA", "new"), Issuer::new("HS256", "shared"));
    let (published, port) = publish(json!([{ "kty": "future" }, old.jwk, shared.jwk])).await;
    let verifier = verifier(json!({ "jwks_uri": format!("http://127.0.0.1:{port}/moved?key=hunter2") }));
    let (first, second) = tokio::join!(old.user_at(&verifier), old.user_at(&verifier));
    assert!(first.is_ok() && second.is_ok() && old.user_at(&verifier).await.is_ok());
    assert_eq!(published.fetches.load(Ordering::SeqCst), 1);
    assert_refused(shared.user_at(&verifier).await, "PSYNC_S2101", "\"shared\"");

    *published.keys.lock() = json!([new.jwk]);
    assert!(new.user_at(&verifier).await.is_ok(), "a new key works at its first use");
    assert_refused(old.user_at(&verifier).await, "PSYNC_S2101", "\"old\"");

    *published.keys.lock() = json!("broken");
    for _ in 0..100 {
        let error = old.user_at(&verifier).await.unwrap_err();
        assert!(error.kind.code() == "PSYNC_S2204" && !error.to_string().contains("hunter2"), "{error}");
    }
    assert!(new.user_at(&verifier).await.is_ok());
    assert!(published.fetches.load(Ordering::SeqCst) < 20, "unknown key ids do not flood the provider");
}

#[tokio::test]
async fn rejected_ranges_hold_for_names_literals_and_redirects() {
    let issuer = Issuer::new("ES256", "main");
    let (published, port) = publish(json!([issuer.jwk])).await;
    for (uri, mut block) in [
        (format!("http://127.0.0.1:{port}/keys"), json!({ "block_local_jwks": true })),
        (format!("http://localhost:{port}/keys"), json!({ "jwks_reject_ip_ranges": ["local"] })),
        (format!("http://[::ffff:127.0.0.1]:{port}/keys"), json!({ "jwks_reject_ip_ranges": ["127.0.0.0/8"] })),
    ] {
        block["jwks_uri"] = json!([uri]);
        assert_refused(issuer.user_at(&verifier(block)).await, "PSYNC_S2204", "rejected IP ranges");
    }

    // The first hop is let through by name, so that only the redirect's literal address is left to refuse.
    let client =
        sakia_net::http::client(&["127.0.0.1/32".parse().unwrap()]).resolve("provider", ([127, 0, 0, 1], port).into());
    let error = client.build().unwrap().get(format!("http://provider:{port}/moved")).send().await.unwrap_err();
    assert!(error.is_redirect() && format!("{error:?}").contains("rejected IP ranges"), "{error:?}");
    assert_eq!(published.fetches.load(Ordering::SeqCst), 0);
}
