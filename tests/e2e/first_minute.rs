//! `sakia init`, `dev`, `key` and `rules schema`. The real SDK syncs through them in `tests/sdk/first-minute`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::doc;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use sakia_testkit::*;
use serde_json::{Value, json};

use crate::uploads::support::{patch, put, start, upload};

fn launch(app: &App, arguments: &[&str]) -> Service {
    app.launch(arguments, Launch { without_config: true, ..Launch::default() })
}

async fn run(app: &App, arguments: &[&str]) -> Outcome {
    launch(app, arguments).ended().await
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn init_writes_a_project_that_works_and_keeps_its_secrets_out_of_git() {
    let app = App::new().await;
    let printed = run(&app, &["init", "one"]).await.success().output();
    assert!(printed.contains("signIn(db, user)"), "{printed}");
    run(&app, &["rules", "check", "one/sync.yaml", "--strict"]).await.success();
    let token = run(&app, &["token", "--sub", "ann", "-c", "one/powersync.yaml"]).await.success();
    assert_eq!(token.stderr, "", "the config draws no warning");

    let project = app.folder().join("one");
    let git = sakia_sandbox::GIT.program().await.unwrap();
    let git = |arguments: &[&str]| Command::new(&git).args(arguments).current_dir(&project).output().unwrap().stdout;
    git(&["init"]);
    let untracked = String::from_utf8(git(&["ls-files", "--others", "--exclude-standard"])).unwrap();
    assert_eq!(untracked, "compose.yaml\npowersync.yaml\nsync.test.yaml\nsync.yaml\n");
    let public: String = untracked.lines().map(|name| fs::read_to_string(project.join(name)).unwrap()).collect();

    run(&app, &["init", "two"]).await.success();
    let secrets_of = |name: &str| fs::read_to_string(app.folder().join(name).join(".sakia/secrets.env")).unwrap();
    let secrets = secrets_of("one");
    let secrets: Vec<_> = secrets.split(|c: char| !c.is_ascii_hexdigit()).filter(|word| word.len() == 64).collect();
    assert_eq!(secrets.len(), 3);
    for secret in secrets {
        assert!(!public.contains(secret) && !printed.contains(secret) && !secrets_of("two").contains(secret));
    }
    for name in ["secrets.env", "compose.env", "postgres.env"] {
        assert_eq!(mode(&project.join(".sakia").join(name)), 0o600, "{name}");
    }
}

#[tokio::test]
async fn init_that_is_refused_writes_nothing() {
    let app = App::new().await;
    fs::create_dir(app.folder().join("taken")).unwrap();
    let mine = app.write("taken/compose.yaml", "mine");
    let empty = app.mongo.url(&app.name);
    let closed = format!("mongodb://ann:hunter2@127.0.0.1:{}/app?serverSelectionTimeoutMS=100", app.new_port());
    let cases = [
        (vec!["init", "taken"], "would replace taken/compose.yaml"),
        (vec!["init", "new", "--from", "postgres://ann:hunter2@127.0.0.1/app"], "is not a MongoDB URI"),
        (vec!["init", "new", "--from", "mongodb://ann:hunter2@127.0.0.1"], "names no database"),
        (vec!["init", "new", "--from", &closed], "mongodb://127.0.0.1"),
        (vec!["init", "new", "--from", &empty], "has no collections"),
    ];
    for (arguments, expected) in cases {
        let outcome = run(&app, &arguments).await;
        assert_eq!(outcome.code, Some(1));
        assert!(outcome.stderr.contains(expected) && !outcome.output().contains("hunter2"), "{}", outcome.output());
    }
    assert_eq!(fs::read_to_string(mine).unwrap(), "mine");
    assert_eq!(fs::read_dir(app.folder().join("taken")).unwrap().count(), 1);
    assert!(!app.folder().join("new").exists());
}

#[tokio::test]
async fn init_makes_live_only_what_a_person_names_and_keeps_each_tenant_to_itself() {
    let mut app = App::new().await;
    app.insert("memberships", [doc! { "_id": "m", "userId": "ann", "orgId": "hers", "role": "admin" }]).await;
    app.insert("payroll", [doc! { "_id": "march", "total": 1 }]).await;
    app.insert("projects", ["hers", "his"].map(|id| doc! { "_id": id, "orgId": id, "name": "n" })).await;
    app.insert("tasks", ["hers", "his"].map(|id| doc! { "_id": id, "projectId": id, "title": "t" })).await;
    let uri = app.mongo.url(&app.name);
    let rules_in = |folder: &str| fs::read_to_string(app.folder().join(folder).join("sync.yaml"));

    let unnamed = run(&app, &["init", "unnamed", "--from", &uri]).await.success();
    assert!(unnamed.stdout.contains("nothing syncs yet"), "{}", unnamed.stdout);
    assert!(sakia_rules::compile(&rules_in("unnamed").unwrap()).rules.unwrap().streams().is_empty());
    let refused = run(&app, &["init", "refused", "--from", &uri, "--sync", "payroll"]).await;
    assert!(refused.stderr.contains("no readers are proposed") && rules_in("refused").is_err(), "{refused:?}");

    run(&app, &["init", "flags", "--from", &uri, "--sync", "memberships", "--write", "projects,tasks"]).await.success();
    let rules = rules_in("flags").unwrap();
    start(&mut app, &rules).await;
    for (operation, verdict) in [
        (put("tasks", "new", json!({ "projectId": "hers", "title": "t" })), "success"),
        (put("tasks", "planted", json!({ "projectId": "his", "title": "t" })), "UNAUTHORIZED"),
        (patch("projects", "hers", json!({ "orgId": "his" }), json!({})), "UNAUTHORIZED"),
        (patch("memberships", "m", json!({ "orgId": "his" }), json!({})), "UNAUTHORIZED"),
    ] {
        assert_eq!(upload(&app, "ann", std::slice::from_ref(&operation)).await, verdict, "{operation}");
    }
    let client = app.client("ann");
    client.shows("tasks", ["hers", "new"].map(|id| json!({ "id": id, "projectId": "hers", "title": "t" }))).await;
    assert!(client.rows("payroll").is_empty());
}

pub struct NewKey {
    pub jwks: Value,
    /// For ann, signed with the private key's file.
    pub token: String,
}

pub async fn new_key(app: &App) -> NewKey {
    let jwks: Value = serde_json::from_str(&run(app, &["key"]).await.success().stdout).unwrap();
    let id = jwks["keys"][0]["kid"].as_str().unwrap();
    let path = app.folder().join(format!(".sakia/key-{id}.pem"));
    assert_eq!(mode(&path), 0o600);

    let pem = fs::read_to_string(path).unwrap();
    let pkcs8 = STANDARD.decode(pem.lines().filter(|line| !line.starts_with("-----")).collect::<String>()).unwrap();
    let header = Header { kid: Some(id.into()), ..Header::new(Algorithm::ES256) };
    let token = jsonwebtoken::encode(&header, &claims("ann"), &EncodingKey::from_ec_der(&pkcs8)).unwrap();
    NewKey { jwks, token }
}

#[tokio::test]
async fn a_token_signed_with_a_new_key_is_accepted_under_its_jwks() {
    let mut app = App::new().await;
    let NewKey { jwks, token: signed } = new_key(&app).await;
    assert_eq!(jwks["keys"][0].get("d"), None, "the private half is not printed");
    app.configure(json!({ "client_auth": { "jwks": jwks } }));
    app.start().await;
    let status = async |token: &str| app.get("/write-checkpoint2.json?client_id=phone", token).await.status;
    app.until("the token is accepted", async || status(&signed).await == 200).await;
    assert_eq!(status(&token("ann")).await, 401);
}

#[tokio::test]
async fn dev_uses_a_given_postgres_and_starts_on_rules_that_are_broken() {
    let mut app = App::new().await;
    app.insert("todos", todos("ann", 0..2)).await;
    let rules = std::mem::replace(&mut app.rules, "streams: [".into());
    // The config's storage may be a real deployment's, and is left alone.
    app.configure(json!({ "host": "0.0.0.0", "storage": { "uri": app.postgres.url("absent") } }));
    let dev = app.launch(&["dev", "--postgres", &app.postgres.url(&app.name)], Launch::default());
    dev.must_live(true);
    app.until_logged(&dev, "sync.yaml is not deployed").await;
    app.until_logged(&dev, &format!("listens on {}", app.url)).await;
    app.until_logged(&dev, "Admin token").await;
    assert!(!dev.log().contains(ADMIN_TOKEN), "the config's secrets are not printed");

    app.write("sync.yaml", format!("{rules}  slip: {{ query: SELECT * EXCEPT (titel) FROM todos }}\n"));
    app.until_logged(&dev, "`titel` hides nothing").await;

    app.write("sync.yaml", rules);
    app.until_logged(&dev, "sync.yaml is active, as version 1").await;
    app.todos_mirrored(&app.client("ann")).await;

    let status = app.command(&["status"]).await.success();
    assert!(status.stdout.contains("version 1") && status.stderr.contains("`sakia dev` is running"), "{status:?}");
    app.until("the device is listed", async || app.command(&["devices"]).await.stdout.contains("ann")).await;
    let elsewhere = Launch::config(json!({ "storage": { "uri": app.postgres.url("elsewhere") } }));
    assert!(app.launch(&["status"], elsewhere).ended().await.stderr.contains("elsewhere"));
    let service =
        app.launch(&["start", "-r", "api"], Launch::config(json!({ "host": "127.0.0.1", "port": app.new_port() })));
    assert!(service.ended().await.stderr.contains("absent"), "a service never takes dev's storage");
    dev.kill().await;
    assert!(app.command(&["status"]).await.stderr.contains("absent"));
}

#[tokio::test]
async fn the_schema_has_the_tables_and_types_that_the_rules_give() {
    let mut app = App::new().await;
    app.insert("parts", [doc! { "weight": 3.0, "count": 2, "is_new": true, "a.b": 1, "mixed": 1, "hidden": 1 }]).await;
    app.insert("parts", [doc! { "weight": 4.0, "mixed": "one", "never": null }]).await;
    app.insert("log_a", [doc! { "level": 1 }]).await;
    app.rules = r#"
config: { edition: 3 }
streams:
  all:
    queries:
      - SELECT * EXCEPT (hidden), _id AS id, weight + 1 AS packed, count > 1 AS many FROM parts WHERE count > 100
      - SELECT _id AS id, level FROM "log_%"
      - SELECT *, _id AS id FROM absent AS renamed
writes:
  parts:
    columns: { count: counter, sizes: json, weight: double }
    update: true
"#
    .into();
    let outcome = app.command(&["rules", "schema", "--lang", "ts"]).await.success();
    let expected = "
  log_a: new Table({
    level: column.integer,
  }),
  parts: new Table({
    count: column.integer,
    is_new: column.integer,
    many: column.integer,
    mixed: column.text,
    never: column.text,
    packed: column.real,
    sizes: column.text,
    weight: column.real,
  }, { trackPrevious: { columns: ['count', 'sizes'] } }),
  renamed: new Table({
  }),
";
    assert!(outcome.stdout.contains(expected), "{}", outcome.stdout);
    for warning in ["the column `parts.a.b`", "no value was seen for `parts.never`", "was sampled for `renamed`"] {
        assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
    }

    let offline = run(&app, &["rules", "schema", "sync.yaml", "--lang", "swift", "--offline"]).await.success();
    assert!(offline.stdout.contains(r#".real("weight")"#), "{}", offline.stdout);
}
