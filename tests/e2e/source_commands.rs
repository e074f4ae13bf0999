//! Every command that changes a whole collection, and what else removes or adds documents with no plain write.

use bson::{Document, doc};
use sakia_testkit::*;
use serde_json::json;

/// The first number of MongoDB's version.
pub async fn major_version(app: &App) -> i32 {
    app.mongo_admin(doc! { "buildInfo": 1 }).await.get_array("versionArray").unwrap()[0].as_i32().unwrap()
}

/// Checks that the client has what `todos` holds now, and that it still gets changes.
pub async fn assert_followed(app: &App, ann: &Client, step: &str) {
    let expected = rows_of(app.find("todos", doc! {}).await);
    same_rows(&ann.caught_up().await.rows("todos"), &expected).unwrap_or_else(|error| panic!("after {step}: {error}"));
    app.collection("todos").update_many(doc! {}, doc! { "$set": { "title": step } }).await.unwrap();
    app.todos_mirrored(ann).await;
}

/// The commands that a replica set and a cluster share. `other` is a database on the same shard.
pub async fn run_shared_commands(app: &App, ann: &Client, other: &mongodb::Database) {
    let [here, there] = [app.db.name(), other.name()];
    let rename = |from: String, to: String| doc! { "renameCollection": from, "to": to, "dropTarget": true };
    let aggregate = |last: Document| doc! { "aggregate": "staging", "pipeline": [last], "cursor": {} };
    let admin = app.db.client().database("admin");
    let map = "function () { emit(this._id, 1) }";
    let steps = [
        (&app.db, doc! { "createIndexes": "todos", "indexes": [{ "key": { "n": 1 }, "name": "n" }] }),
        (&app.db, doc! { "collMod": "todos", "index": { "name": "n", "hidden": true } }),
        (&app.db, doc! { "dropIndexes": "todos", "index": "n" }),
        (&app.db, aggregate(doc! { "$merge": "todos" })),
        (&app.db, aggregate(doc! { "$out": "todos" })),
        (other, aggregate(doc! { "$out": { "db": here, "coll": "todos" } })),
        (&admin, rename(format!("{there}.staging"), format!("{here}.todos"))),
        (&admin, rename(format!("{here}.todos"), format!("{there}.todos"))),
        (&admin, rename(format!("{here}.staging"), format!("{here}.todos"))),
        (&admin, rename(format!("{here}.todos"), format!("{here}.archive"))),
        // It keeps only the newest documents.
        (&app.db, doc! { "convertToCapped": "todos", "size": 4096 }),
        (&app.db, doc! { "collMod": "todos", "cappedMax": 5 }),
        (&app.db, doc! { "insert": "todos", "documents": todos("ann", -1..0) }),
        (&app.db, doc! { "drop": "todos" }),
    ];
    for (round, (database, command)) in (0..).zip(steps) {
        // Each command finds other documents in each collection.
        for (offset, collection) in
            (0..).zip([app.collection("todos"), app.collection("staging"), other.collection("staging")])
        {
            let first = round * 300 + offset * 100;
            collection.insert_many(todos("ann", first..first + 80)).await.unwrap();
        }
        app.todos_mirrored(ann).await;
        database.run_command(command.clone()).await.unwrap_or_else(|error| panic!("{command}: {error}"));
        assert_followed(app, ann, command.keys().next().unwrap()).await;
    }

    // Its results have no owner, so they replace ann's to-dos with none.
    app.insert("todos", todos("ann", 0..3)).await;
    app.todos_mirrored(ann).await;
    let reduce = doc! { "mapReduce": "staging", "map": map, "reduce": "function () { return 1 }", "out": "todos" };
    app.db.run_command(reduce).await.unwrap();
    ann.shows("todos", []).await;

    app.db.drop().await.unwrap();
    app.insert("todos", todos("ann", 3..6)).await;
    assert_followed(app, ann, "dropDatabase").await;
}

#[tokio::test]
async fn every_command_that_changes_a_collection_is_followed_on_a_replica_set() {
    let mut options = mongo_options();
    options.arguments.push("--setParameter=ttlMonitorSleepSecs=1".into());
    let app = App::on(private_mongo(options), shared_postgres()).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    run_shared_commands(&app, &ann, &app.new_source()).await;

    let namespace = format!("{}.todos", app.name);
    let operations = [
        doc! { "op": "i", "ns": &namespace, "o": &todos("ann", 6..7)[0] },
        doc! { "op": "d", "ns": &namespace, "o": { "_id": "ann-3" } },
    ];
    let mut apply = doc! { "applyOps": &operations[..] };
    if major_version(&app).await == 6 {
        // Its atomic mode, which later versions lack, shows in no change stream.
        apply.insert("allowAtomic", false);
    }
    app.mongo_admin(apply).await;
    assert_followed(&app, &ann, "applyOps").await;
    app.db.run_command(doc! { "compact": "todos", "force": true }).await.unwrap();
    assert_followed(&app, &ann, "compact").await;
    if major_version(&app).await >= 8 {
        let writes =
            [doc! { "insert": 0, "document": &todos("ann", 7..8)[0] }, doc! { "delete": 0, "filter": { "n": 4 } }];
        app.mongo_admin(doc! { "bulkWrite": 1, "ops": &writes[..], "nsInfo": [{ "ns": &namespace }] }).await;
        assert_followed(&app, &ann, "bulkWrite").await;
    }

    let index = doc! { "key": { "at": 1 }, "name": "expiry", "expireAfterSeconds": 0 };
    app.db.run_command(doc! { "createIndexes": "todos", "indexes": [index] }).await.unwrap();
    app.set("todos", doc! {}, doc! { "at": bson::DateTime::now() }).await;
    ann.shows("todos", []).await;

    // The copy gives no events, and is large enough that a scan could begin in the middle of it.
    app.insert("original", todos("bea", 0..10_000).into_iter().chain(todos("ann", 0..3))).await;
    let clone = doc! { "cloneCollectionAsCapped": "original", "toCollection": "todos", "size": 1 << 30 };
    for is_running in [true, false] {
        app.collection("todos").drop().await.unwrap();
        ann.shows("todos", []).await;
        if !is_running {
            app.stop().await;
        }
        app.db.run_command(clone.clone()).await.unwrap();
        if !is_running {
            app.start().await;
        }
        assert_eq!(ann.caught_up().await.count("todos"), 3);
    }
}

#[tokio::test]
async fn a_wildcard_leaves_the_collections_of_queryable_encryption_alone() {
    let mut app = App::new().await;
    app.configure_source(json!({ "post_images": "auto_configure" }));
    app.rules = "config: { edition: 3 }\nstreams:\n  all:\n    auto_subscribe: true\n    \
                 query: SELECT _id AS id FROM \"%\" AS everything\n"
        .into();
    let fill = async |names: [&str; 2]| {
        for name in names {
            app.insert(name, [doc! { "_id": name }]).await;
        }
    };
    fill(["patients", "enxcol_.patients.esc"]).await;
    app.start().await;
    let ann = app.client("ann");
    ann.synced().await;
    fill(["enxcol_.patients.ecoc", "visits"]).await;
    let expected = [json!({ "id": "patients" }), json!({ "id": "visits" })];
    same_rows(&ann.caught_up().await.rows("everything"), &expected).unwrap();
    let filter = doc! { "name": { "$regex": "^enxcol_" }, "options.changeStreamPreAndPostImages.enabled": true };
    assert_eq!(app.db.list_collection_names().filter(filter).await.unwrap(), [""; 0]);
}
