//! `sakia rules check`, `preview` and `convert`. The language itself is tested in its own crate.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

async fn offline(app: &App, arguments: &[&str]) -> Outcome {
    app.launch(arguments, Launch { without_config: true, ..Launch::default() }).ended().await
}

fn file(app: &App, name: &str, content: impl AsRef<[u8]>) -> String {
    app.write(name, content).display().to_string()
}

fn rows(outcome: Outcome) -> Vec<String> {
    let report: Value = serde_json::from_str(&outcome.success().stdout).unwrap();
    let text = |row: &Value| ["table", "data"].map(|key| row[key].as_str().unwrap()).join(" ");
    report["rows"].as_array().unwrap().iter().map(text).collect()
}

#[tokio::test]
async fn check_and_preview_read_the_live_database() {
    let app = App::new().await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "a" }, doc! { "user_id": "bo", "list_id": "b" }]).await;
    app.insert("items", [doc! { "_id": 1, "list_id": "a" }, doc! { "_id": 2, "list_id": "b" }]).await;
    app.insert("todos", [doc! { "_id": 3, "ownerId": "ann" }]).await;
    let rules = file(&app, "draft.yaml", RULES.replace("owner =", "ownerid ="));

    let report = app.command(&["rules", "check", &rules]).await.success().stdout;
    assert!(report.contains("no collection `notices`"), "{report}");
    assert!(report.contains(r#"did you mean `"ownerId"`?"#), "{report}");
    assert_eq!(app.command(&["rules", "check", &rules, "--strict"]).await.code, Some(1));

    let preview = app.command(&["rules", "preview", &rules, "--claims", r#"{"sub":"ann"}"#, "--json"]).await;
    assert_eq!(rows(preview), [r#"items {"id":1,"list_id":"a"}"#]);
}

#[tokio::test]
async fn a_file_is_checked_converted_and_previewed_with_no_config() {
    let app = App::new().await;
    let text = "bucket_definitions:\r\n  a=b:\r\n    parameters: SELECT request.user_id() AS me\r\n    data:\r\n      \
        - SELECT _id AS id, * FROM todos WHERE owner = bucket.me\r\n";
    let old = file(&app, "old.yaml", format!("\u{feff}{text}"));
    let new = file(&app, "new.yaml", offline(&app, &["rules", "convert", &old]).await.success().stdout);
    let documents = json!({ "todos": [{ "_id": 1, "__v": 2, "owner": "ann" }, { "_id": 2, "owner": "bo" }] });
    let documents = file(&app, "documents.json", documents.to_string());
    for rules in [&old, &new] {
        let client = ["--claims", r#"{"sub":"ann"}"#, "--no-defaults", "--subscribe", "a=b={}"];
        let command = [&["rules", "preview", rules, "--documents", &documents][..], &client].concat();
        let table = offline(&app, &command).await.success().stdout;
        assert_eq!(table, "todos (1 row)\n  id  owner\n  1   ann\n\n1 row in 1 bucket\n");
    }
    let again = offline(&app, &["rules", "convert", &new]).await;
    assert!(
        again.code == Some(1) && again.stdout.is_empty() && again.stderr.contains("edition 3 already"),
        "{again:?}"
    );

    let broken = file(&app, "broken.yaml", text.replace("bucket.me", "shout(bucket.me)"));
    let checked = offline(&app, &["rules", "check", &broken, "--json"]).await;
    let report: Value = serde_json::from_str(&checked.stdout).unwrap();
    assert_eq!((checked.code, &report["errors"][0]["line"]), (Some(1), &json!(5)), "{report}");
}

#[tokio::test]
async fn the_tests_of_init_and_the_sample_app_pass_and_a_leak_fails_them() {
    let app = App::new().await;
    offline(&app, &["init", "project"]).await.success();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/demo/sync.yaml");
    for rules in ["project/sync.yaml", sample] {
        assert!(offline(&app, &["rules", "test", rules]).await.success().stdout.ends_with(" passed, 0 failed\n"));
    }
    let rules = std::fs::read_to_string(app.folder().join("project/sync.yaml")).unwrap();
    app.write("project/sync.yaml", rules.replace(" WHERE owner = auth.user_id()", ""));
    let leaky = offline(&app, &["rules", "test", "project/sync.yaml"]).await;
    assert!(leaky.code == Some(1) && leaky.stdout.contains("todos bike is sent, and should not be"), "{leaky:?}");
}
