//! TLS to both databases, against servers with certificates.

use std::fs;

use sakia_testkit::*;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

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
        (json!({ "cacert": null }), Some("set storage.cacert to")),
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

/// What PostgreSQL's manual has people make. Each has its host only as its common name.
const HOME_MADE: &str = r#"
set -e
printf '[req]\ndistinguished_name=name\n[name]\n[authority]\nbasicConstraints=critical,CA:TRUE\n' > config
key='-config config -newkey rsa:2048 -nodes'
openssl req -x509 $key -extensions authority -days 30 -subj /CN=self.test -keyout self.key -out self.crt
openssl req -x509 $key -extensions authority -days 30 -subj /CN=root -keyout root.key -out root.crt
openssl req -x509 $key -extensions authority -days 30 -subj /CN=root -keyout impostor.key -out impostor.crt
# OpenSSL 3.2 and later make version 1 only on request.
version_1=$(openssl req -help 2>&1 | grep -o -e -x509v1 || echo -x509)
openssl req $version_1 $key -days 30 -subj /CN=old.test -keyout old.key -out old.crt
openssl req $version_1 $key -days 30 -subj /CN=issued.test -CA root.crt -CAkey root.key -keyout issued.key -out issued.crt
for name in old issued; do openssl x509 -in $name.crt -noout -text | grep 'Version: 1'; done
"#;

#[tokio::test]
async fn home_made_certificates_hold_when_their_authority_is_given() {
    let first = Certificates::generate(&["127.0.0.1"]).await.unwrap();
    let postgres = private_postgres(PostgresOptions { tls: Some(first), ..postgres_options() });
    let app = App::on(shared_mongo(), postgres).await;
    let made = Folder::new().unwrap();
    Certificates::run_script(&made, HOME_MADE, &[]).await.unwrap();
    let path = |name: &str| made.path().join(name);
    let migrate = async |query: &str, name: &str| {
        let uri = format!("{}?{query}", app.postgres.url(&app.name));
        let storage = json!({ "uri": uri, "sslmode": null, "tls_servername": name });
        app.launch(&["migrate", "up"], Launch::config(json!({ "storage": storage }))).ended().await
    };
    let trusting = |authority: &str| format!("sslmode=require&sslrootcert={}", path(authority).display());

    // It is opened while the server has a certificate that the test's own driver can read.
    let mut operator = app.storage().await;
    for (server, authority, version) in
        [("self", "self.crt", "TLSv1.3"), ("old", "old.crt", "TLSv1.2"), ("issued", "root.crt", "TLSv1.3")]
    {
        let folder = app.postgres.server().data().with_file_name("");
        fs::write(folder.join("server.pem"), fs::read(path(&format!("{server}.crt"))).unwrap()).unwrap();
        fs::write(folder.join("server.key"), fs::read(path(&format!("{server}.key"))).unwrap()).unwrap();
        for sql in
            [format!("ALTER SYSTEM SET ssl_max_protocol_version = '{version}'"), "SELECT pg_reload_conf()".into()]
        {
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut operator).await.unwrap();
        }
        let name = format!("{server}.test");
        let is_believed = async || migrate(&trusting(authority), &name).await.code == Some(0);
        app.until(&format!("{server}.crt is believed"), is_believed).await;
        migrate("sslmode=no-verify", "other.test").await.success();
        for (query, name, cure) in [
            (trusting(authority), "other.test", "storage.tls_servername"),
            (trusting("impostor.crt"), &name, "storage.cacert is the only trusted authority"),
            ("sslmode=require".into(), &name, "checked under sslmode=require too"),
            ("sslmode=require".into(), "a.b.eu-west-1.rds.amazonaws.com", "rds.amazonaws.com/global/global-bundle.pem"),
            ("sslmode=require".into(), "db.a.supabase.co", "from Supabase's dashboard"),
        ] {
            let outcome = migrate(&query, name).await;
            assert!(outcome.code == Some(1) && outcome.stderr.contains(cure), "{server}, {query}: {outcome:?}");
        }
    }
}
