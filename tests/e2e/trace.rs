//! `sakia trace` and the console's trace, held to what devices get.

use std::collections::BTreeSet;

use bson::{Bson, DateTime, Document, doc};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sakia_testkit::*;
use serde_json::{Value, json};

/// `staff` and `auditors` share a view, as do `mine` and `mine_again`.
const CARD_RULES: &str = "
config: { edition: 3 }
streams:
  mine:
    auto_subscribe: true
    query: SELECT _id AS id FROM cards WHERE owner = auth.user_id() AND open
  mine_again:
    query: SELECT _id AS id FROM cards WHERE owner = auth.user_id() AND open
  staff:
    auto_subscribe: true
    query: SELECT _id AS id FROM cards WHERE auth.parameter('role') = 'staff' AND open
  auditors:
    query: SELECT _id AS id FROM cards WHERE auth.parameter('role') = 'auditor' AND open
  tagged:
    auto_subscribe: true
    query: SELECT _id AS id FROM cards WHERE tags && auth.parameter('tags')
  seated:
    auto_subscribe: true
    query: SELECT _id AS id FROM cards WHERE board IN (SELECT board FROM seats WHERE person = auth.user_id() AND active)
  teamed:
    query: >-
      SELECT _id AS id FROM cards WHERE board = subscription.parameter('board')
      AND board IN (SELECT _id FROM boards WHERE team IN (SELECT _id FROM teams WHERE auth.user_id() IN people))
  local:
    auto_subscribe: true
    query: >-
      SELECT _id AS id FROM cards
      WHERE board = connection.parameter('board') AND (owner = auth.user_id() OR auth.parameter('role') = 'guest')
";
const STREAMS: [&str; 8] = ["mine", "mine_again", "staff", "auditors", "tagged", "seated", "teamed", "local"];
const PEOPLE: [&str; 3] = ["ann", "bob", "cleo"];
const BOARDS: i32 = 4;
const CARDS: i32 = 8;
/// More than a trace lists, so that a card's one granted bucket may lie anywhere.
const TAGS: i32 = 120;

struct Dice(StdRng);

impl Dice {
    fn person(&mut self) -> &'static str {
        PEOPLE.choose(&mut self.0).unwrap()
    }

    fn board(&mut self) -> i32 {
        self.0.random_range(0..BOARDS)
    }

    fn tags(&mut self, share: f64) -> Vec<i32> {
        (0..TAGS).filter(|_| self.0.random_bool(share)).collect()
    }

    fn document(&mut self, collection: &str, id: i32) -> Document {
        let flag = self.0.random_bool(0.7);
        match collection {
            "teams" => doc! { "_id": id, "people": [self.person(), self.person()] },
            "boards" => doc! { "_id": id, "team": self.0.random_range(0..3) },
            "seats" => doc! { "_id": id, "person": self.person(), "board": self.board(), "active": flag },
            _ => {
                let share = if self.0.random_bool(0.3) { 0.7 } else { 0.0 };
                let board = if self.0.random_bool(0.9) { self.board().into() } else { Bson::Null };
                doc! { "_id": id, "owner": self.person(), "board": board, "open": flag, "tags": self.tags(share) }
            }
        }
    }

    /// A connected client, and the same device as the console's form has it.
    fn device(&mut self, app: &App) -> (Client, Value) {
        let user = self.person();
        let mut claims = json!({ "tags": self.tags(0.008) });
        if let Some(role) = [None, Some("staff"), Some("auditor"), Some("guest")].choose(&mut self.0).unwrap() {
            claims["role"] = json!(role);
        }
        let parameters = if self.0.random_bool(0.5) { json!({ "board": self.board() }) } else { json!({}) };
        let include_defaults = self.0.random_bool(0.6);
        let mut subscriptions: Vec<Value> = (0..self.0.random_range(0..4))
            .map(|_| {
                let stream = STREAMS.choose(&mut self.0).unwrap();
                json!({ "stream": stream, "parameters": { "board": self.board() }, "override_priority": null })
            })
            .collect();
        // Chance alone seldom brings the role and its stream together.
        if claims["role"] == "auditor" && include_defaults {
            subscriptions.push(json!({ "stream": "auditors", "parameters": null, "override_priority": null }));
        }
        let form = json!({
            "user": user,
            "claims": claims.to_string(),
            "parameters": parameters.to_string(),
            "subscriptions": json!(subscriptions).to_string(),
            "include_defaults": include_defaults,
        });
        let streams = json!({ "include_defaults": include_defaults, "subscriptions": subscriptions });
        let body = json!({ "parameters": parameters, "streams": streams });
        (app.client_with(user, ClientOptions { body, claims, ..ClientOptions::default() }), form)
    }
}

async fn ask(app: &App, route: &str, question: Value) -> Value {
    let mut reply = app.post(&format!("/console/api/{route}"), ADMIN_TOKEN, question).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.json["data"].take()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[tokio::test]
async fn a_trace_says_that_a_row_is_sent_exactly_when_the_device_gets_it() {
    let mut app = App::new().await;
    app.rules = CARD_RULES.into();
    app.start().await;
    let mut answers = BTreeSet::new();
    for seed in 0..6 {
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        for (collection, count) in [("teams", 3), ("boards", BOARDS), ("seats", 4), ("cards", CARDS)] {
            app.delete(collection, doc! {}).await;
            app.insert(collection, (0..count).map(|id| dice.document(collection, id))).await;
        }
        for (client, device) in (0..5).map(|_| dice.device(&app)).collect::<Vec<_>>() {
            let checkpoint = client.caught_up().await;
            let held = checkpoint.bucket_names();
            let holdings = ask(&app, "holdings", json!({ "device": device, "bucket": null, "search": "" })).await;
            let mut listed: Vec<_> =
                items(&holdings["buckets"]).iter().map(|each| each["name"].as_str().unwrap()).collect();
            listed.sort_unstable();
            assert_eq!(listed, held, "seed {seed}: {device}");

            for id in 0..CARDS {
                let question = json!({ "collection": "cards", "id": id.to_string(), "device": device });
                let trace = ask(&app, "trace", question).await;
                let case = format!("seed {seed}: {device}\n{trace:#}");
                assert_eq!(
                    trace["is_sent"],
                    checkpoint.rows("cards").contains(&json!({ "id": id.to_string() })),
                    "{case}"
                );
                for stream in items(&trace["streams"]) {
                    for placement in items(&stream["placements"]) {
                        let is_granted = placement["is_granted"] == true;
                        assert_eq!(is_granted, items(&placement["reasons"]).is_empty(), "{case}");
                        assert!(!is_granted || held.iter().any(|name| placement["bucket"] == **name), "{case}");
                        answers.insert((stream["name"].to_string(), is_granted));
                    }
                }
            }
        }
    }
    assert_eq!(answers.len(), 2 * STREAMS.len(), "each stream must both grant and deny: {answers:?}");
}

#[tokio::test]
async fn the_command_names_what_a_device_lacks() {
    let mut app = App::new().await;
    app.rules = format!(
        "{CARD_RULES}  recent:\n    query: SELECT _id AS id FROM cards WHERE due > datetime('now', '-1 day')\n  \
         later:\n    query: SELECT _id AS id FROM cards WHERE due <= datetime('now')\n"
    );
    let due = DateTime::parse_rfc3339_str("2100-01-02T00:00:00Z").unwrap();
    let tags: Vec<_> = (0..TAGS).collect();
    app.insert("cards", [doc! { "_id": "c", "owner": "bob", "board": 7, "open": true, "tags": tags, "due": due }])
        .await;
    app.insert("teams", [doc! { "_id": "red", "people": ["ann"] }]).await;
    app.start().await;
    app.client("ann").synced().await;
    let trace = async |more: &[&str]| app.command(&[&["trace", "cards", " c ", "--user"], more].concat()).await;

    let said = trace(&["ann", "--subscribe", r#"teamed={"board":7}"#]).await.success().stdout;
    for expected in [
        "The device does not get this document",
        r#"`owner = auth.user_id()` needs "bob", and the device has "ann""#,
        "The stream `mine_again` is not sent, since the device has not subscribed to it",
        "`auth.parameter('role') = 'staff'` does not hold for this device",
        r#"`seats` has no document with `person` = "ann" and `board` = 7 and `active`"#,
        r#"`boards` has no document with"#,
        "which is where `teams` leads this device",
        "since the device's value is missing or NULL",
        "and 119 more like it: not granted",
        "At 2100-01-03T00:00:00Z the document leaves a time window of `recent`",
        "At 2100-01-02T00:00:00Z the document enters a time window of `later`",
    ] {
        assert!(said.contains(expected), "{expected}\n{said}");
    }
    let said = trace(&["cleo", "--subscribe", r#"teamed={"board":7}"#]).await.success().stdout;
    assert!(said.contains(r#"`teams` has no document with "cleo" in `people`"#), "{said}");

    // Each way in is explained once, however many buckets and subscriptions it has.
    let boards: Vec<_> = (10..35).map(|board| format!(r#"teamed={{"board":{board}}}"#)).collect();
    let said =
        trace(&["ann", "--claims", r#"{"tags":[500]}"#, "--subscribe", &boards.join(",")]).await.success().stdout;
    assert_eq!(said.matches("or 115 more), and the device has 500").count(), 1, "{said}");
    assert_eq!(said.matches("needs 7, and the device has (10 or").count(), 1, "{said}");

    app.insert("seats", [doc! { "_id": 1, "person": "ann", "board": 7, "active": false }]).await;
    app.insert("seats", [doc! { "_id": 2, "person": "ann", "active": true }]).await;
    for (seat, expected) in [("1", "left out: `active` does not hold"), ("2", "selects is missing")] {
        let said = app.command(&["trace", "seats", seat]).await.success().stdout;
        assert!(said.contains(expected), "{said}");
    }

    let said = trace(&["ann", "--claims", r#"{"tags":[119]}"#, "--json"]).await.success().stdout;
    let answer: Value = serde_json::from_str(&said).unwrap();
    assert_eq!(answer["is_sent"], true);
    assert_eq!(answer["summary"], "The device gets this document, through `tagged`.");

    let refused = app.command(&["trace", "Cards", "c"]).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("they read boards, cards, seats, teams"), "{refused:?}");

    app.configure(json!({ "api": { "parameters": { "max_buckets_per_connection": 1 } } }));
    let said = app.command(&["trace", "cards", "c", "--user", "bob", "--claims", r#"{"tags":[1]}"#]).await;
    assert!(said.success().stdout.starts_with("The device gets nothing, since it cannot connect: too many"));
}

async fn trace_for_ann(app: &App, collection: &str, id: &str) -> Value {
    let said = app.command(&["trace", collection, id, "--user", "ann", "--json"]).await.success().stdout;
    serde_json::from_str(&said).unwrap()
}

#[tokio::test]
async fn a_trace_tells_what_is_stored_while_mongodb_is_ahead() {
    let app = App::new().await;
    app.insert("todos", todos("ann", 0..2)).await;
    app.start().await;
    app.client("ann").synced().await;
    app.stop().await;
    app.set("todos", doc! { "_id": "ann-0" }, doc! { "owner": "bob" }).await;
    app.delete("todos", doc! { "_id": "ann-1" }).await;
    app.insert("todos", todos("ann", 2..3)).await;

    for (id, is_sent, note) in
        [("ann-0", true, "has changed"), ("ann-1", true, "no longer"), ("ann-2", false, "has changed")]
    {
        let trace = trace_for_ann(&app, "todos", id).await;
        assert!(trace["is_sent"] == is_sent && trace["notes"].to_string().contains(note), "{trace:#}");
    }
}

#[tokio::test]
async fn documents_that_give_one_row_id_are_named_by_trace_and_status() {
    let mut app = App::new().await;
    app.rules += "  pages:\n    auto_subscribe: true\n    \
        query: SELECT slug AS id, n FROM pages WHERE owner = auth.user_id() OR owner = 'all'\n";
    let page = |id: i32, slug: &str, owner: &str| doc! { "_id": id, "slug": slug, "owner": owner, "n": id };
    app.insert("pages", [page(1, "home", "ann"), page(2, "help", "all"), page(3, "home", "bob")]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    assert!(!app.command(&["status"]).await.stdout.contains("Clash"), "no device has both homes");
    app.insert("pages", [page(4, "home", "ann"), page(5, "help", "ann")]).await;
    let shown = ann.caught_up().await.rows("pages");

    let home = "2 documents give the row `home` of `pages`. Devices show `4` of `pages`, which hides `1` of `pages`.";
    let help = "Devices show `5` of `pages`, which hides `2` of `pages`.";
    for (id, clash) in [(1, home), (4, home), (2, help), (5, help)] {
        let trace = trace_for_ann(&app, "pages", &id.to_string()).await;
        assert_eq!(trace["is_sent"], shown.iter().any(|row| row["n"] == id), "{trace:#}");
        assert!(trace["notes"][0].as_str().unwrap().contains(clash), "{trace:#}");
    }
    let status = app.command(&["status"]).await.stdout;
    assert!(status.contains(home) && status.matches("Clash").count() == 1, "{status}");

    app.set("pages", doc! { "_id": 4 }, doc! { "slug": "start" }).await;
    ann.caught_up().await;
    assert_eq!(trace_for_ann(&app, "pages", "1").await["is_sent"], true);
    assert!(!app.command(&["status"]).await.stdout.contains("Clash"));
}
