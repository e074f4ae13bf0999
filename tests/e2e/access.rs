//! Who may see a row is judged at the checkpoint that is being served.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

const NESTED: &str = "
config:
  edition: 3
streams:
  notices:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM notices
  items:
    auto_subscribe: true
    query: >
      SELECT _id AS id FROM items WHERE list_id IN (
        SELECT _id FROM lists WHERE team IN (
          SELECT _id FROM teams WHERE org IN (SELECT org FROM staff WHERE person = auth.user_id())))
";

#[tokio::test]
async fn a_grant_or_revocation_at_any_depth_takes_effect_in_its_own_checkpoint() {
    let mut app = App::new().await;
    app.rules = NESTED.into();
    let links = [("staff", "person", "ann"), ("teams", "org", "org"), ("lists", "team", "team")];
    app.insert("staff", [doc! { "person": "ann", "org": "org" }]).await;
    app.insert("teams", [doc! { "_id": "team", "org": "org" }]).await;
    app.insert("lists", [doc! { "_id": "list", "team": "team" }]).await;
    app.insert("items", [doc! { "_id": "item", "list_id": "list" }]).await;
    app.insert("notices", [doc! { "_id": "granted", "n": 1 }]).await;
    app.start().await;
    let (ann, bob) = (app.client("ann"), app.client("bob"));
    assert_eq!(ann.synced().await.count("items"), 1);

    for (collection, field, value) in links {
        for granted in [0, 1] {
            // The notice changes with the link, so every checkpoint says what it should show.
            app.transaction(async |session| {
                let link = doc! { "$set": { field: if granted == 1 { value } else { "other" } } };
                app.collection(collection).update_one(doc! {}, link).session(&mut *session).await?;
                let items = app.collection("items");
                match granted {
                    0 => drop(
                        items.insert_one(doc! { "_id": "secret", "list_id": "list" }).session(&mut *session).await?,
                    ),
                    _ => _ = items.delete_one(doc! { "_id": "secret" }).session(&mut *session).await?,
                }
                app.collection("notices")
                    .update_one(doc! {}, doc! { "$set": { "n": granted } })
                    .session(session)
                    .await
                    .map(drop)
            })
            .await;
            app.mirrored(&ann, "notices", doc! {}).await;
        }
    }
    for checkpoint in ann.checkpoints() {
        assert_eq!(json!(checkpoint.count("items")), checkpoint.rows("notices")[0]["n"]);
    }
    assert_eq!(ann.connections().opened, 1);
    bob.caught_up().await;
    assert!(bob.replica().ops().all(|op| op["object_type"] != "items"));
}

#[tokio::test]
async fn a_row_written_after_a_revocation_never_reaches_the_former_member() {
    let app = App::new().await;
    app.insert("members", [doc! { "user_id": "ann", "list_id": "list" }]).await;
    app.insert("items", [doc! { "_id": "old", "list_id": "list" }]).await;
    app.start().await;
    let (online, mut offline) = (app.client("ann"), app.client("ann"));
    app.mirrored(&online, "items", doc! {}).await;
    app.mirrored(&offline, "items", doc! {}).await;
    offline.disconnect().await;

    app.delete("members", doc! {}).await;
    app.insert("items", [doc! { "_id": "secret", "list_id": "list" }]).await;
    offline.connect();
    for client in [&online, &offline] {
        assert_eq!(client.caught_up().await.count("items"), 0);
        assert_eq!(client.op_count(), 1);
    }
    app.insert("members", [doc! { "user_id": "ann", "list_id": "list" }]).await;
    app.mirrored(&online, "items", doc! {}).await;
    assert_eq!(online.connections().opened, 1);
}

#[tokio::test]
async fn access_lasts_as_long_as_any_document_gives_it_however_long_its_value() {
    let app = App::new().await;
    let lists = ["short".to_owned(), "long".repeat(100)];
    let member = |list: &String, n: i32| doc! { "user_id": "ann", "list_id": list, "n": n };
    app.insert("members", lists.iter().flat_map(|list| [member(list, 0), member(list, 1)])).await;
    app.insert("items", lists.iter().map(|list| doc! { "list_id": list })).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;

    for (left, list) in [1, 0].into_iter().zip(&lists) {
        app.insert("members", [member(list, 2)]).await;
        for n in 0..3 {
            assert_eq!(ann.caught_up().await.count("items"), left + 1);
            app.delete("members", member(list, n)).await;
        }
        app.insert("items", [doc! { "list_id": list }]).await;
        assert_eq!(ann.caught_up().await.count("items"), left);
    }
    assert_eq!((ann.op_count(), ann.connections().opened), (2, 1));
}

#[tokio::test]
async fn passing_the_bucket_limit_names_the_stream_and_spares_other_users() {
    let mut app = App::new().await;
    app.configure(json!({ "api": { "parameters": { "max_buckets_per_connection": 5 } } }));
    app.start().await;
    let (ann, bob) = (app.client("ann"), app.client("bob"));
    ann.synced().await;

    app.insert("members", (0..10).map(|list| doc! { "user_id": "ann", "list_id": list })).await;
    let refusal = app
        .until("ann is refused", async || ann.connections().last_error.filter(|error| error.contains("PSYNC_S2305")))
        .await;
    assert!(refusal.contains("items") && refusal.contains("max_buckets_per_connection"), "{refusal}");
    bob.caught_up().await;
    assert_eq!(bob.connections().opened, 1);

    app.delete("members", doc! { "list_id": { "$gt": 0 } }).await;
    app.insert("items", [doc! { "_id": "item", "list_id": 0 }]).await;
    app.mirrored(&ann, "items", doc! {}).await;
}

#[tokio::test]
async fn of_two_streams_that_give_a_row_different_columns_the_same_one_always_wins() {
    let mut app = App::new().await;
    app.rules = "
config:
  edition: 3
streams:
  titles:
    auto_subscribe: true
    query: SELECT _id AS id, title FROM todos
  details:
    auto_subscribe: true
    query: SELECT _id AS id, n FROM todos WHERE owner = auth.user_id()
"
    .into();
    app.insert("todos", todos("ann", 0..1)).await;
    app.start().await;
    let ann = app.client("ann");
    let details = [json!({ "id": "ann-0", "n": 0 })];
    ann.shows("todos", &details).await;
    app.set("todos", doc! {}, doc! { "title": "only the earlier stream changes" }).await;
    assert_eq!(ann.caught_up().await.rows("todos"), details);
}
