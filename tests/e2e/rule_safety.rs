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
    app.insert("notices", [doc! { "_id": "open" }]).await;
    let folded = file(&app, &stream("SELECT _id AS id FROM notices WHERE isprivate != true"));
    app.command(&["rules", "deploy", &folded, "--no-wait"]).await.success();
    app.start().await;
    app.client("ann").synced().await;
    app.stop().await;
    // As an earlier release would have stored them. The plan is the same.
    let capitals = "convert_to(replace(convert_from(rules, 'UTF8'), 'isprivate', 'isPrivate'), 'UTF8')";
    app.execute(&format!("UPDATE sakia.deployments SET rules = {capitals}")).await;

    app.insert("notices", [doc! { "_id": "secret", "isPrivate": true }, doc! { "_id": "later" }]).await;
    app.start().await;
    let ann = app.client("ann");
    let open = [json!({ "id": "later" }), json!({ "id": "open" })];
    ann.shows("notices", open.clone()).await;
    for command in [&["status"][..], &["rules", "status"], &["status", "--json"], &["rules", "status", "--json"]] {
        let told = app.command(command).await.success().stdout;
        assert!(told.contains("`isPrivate` has capitals") && told.contains("sakia rules fix"), "{told}");
    }
    assert!(app.command(&["status"]).await.stdout.contains("notices secret"));
    assert_eq!(app.get("/api/sync-rules/v1/current", ADMIN_TOKEN).await.json["data"]["current"]["valid"], true);
    assert!(app.diagnostics().await.to_string().contains("has capitals but no quotes"));

    let path = file(&app, &app.command(&["rules", "show"]).await.success().stdout);
    assert_eq!(app.command(&["rules", "deploy", &path]).await.code, Some(1));
    app.command(&["rules", "fix", &path]).await.success();
    let plan = app.command(&["rules", "plan", &path]).await.success().stdout;
    assert!(plan.contains("edit "), "{plan}");
    app.command(&["rules", "deploy", &path]).await.success();
    assert!(!app.command(&["status"]).await.stdout.contains("notices secret"));
    ann.shows("notices", open).await;

    let back = app.command(&["rules", "rollback"]).await;
    assert!(back.code == Some(1) && back.stderr.contains("sakia rules show 1 > FILE"), "{back:?}");
}

#[tokio::test]
async fn a_slip_that_one_document_of_many_shows_is_refused_by_every_way_to_deploy() {
    let mut app = App::new().await;
    let plain = (0..30_000).map(|n| doc! { "_id": n });
    app.insert("posts", plain.chain([doc! { "_id": "last", "isPrivate": true }])).await;
    app.rules = stream("SELECT _id AS id FROM posts WHERE NOT is_private AND NOT archived");
    let names_it = |told: &str| told.contains("`is_private` hides nothing") && !told.contains("`archived` hides");
    let start = app.command(&["start"]).await;
    assert!(start.code == Some(1) && names_it(&start.output()), "{start:?}");

    app.configure(json!({ "sync_config": null }));
    let path = file(&app, &app.rules);
    for command in ["check", "plan", "deploy"] {
        let refusal = app.command(&["rules", command, &path]).await;
        assert!(refusal.code == Some(1) && names_it(&refusal.output()), "{refusal:?}");
    }
    app.start_as("api", Launch::default()).await;
    let reply = app.post("/api/sync-rules/v1/deploy", ADMIN_TOKEN, json!({ "content": app.rules })).await;
    assert!(reply.status == 422 && names_it(&reply.json.to_string()), "{reply:?}");
    assert_eq!(app.command(&["rules", "history", "--json"]).await.success().stdout.trim(), "[]");

    let mended = app.command(&["rules", "fix", &path]).await.success();
    assert!(mended.stdout.contains(r#"NOT "isPrivate" AND NOT archived"#), "{mended:?}");
    app.command(&["rules", "deploy", &path, "--no-wait"]).await.success();

    // One document with the name shows that it is a field, wherever in the collection that is.
    app.insert("posts", [doc! { "_id": "very last", "is_private": false }]).await;
    let counted = app.command(&["rules", "check", &file(&app, &app.rules)]).await.success().stdout;
    assert!(counted.contains("1 document of `posts` is withheld, namely last"), "{counted}");
}

#[tokio::test]
async fn a_guard_stays_watched_on_an_empty_database() {
    let mut app = App::new().await;
    app.rules = stream(r#"SELECT * EXCEPT (passwordhash), _id AS id FROM people WHERE status != "draft""#);
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    let slipping = [doc! { "_id": "hash", "passwordHash": "SECRET" }, doc! { "_id": "draft", "status": "draft" }];
    app.insert("people", slipping.into_iter().chain([doc! { "_id": "plain" }])).await;
    ann.shows("people", [json!({ "_id": "plain", "id": "plain" })]).await;
    let told = app.command(&["status"]).await.success().stdout;
    assert!(told.contains("but has `passwordHash`") && told.contains("text takes single quotes"), "{told}");

    // The rules are stored by now, so the documents that have come cannot keep the service from starting.
    app.stop().await;
    app.start().await;
    assert_eq!(app.client("bo").synced().await.rows("people").len(), 1);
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
