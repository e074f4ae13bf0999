use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use sakia_source::PostImages;
use sakia_storage::SslMode;
use tracing::Level;

use sakia_sync::Limits;

use super::probes::Probes;
use super::*;
use crate::observe::logging::{Format, Logging};

const SECRET: &str = "hunter2";
const STORAGE: &str = "storage: { type: postgresql, uri: 'postgresql://ann:hunter2@db/buckets' }\n";

const FULL: &str = "\
host: 127.0.0.1
port: '8081'
replication:
  connections:
    - type: mongodb
      uri: mongodb://ann:hunter2@one:27017,two:27018/admin?replicaSet=rs0
      database: café
      post_images: read_only
      tag: main
      heartbeat_interval_seconds: null
storage:
  type: postgresql
  uri: postgres://ann:a%40b@[::1]:6432/buckets?connect_timeout=3
  sslmode: disable
  max_pool_size: 2e1
  batch_limits: { max_record_count: 10 }
  compaction: { delay_seconds: 0.5 }
  read_replica: { uri: 'postgres://bob@replica/buckets', max_pool_size: 3, max_lag_seconds: 0.25 }
sync_rules:
  path: rules/sync.yaml
  exit_on_error: False
client_auth:
  audience: app
  jwks_uri: [https://example.com/keys]
  jwks:
    keys:
      - { kty: oct, alg: HS256, kid: 007, k: !env PS_SECRET }
  block_local_jwks: true
api:
  tokens: [!env PS_SECRET ]
  parameters:
    max_buckets_per_connection: !env PS_NUMBER::number
telemetry: { disable_telemetry_sharing: false, prometheus_port: 9090 }
healthcheck: { probes: { use_http: true } }
migrations: { disable_auto_migration: !env PS_FLAG::boolean }
system: { logging: { level: silly, format: json } }
metadata: { team: sync }
";

fn parse(text: &str) -> Result<Config> {
    let variables = [("PS_SECRET", SECRET), ("PS_NUMBER", "12"), ("PS_FLAG", "TRUE"), ("PS_EMPTY", "")];
    let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    Config::parse_with(text, Path::new("conf"), &environment)
}

fn refusal(text: &str) -> String {
    format!("{:#}", parse(text).err().unwrap_or_else(|| panic!("accepted: {text}")))
}

#[test]
fn every_section_is_read() {
    let config = parse(FULL).unwrap();
    assert_eq!(config.warnings, [""; 0]);
    assert_eq!(config.local_address().to_string(), "127.0.0.1:8081");
    let source = config.source.unwrap();
    assert_eq!(source.address(), "mongodb://one:27017,two:27018/café");
    assert_eq!((source.post_images, source.tag.as_str()), (PostImages::ReadOnly, "main"));
    let storage = config.storage;
    assert_eq!(storage.address(), "postgresql://[::1]:6432/buckets");
    assert_eq!((storage.password.as_str(), storage.pool_size, storage.connect_timeout.as_secs()), ("a@b", 20, 3));
    let replica = config.read_replica.unwrap();
    assert_eq!(replica.server.address(), "postgresql://replica:5432/buckets");
    assert_eq!((replica.server.password.as_str(), replica.server.ssl_mode), ("", SslMode::VerifyFull));
    assert_eq!((replica.server.pool_size, replica.lag_max), (3, Duration::from_millis(250)));
    assert_eq!(config.compaction.delay, Duration::from_millis(500));
    assert_eq!(config.rules, Some(RulesSource::Path("conf/rules/sync.yaml".into())));
    assert!(!config.exit_on_invalid_rules && !config.auto_migrate);
    assert_eq!(config.client_auth.audience, ["app"]);
    assert_eq!(
        config.client_auth.keys,
        [serde_json::json!({ "kty": "oct", "alg": "HS256", "kid": "007", "k": SECRET })]
    );
    assert_eq!(config.admin_tokens, [SECRET]);
    assert_eq!(config.limits, Limits { buckets: 12, ..Limits::default() });
    assert_eq!(config.prometheus_port, Some(9090));
    assert_eq!(config.probes, Probes { http: true, files: false });
    assert_eq!(config.logging, Logging { level: Level::TRACE, format: Format::Json });
}

#[test]
fn storage_alone_is_a_config() {
    let config = parse(STORAGE).unwrap();
    assert_eq!((config.host.to_string().as_str(), config.port), ("0.0.0.0", 8080));
    assert_eq!(config.storage.ssl_mode, SslMode::VerifyFull);
    assert_eq!(config.probes, Probes { http: false, files: true });
    assert!(config.auto_migrate && config.rules.is_none() && config.require_source().is_err());
}

#[test]
fn json_and_anchors_are_read() {
    let json = "{\n\t\"port\": 1,\n\t\"storage\": {\"type\":\"postgresql\",\"uri\":\"postgres://a@b/c\",\"password\":\"\\ud83d\\ude00\"}\n}";
    assert_eq!(parse(json).unwrap().storage.password, "😀");
    let merged = "metadata: &db { type: postgresql, uri: 'postgres://a@b/c', port: 1 }\nstorage: { <<: *db, port: 2 }";
    assert_eq!(parse(merged).unwrap().storage.address(), "postgresql://b:2/c");
}

#[test]
fn a_mistake_is_named_and_no_secret_is_shown() {
    let source = |keys: &str| format!("{STORAGE}replication: {{ connections: [{{ {keys} }}] }}");
    let storage = |keys: &str| format!("storage: {{ type: postgresql, {keys} }}");
    let replica = |value: &str| storage(&format!("uri: 'postgres://a@b/c', read_replica: {value}"));
    let with = |line: &str| format!("{STORAGE}{line}");
    let cases = [
        (String::new(), "it is empty"),
        ("port: 1".into(), "storage is missing"),
        ("streams: {}".into(), "it holds sync rules"),
        ("storage: { type: mongodb }".into(), "line 1: storage.type is `mongodb`, but sakia keeps its buckets only in"),
        (storage("uri: 'postgres://a:hunter2@b/c?sslrootcert=nowhere'"), "sets sslrootcert, but cannot read nowhere"),
        (storage("uri: 'postgres://a@b/c?channel_binding=require', sslmode: disable"), "sets channel_binding"),
        (source("type: mysql"), "replication.connections[0].type is `mysql`, but sakia replicates only from MongoDB"),
        (source("type: mongodb }, { type: mongodb"), "has several entries"),
        (source("type: mongodb, uri: 'mongodb://a:hunter2@b'"), "names no database"),
        (source("type: mongodb, uri: 'mongodb://a:hunter2/x@b/c'"), "is not a MongoDB URI"),
        (source("type: mongodb, uri: 'mongodb://a:hunter2?x@b/c'"), "percent-encode"),
        (
            source("type: mongodb, uri: 'mongodb://a:hunter2@b/c?tlsAllowInvalidHostnames=true'"),
            "sets tlsAllowInvalidHostnames",
        ),
        (source("type: mongodb, uri: 'mongodb://b/c', post_images: on"), "one of off, auto_configure, read_only"),
        (storage("uri: 'postgres://a:hunter2#@b/c'"), "percent-encode"),
        (storage("uri: 'postgres://a:1/hunter2@b/c'"), "percent-encode"),
        (storage("uri: 'postgres://a:hunter2@b'"), "storage.database is missing"),
        (storage("uri: 'postgres://a@b/c', sslmode: on"), "no-verify, disable, require, prefer, allow, not `on`"),
        (storage("uri: 'postgres://a@b/c', sslmode: verify-ca"), "needs `cacert`"),
        (storage("uri: 'postgres://a@b/c', client_private_key: hunter2"), "must be PEM text"),
        (storage("uri: 'postgres://a@b/c', reject_ip_ranges: [lan]"), "write a range as"),
        (storage("password: !hunter2 "), "put a value that starts with ! in quotes"),
        (replica("'postgres://a:hunter2@b/c'"), "storage.read_replica must be a map"),
        (replica("{}"), "storage.read_replica.hostname is missing"),
        (replica("{ uri: 'postgres://a:hunter2#@b/c' }"), "storage.read_replica.uri "),
        (replica("{ uri: 'postgres://a@b/c', sslmode: verify-ca }"), "storage.read_replica.sslmode is verify-ca"),
        (replica("{ uri: 'postgres://a@b/c', max_lag_seconds: 60 }"), "above 0 and up to 5, not `60`"),
        (replica("{ uri: 'postgres://a@b/c', max_lag_seconds: NaN }"), "max_lag_seconds must be"),
        (with("port: eighty"), "line 2: port must be a whole number from 0 to 65535, not `eighty`"),
        (with("port: !env PS_SECRET"), "port must be a whole number from 0 to 65535, not what PS_SECRET holds"),
        (with("port: 80\n  password hunter2"), "not a longer text"),
        (with("port: !file nowhere"), "line 2: cannot read conf/nowhere"),
        (with("port: 1\n'port': 2"), "line 3: `port` is given twice"),
        (with("api: &a [*a]"), "contains itself"),
        (with("port: 65536"), "port must be a whole number"),
        (with("api: hunter2"), "api must be a map, not a single value"),
        (with("api: { tokens: [{ a: hunter2 }] }"), "api.tokens must be a list of texts"),
        (with("port: !env PORT"), "start with PS_"),
        (with("port: !env PS_UNSET"), "line 2: the environment variable PS_UNSET is not set"),
        (with("port: !env PS_SECRET::number"), "PS_SECRET is not a number"),
        (with("port: 1\nport: 2"), "line 3: `port` is given twice"),
        (with("---\nport: 2"), "a second YAML document"),
        (format!("```yaml\n{STORAGE}```"), "remove the Markdown fence"),
        ("port:\u{A0}1\nhost: localhost".into(), "no-break space"),
        (with("api:\n\ttokens: [hunter2]"), "not tabs"),
        (with("api:\n\u{A0}\u{A0}tokens: [hunter2]"), "no-break space"),
        (with("sync_config: { path: a }\nsync_rules: { path: b }"), "keep one of them"),
        (with("client_auth: { jwks_uri: 'file:///keys' }"), "must be an http or https URL"),
        (with(&format!("metadata: {}", "[".repeat(100))), "line 2"),
        (
            with(
                &(0..20)
                    .fold("a0: &a0 [x]\n".to_owned(), |text, n| format!("{text}a{0}: &a{0} [*a{n}, *a{n}]\n", n + 1)),
            ),
            "expand past the limit",
        ),
    ];
    for (text, expected) in cases {
        let message = refusal(&text);
        assert!(message.contains(expected) && !message.contains(SECRET), "{text}\ngave: {message}");
    }
}

#[test]
fn what_has_no_effect_gets_a_warning() {
    let text = "\
prot: 1
storage:
  type: postgresql
  uri: postgres://a@b/c?pgbouncer=true
  sslMode: disable
replication: { connections: [{ type: mongodb, uri: 'mongodb://b/c?socketTimeoutMS=5&w=1' }] }
api: { tokens: [!env PS_EMPTY ], token:hunter2 }
";
    let config = parse(text).unwrap();
    assert!(config.admin_tokens.is_empty());
    let warnings = config.warnings.join("\n");
    for expected in [
        "line 1: prot is not a known key and is ignored; the nearest is `port`",
        "line 5: storage.sslMode is not a known key and is ignored; the nearest is `sslmode`",
        "line 4: storage.uri sets pgbouncer, which has no effect",
        "sets socketTimeoutMS",
        "api.tokens has an empty entry",
        "api.token is ignored: put a space after its colon",
    ] {
        assert!(warnings.contains(expected), "{expected} is not in:\n{warnings}");
    }
    assert!(!warnings.contains(SECRET));
}

#[test]
fn local_is_everything_but_public_unicast() {
    let is_local = |ip: &str| ip_ranges::local_ranges().any(|range| range.contains(&ip.parse::<IpAddr>().unwrap()));
    for ip in ["127.0.0.1", "10.1.2.3", "169.254.0.1", "100.64.0.1", "255.255.255.255", "::1", "fd00::1", "fe80::1"] {
        assert!(is_local(ip), "{ip}");
    }
    assert!(!is_local("8.8.8.8") && !is_local("2606:4700::1"));
}

#[test]
fn keys_override_the_sslmode_of_the_uri_and_require_still_checks() {
    let authority = "cacert: '-----BEGIN CERTIFICATE-----'";
    for (query, keys, expected) in [
        ("sslmode=disable", "", SslMode::Disable),
        ("sslmode=require", "", SslMode::VerifyFull),
        ("sslmode=require", "sslmode: disable", SslMode::Disable),
        ("sslmode=disable", "sslmode: require", SslMode::VerifyFull),
        ("sslmode=disable", authority, SslMode::VerifyFull),
        ("sslmode=verify-ca", "", SslMode::VerifyFull),
        ("sslmode=verify-ca&sslrootcert=nowhere", authority, SslMode::VerifyCa),
    ] {
        let config = parse(&format!("storage: {{ type: postgresql, uri: 'postgres://a@b/c?{query}', {keys} }}"));
        assert_eq!(config.unwrap().storage.ssl_mode, expected, "{query} and {keys}");
    }
}

#[test]
fn buckets_in_mongodb_are_refused_with_a_block_that_works() {
    let message = refusal("storage: { type: mongodb, uri: 'mongodb://a:hunter2@b/c' }");
    let block = message.split("\n\n").nth(1).unwrap();
    assert_eq!(parse(block).unwrap().storage.address(), "postgresql://HOST:5432/DATABASE");
}

#[test]
fn a_secret_can_come_from_a_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("password"), " hunter2\r\n").unwrap();
    let text = "storage: { type: postgresql, uri: 'postgres://a@b/c', password: !file password }";
    assert_eq!(Config::parse(text, folder.path()).unwrap().storage.password, " hunter2");
}

#[test]
fn settings_that_refuse_every_client_are_named() {
    let fault = |block: &str| parse(&format!("{STORAGE}client_auth: {{ {block} }}")).unwrap().client_auth.fault();
    assert!(fault("audience: app").unwrap().contains("has no key"));
    assert!(fault("supabase: true, audience: app").unwrap().contains("has no key"));
    assert!(fault("jwks_uri: 'https://example.com/keys'").unwrap().contains("audience is empty"));
    assert_eq!(fault("jwks_uri: 'https://example.com/keys', audience: app"), None);
    assert_eq!(fault("supabase: true, supabase_jwt_secret: hunter2"), None);
}

#[test]
fn every_way_to_save_utf8_gives_the_same_text() {
    let windows = FULL.replace('\n', "\r\n");
    for file in [format!("\u{FEFF}{windows}"), windows, FULL.replace('\n', "\r")] {
        assert_eq!(decode_text(file.as_bytes()).unwrap(), FULL);
        let mut wrapped = base64::engine::general_purpose::STANDARD.encode(file);
        wrapped.insert(76, '\n');
        assert_eq!(text::decode_base64(&wrapped).unwrap(), FULL);
    }
}

#[test]
fn another_encoding_is_named() {
    let refusal = |bytes: &[u8]| decode_text(bytes).unwrap_err().to_string();
    assert!(refusal(b"a: 1\nb: caf\xE9").starts_with("line 2 is not UTF-8"));
    for text in ["a: 1", "\u{FEFF}a: 1"] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let message = refusal(&text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>());
            assert!(message.contains("UTF-16") && message.contains("save it as UTF-8"), "{message}");
        }
    }
}
