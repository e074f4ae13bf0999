//! A database is away.

use bson::doc;
use sakia_testkit::*;
use serde_json::json;

/// Refuses connections until hundreds were tried, while a client keeps asking and the source keeps changing.
async fn outlast(app: &App, proxy: &Proxy) {
    app.insert("todos", todos("ann", 0..10)).await;
    let service = app.start().await;
    let ann = app.client("ann");
    ann.caught_up().await;

    proxy.refuse();
    let (mut samples, start) = (vec![], proxy.accepted());
    for retries in [50, 100, 150, 200] {
        app.collection("todos").update_many(doc! {}, doc! { "$inc": { "n": 1 } }).await.unwrap();
        app.until(&format!("{retries} connections were tried"), async || {
            let request = Reply::to(http().post(format!("{}/sync/stream", app.url)).bearer_auth(token("bob")));
            let _ = tokio::time::timeout(std::time::Duration::from_millis(100), request).await;
            proxy.accepted() >= start + retries
        })
        .await;
        samples.push((service.resident_bytes() >> 20, service.descriptors()));
    }
    let ((first_mib, first_descriptors), (last_mib, last_descriptors)) = (samples[0], samples[3]);
    assert!(
        last_mib <= first_mib + 8 && last_descriptors <= first_descriptors + 10,
        "MiB and descriptors: {samples:?}"
    );

    // A back-off that had kept growing would take minutes by now.
    proxy.reopen();
    let recovery = tokio::time::timeout(std::time::Duration::from_secs(30), app.todos_mirrored(&ann));
    recovery.await.expect("recovery takes seconds");
}

#[tokio::test]
async fn memory_and_descriptors_stay_flat_while_either_database_is_down() {
    let (mut without_source, mut without_storage) = tokio::join!(App::new(), App::new());
    let mongo = shared_mongo().await;
    let source = Proxy::to(&mongo.members()[0].address()).await;
    let uri = mongo.direct_url(&source.address, &without_source.name) + "&serverSelectionTimeoutMS=1000";
    without_source.configure_source(json!({ "uri": uri }));
    let storage = without_storage.proxy_storage().await;
    tokio::join!(outlast(&without_source, &source), outlast(&without_storage, &storage));
}

#[tokio::test]
async fn a_start_outlives_connections_that_are_cut() {
    let mut app = App::new().await;
    let storage = app.proxy_storage().await;
    app.insert("todos", todos("ann", 0..3)).await;
    storage.refuse();
    app.launch(&["start"], Launch::default()).must_live(true);
    app.until("it has tried a few times", async || storage.accepted() >= 3).await;
    storage.reopen();
    app.todos_mirrored(&app.client("ann")).await;
}
