//! TLS to both databases, against servers with certificates.

use sakia_testkit::*;
use serde_json::{Value, json};

#[tokio::test]
async fn both_databases_are_reached_over_tls_and_only_when_their_certificates_hold() {
    let (of_mongo, of_postgres) =
        tokio::join!(Certificates::generate(&["127.0.0.1"]), Certificates::generate(&["db.test"]));
    let (of_mongo, of_postgres) = (of_mongo.unwrap(), of_postgres.unwrap());
    let mongo = private_mongo(MongoOptions { tls: Some(of_mongo.clone()), ..mongo_options() });
    let postgres = private_postgres(PostgresOptions { tls: Some(of_postgres.clone()), ..postgres_options() });
    let mut app = App::on(mongo, postgres).await;
    app.configure(
        json!({ "storage": { "sslmode": null, "cacert": of_postgres.authority, "tls_servername": "db.test" } }),
    );

    let check = async |app: &App, changes: Value, failure: Option<&str>| {
        let outcome = app.launch(&["test-connection"], Launch::config(changes)).ended().await;
        assert_eq!(outcome.code, Some(failure.is_some().into()), "{outcome:?}");
        assert!(outcome.stdout.contains(failure.unwrap_or("ok")), "{outcome:?}");
    };
    let storage_cases = [
        (json!({ "cacert": null }), Some("Check storage.cacert")),
        (json!({ "cacert": of_mongo.authority }), Some("invalid peer certificate")),
        (json!({ "tls_servername": null }), Some("not valid for name")),
        (json!({ "tls_servername": "other.test" }), Some("not valid for name")),
        (json!({ "tls_servername": null, "sslmode": "verify-ca" }), None),
        (
            json!({ "tls_servername": null, "sslmode": "verify-ca", "cacert": of_mongo.authority }),
            Some("invalid peer certificate"),
        ),
        (json!({ "sslmode": "disable" }), Some("pg_hba.conf")),
        (json!({ "cacert": of_postgres.authority.replace('\n', "\\n") }), None),
        (
            json!({ "client_certificate": of_mongo.client_certificate, "client_private_key": of_mongo.client_key }),
            Some("FAILED   Postgres"),
        ),
    ];
    for (storage, failure) in storage_cases {
        check(&app, json!({ "storage": storage }), failure).await;
    }
    let stranger = app.write("stranger.pem", &of_postgres.authority);
    let address = app.mongo.members()[0].address();
    let uri =
        format!("mongodb://{address}/app?serverSelectionTimeoutMS=1500&tls=true&tlsCAFile={}", stranger.display());
    check(
        &app,
        json!({ "replication": { "connections": [{ "type": "mongodb", "uri": uri }] } }),
        Some("invalid peer certificate"),
    )
    .await;

    let identity = app.write("client.pem", format!("{}{}", of_mongo.client_certificate, of_mongo.client_key));
    app.configure_source(
        json!({ "uri": format!("{}&tlsCertificateKeyFile={}", app.mongo.url(&app.name), identity.display()) }),
    );
    app.configure(json!({ "storage": { "client_certificate": of_postgres.client_certificate, "client_private_key": of_postgres.client_key } }));
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;
    let client = app.client("ann");
    client.synced().await;
    app.insert("todos", todos("ann", 3..6)).await;
    app.todos_mirrored(&client).await;

    let sql = "SELECT DISTINCT ssl, client_dn FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'sakia'";
    let sessions: Vec<(bool, Option<String>)> = sqlx::query_as(sql).fetch_all(&mut app.storage().await).await.unwrap();
    assert_eq!(sessions, [(true, Some("/CN=postgres".into()))]);
}
