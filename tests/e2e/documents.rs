//! No document stops replication. One that cannot be synced counts as absent, and is listed until it is mended.

use bson::{Bson, DateTime, RawDocumentBuf, doc, rawdoc};
use sakia_testkit::*;
use serde_json::json;

#[tokio::test]
async fn an_oversized_event_and_a_restart_right_after_it_converge() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..2)).await;
    app.start().await;
    let ann = app.client("ann");
    app.todos_mirrored(&ann).await;

    // The event holds the field twice, which is more than a reply may.
    app.set("todos", doc! { "n": 0 }, doc! { "title": "x".repeat(9_000_000) }).await;
    app.todos_mirrored(&ann).await;
    app.kill().await;
    app.delete("todos", doc! { "n": 0 }).await;
    app.start().await;
    app.todos_mirrored(&ann).await;
}

/// Documents of ann's whose ids start with `prefix`, and the `n` of those that have no excuse to be skipped.
fn awkward(prefix: &str, long_owner: &str) -> (Vec<RawDocumentBuf>, [i64; 4]) {
    let id = |rest: &str| format!("{prefix}{rest}");
    let deep = (0..170).fold(Bson::Null, |inner, _| Bson::Array(vec![inner]));
    let documents = [
        doc! { "_id": id("nul\0"), "owner": "ann", "title": "a\0b", "n": 1 },
        doc! { "_id": id(&noise(8000)), "owner": "ann", "n": 2 },
        doc! { "_id": id("year"), "owner": "ann", "title": DateTime::from_millis(400_000_000_000_000), "n": 3 },
        doc! { "_id": id("long owner"), "owner": long_owner },
        doc! { "_id": id("deep"), "owner": "ann", "title": deep },
        doc! { "_id": id("end of time"), "owner": "ann", "title": DateTime::MAX },
        doc! { "_id": id("huge"), "owner": "nobody", "title": "x".repeat(16 * 1024 * 1024 - 200) },
    ];
    let mut raw: Vec<RawDocumentBuf> = documents.iter().map(|document| document.try_into().unwrap()).collect();
    for mut bytes in [
        rawdoc! { "_id": id("text"), "owner": "ann", "title": "~" },
        rawdoc! { "_id": id("name"), "owner": "ann", "~": 1 },
    ]
    .map(RawDocumentBuf::into_bytes)
    {
        let tilde = bytes.iter().rposition(|byte| *byte == b'~').unwrap();
        bytes[tilde] = 0xff;
        raw.push(RawDocumentBuf::from_bytes(bytes).unwrap());
    }
    raw.push(rawdoc! { "_id": id("twice"), "owner": "ann", "title": "one", "title": "two" });
    raw.push(rawdoc! { "_id": id("last"), "owner": "ann", "n": 4 });
    (raw, [1, 2, 3, 4])
}

/// Inserts bytes that the driver would refuse to look at.
async fn insert_raw(app: &App, documents: Vec<RawDocumentBuf>) {
    for document in documents {
        let reply = app.db.run_raw_command(rawdoc! { "insert": "todos", "documents": [document] }).await.unwrap();
        assert_eq!(reply.get_i32("n").unwrap(), 1, "{reply}");
    }
}

#[tokio::test]
async fn awkward_documents_hold_up_neither_a_scan_nor_the_stream() {
    syncs_or_reports_awkward_documents(&App::new().await).await;
}

pub async fn syncs_or_reports_awkward_documents(app: &App) {
    let long_owner = format!("\0{}", noise(4000));
    let (scanned, numbers) = awkward("scanned ", &long_owner);
    insert_raw(app, scanned).await;
    app.start().await;
    let (ann, long) = (app.client("ann"), app.client(&long_owner));
    ann.synced().await;
    insert_raw(app, awkward("streamed ", &long_owner).0).await;

    let rows = ann.caught_up().await.rows("todos");
    for n in numbers {
        assert_eq!(rows.iter().filter(|row| row["n"] == n).count(), 2, "the documents with n = {n}");
    }
    assert_eq!(long.caught_up().await.count("todos"), 2);
    let report = app.diagnostics().await.to_string();
    for prefix in ["scanned", "streamed"] {
        for id in ["deep", "end of time", "text", "name", "twice"].map(|name| format!("{prefix} {name}")) {
            assert!(
                rows.iter().any(|row| row["id"] == id) || report.contains(&id),
                "{id} is neither synced nor reported"
            );
        }
    }

    app.delete("todos", doc! {}).await;
    ann.shows("todos", []).await;
    long.shows("todos", []).await;
}

#[tokio::test]
async fn an_id_too_large_for_any_event_does_not_stop_the_stream() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    app.insert("todos", [doc! { "_id": "x".repeat(4_000_000), "owner": "nobody" }]).await;
    app.insert("todos", todos("ann", 1..2)).await;
    app.todos_mirrored(&ann).await;
    app.insert("todos", todos("ann", 2..3)).await;
    app.todos_mirrored(&ann).await;
}

#[tokio::test]
async fn skipped_documents_are_listed_until_they_are_mended() {
    let mut app = App::new().await;
    app.rules +=
        "  settings:\n    auto_subscribe: true\n    query: SELECT _id AS id, body ->> 'theme' AS theme FROM settings\n";
    let (good, bad) = (r#"{"theme":"dark"}"#, "not JSON");
    app.insert("settings", [doc! { "_id": "born-bad", "body": bad }, doc! { "_id": "turns-bad", "body": good }]).await;
    let service = app.start().await;
    let ann = app.client("ann");
    let lists = async |expected: &[&str]| {
        app.until(&format!("the metric counts {expected:?}"), async || {
            service.metric("sakia_skipped_documents").await == expected.len() as f64
        })
        .await;
        for report in [app.command(&["status"]).await.stdout, app.diagnostics().await.to_string()] {
            for id in ["born-bad", "turns-bad"] {
                assert_eq!(report.contains(id), expected.contains(&id), "{id} in\n{report}");
            }
            assert!(expected.is_empty() || report.contains("settings") && report.contains("JSON"), "{report}");
        }
    };
    ann.shows("settings", [json!({ "id": "turns-bad", "theme": "dark" })]).await;

    app.set("settings", doc! { "_id": "turns-bad" }, doc! { "body": bad }).await;
    ann.shows("settings", []).await;
    lists(&["born-bad", "turns-bad"]).await;

    app.delete("settings", doc! { "_id": "turns-bad" }).await;
    app.set("settings", doc! { "_id": "born-bad" }, doc! { "body": good }).await;
    ann.shows("settings", [json!({ "id": "born-bad", "theme": "dark" })]).await;
    lists(&[]).await;
}
