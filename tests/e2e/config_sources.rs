//! The ways in which a config and its rules reach a process.

use base64::prelude::*;
use bson::doc;
use sakia_testkit::*;
use serde_json::json;

async fn assert_serving(app: &App, number: i32) {
    app.insert("todos", todos("ann", number..number + 1)).await;
    app.todos_mirrored(&app.client("ann")).await;
}

fn without_config() -> Launch {
    Launch { without_config: true, ..Launch::default() }
}

#[tokio::test]
async fn settings_come_from_variables_or_as_base64() {
    let app = App::new().await;
    let port = app.url.rsplit(':').next().unwrap();
    let secret = shared_key()["k"].as_str().unwrap().to_owned();
    let config = format!(
        "host: 127.0.0.1
port: !env PS_PORT::number
replication: {{ connections: [{{ type: mongodb, uri: !env PS_SOURCE }}] }}
storage: {{ type: postgresql, uri: !env PS_STORAGE, sslmode: disable }}
migrations:
  disable_auto_migration: !env PS_MANUAL::boolean
client_auth:
  audience: [{AUDIENCE}]
  jwks: {{ keys: [{{ kty: oct, alg: HS256, kid: shared, k: !env PS_SECRET }}] }}
"
    );
    // `sync_rules` is the older name of `sync_config`.
    let file = app.write("by-hand.yaml", format!("{config}sync_rules:\n  content: {}\n", json!(RULES)));
    let incomplete = without_config()
        .env("PS_PORT", port)
        .env("PS_SOURCE", &app.mongo.url(&app.name))
        .env("PS_STORAGE", &app.postgres.url(&app.name))
        .env("PS_MANUAL", "false");
    let refused = app.launch(&["start", "-c", file.to_str().unwrap()], incomplete.clone()).ended().await;
    assert!(refused.code != Some(0) && refused.stderr.contains("PS_SECRET"), "{refused:?}");

    let complete = incomplete.env("PS_SECRET", &secret);
    let [config, rules] = [config.as_str(), RULES].map(|text| BASE64_STANDARD.encode(text));
    let ways = [
        (vec!["start"], complete.clone().env("POWERSYNC_CONFIG_PATH", file.to_str().unwrap())),
        (vec!["start"], complete.clone().env("POWERSYNC_CONFIG_B64", &config).env("POWERSYNC_SYNC_CONFIG_B64", &rules)),
        (vec!["start", "-c64", &config, "-sync64", &rules], complete),
    ];
    for (number, (arguments, launch)) in (0..).zip(ways) {
        app.launch(&arguments, launch).must_live(true);
        assert_serving(&app, number).await;
        app.stop().await;
    }
}

#[tokio::test]
async fn changed_rules_take_effect_on_restart_whole_and_leave_other_streams_alone() {
    let mut app = App::new().await;
    app.insert("notices", [doc! { "_id": "kept", "n": 1 }]).await;
    app.insert("lists", [doc! { "_id": "new", "title": "newly synced" }]).await;
    app.insert("todos", todos("ann", 0..2000)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;
    app.stop().await;

    app.rules = RULES.replace("owner = auth.user_id()", "owner = auth.user_id() AND n < 1000");
    app.rules += "  lists: # and a comment\n    auto_subscribe: true\n    query: SELECT _id AS id, title FROM lists\n";
    app.start().await;
    app.mirrored(&ann, "lists", doc! {}).await;
    app.mirrored(&ann, "todos", doc! { "n": { "$lt": 1000 } }).await;
    for checkpoint in ann.checkpoints() {
        assert!([[2000, 0], [1000, 1]].contains(&["todos", "lists"].map(|table| checkpoint.count(table))));
    }
    assert_eq!(ann.replica().ops().filter(|op| op["op"] == "PUT").count(), 2002, "only the list is new");
}

#[tokio::test]
async fn rules_that_would_leak_do_not_start_until_they_are_fixed() {
    let mut app = App::new().await;
    app.rules = RULES.replace("FROM notices", "FROM notices WHERE isPrivate != true");
    app.insert("notices", [true, false].map(|flag| doc! { "_id": flag.to_string(), "isPrivate": flag })).await;
    let refused = app.command(&["start"]).await;
    assert!(refused.code == Some(1) && refused.output().contains("\"isPrivate\""), "{refused:?}");
    let file = app.write("mended.yaml", &app.rules);
    app.command(&["rules", "fix", file.to_str().unwrap()]).await.success();
    app.rules = std::fs::read_to_string(file).unwrap();
    app.start().await;
    app.client("ann").shows("notices", [json!({ "id": "false" })]).await;
}
