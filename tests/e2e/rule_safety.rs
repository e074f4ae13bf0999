//! Rules that would leak or lose rows: how they are refused, mended, and kept running where they are stored already.

use bson::doc;
use sakia_testkit::*;
use serde_json::{Value, json};

fn stream(query: &str) -> String {
    format!("config: {{edition: 3}}\nstreams:\n  only:\n    auto_subscribe: true\n    query: {query}\n")
}

fn file(app: &App, text: &str) -> String {
    app.write("draft.yaml", text).display().to_string()
}

async fn without_configured_rules() -> App {
    let mut app = App::new().await;
    app.configure(json!({ "sync_config": null }));
    app.command(&["migrate", "up"]).await.success();
    app
}

#[tokio::test]
async fn fix_asks_the_source_for_spellings_and_keeps_the_files_bytes() {
    let app = App::new().await;
    app.insert("workOrders", [doc! { "title": "a", "isPrivate": true }]).await;
    let saved = |query| format!("\u{feff}# Mine\r\n{}", stream(query).replace('\n', "\r\n"));
    let path = file(&app, &saved("SELECT Title FROM WorkOrders WHERE IsPrivate != true # why"));
    let refused = app.command(&["rules", "check", &path]).await;
    assert!(refused.code == Some(1) && refused.stdout.contains("sakia rules fix"), "{refused:?}");

    let diff = app.command(&["rules", "fix", &path]).await.success().stdout;
    let mended = r#"SELECT title FROM "workOrders" WHERE "isPrivate" != true # why"#;
    assert!(diff.contains(&format!("\n+    query: {mended}\n")), "{diff}");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), saved(mended));
    assert!(app.command(&["rules", "fix", &path]).await.success().stdout.contains("needs no fix"));
}

#[tokio::test]
async fn stored_rules_that_are_now_refused_run_until_mended_ones_replace_them() {
    let app = without_configured_rules().await;
    app.insert("notices", [doc! { "_id": "open" }, doc! { "_id": "secret", "isPrivate": true }]).await;
    let folded = file(&app, &stream("SELECT _id AS id FROM notices WHERE isprivate != true"));
    app.command(&["rules", "deploy", &folded, "--no-wait"]).await.success();
    app.start().await;
    app.client("ann").synced().await;
    app.stop().await;
    // As an earlier release would have stored them. The plan is the same.
    let capitals = "convert_to(replace(convert_from(rules, 'UTF8'), 'isprivate', 'isPrivate'), 'UTF8')";
    app.execute(&format!("UPDATE sakia.deployments SET rules = {capitals}")).await;

    app.start().await;
    let ann = app.client("ann");
    ann.shows("notices", [json!({ "id": "open" }), json!({ "id": "secret" })]).await;
    assert!(app.command(&["rules", "status"]).await.success().stdout.contains("sakia rules fix"));
    assert_eq!(app.get("/api/sync-rules/v1/current", ADMIN_TOKEN).await.json["data"]["current"]["valid"], true);
    assert!(app.diagnostics().await.to_string().contains("has capitals but no quotes"));

    let path = file(&app, &app.command(&["rules", "show"]).await.success().stdout);
    assert_eq!(app.command(&["rules", "deploy", &path]).await.code, Some(1));
    app.command(&["rules", "fix", &path]).await.success();
    let plan = app.command(&["rules", "plan", &path]).await.success().stdout;
    assert!(plan.contains("edit ") && plan.contains("about 1 row to delete"), "{plan}");
    app.command(&["rules", "deploy", &path]).await.success();
    ann.shows("notices", [json!({ "id": "open" })]).await;

    let back = app.command(&["rules", "rollback"]).await;
    assert!(back.code == Some(1) && back.stderr.contains("sakia rules show 1 > FILE"), "{back:?}");
}

#[tokio::test]
async fn warnings_reach_whoever_plans_or_deploys() {
    let app = without_configured_rules().await;
    app.insert("todos", todos("ann", 0..3)).await;
    let text =
        stream("SELECT title FROM todos WHERE ownr = auth.user_id()") + "  later: {query: SELECT n FROM todos}\n";
    let path = file(&app, &text);
    let warnings = ["did you mean `owner`?", "`later` wins"];
    for command in [&["rules", "plan", &path][..], &["rules", "deploy", &path, "--no-wait"]] {
        let told = app.command(command).await.success().stderr;
        assert!(warnings.iter().all(|warning| told.contains(warning)), "{told}");
    }

    let service = app.start().await;
    let reply = app.post("/api/sync-rules/v1/deploy", ADMIN_TOKEN, json!({ "content": text + "# Again\n" })).await;
    assert!(reply.json["data"]["warnings"].to_string().contains("`later` wins"), "{reply:?}");
    app.until_logged(&service, "`later` wins").await;
}

#[tokio::test]
async fn preview_shows_another_moment() {
    let app = App::new().await;
    let due = bson::DateTime::parse_rfc3339_str("2030-01-31T12:00:00Z").unwrap();
    app.insert("orders", [doc! { "_id": 1, "due": due }]).await;
    let path = file(&app, &stream("SELECT due FROM orders WHERE due > datetime('now', '-1 day')"));
    let preview = async |at| app.command(&["rules", "preview", &path, "--claims", "{}", "--json", "--at", at]).await;
    for (at, count) in [("2030-02-01", 1), ("2030-02-01T12:59:59+01:00", 1), ("2030-02-01 12:00:00", 0), ("0", 1)] {
        let report: Value = serde_json::from_str(&preview(at).await.success().stdout).unwrap();
        assert_eq!(report["rows"].as_array().unwrap().len(), count, "{at}");
    }
    assert!(preview("Friday").await.stderr.contains("expected a time such as"));
}
