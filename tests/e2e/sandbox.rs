//! The private servers that the demo and these tests run on.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use bson::doc;
use sakia_testkit::*;

/// The test runs itself as a child, which launches servers and is killed.
#[tokio::test]
async fn nothing_is_left_behind_after_sigkill() {
    if std::env::var_os("SAKIA_TEST_CHILD").is_some() {
        let (mongo, postgres) = tokio::join!(shared_mongo(), shared_postgres());
        for server in [&mongo.members()[0], postgres.server()] {
            println!("\nserver {} {}", server.address(), server.data().parent().unwrap().display());
        }
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "sandbox::nothing_is_left_behind_after_sigkill", "--nocapture"])
        .env("SAKIA_TEST_CHILD", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let app = App::new().await;
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let servers: Vec<String> = lines.filter_map(|line| Some(line.strip_prefix("server ")?.into())).take(2).collect();
    let servers: Vec<(&str, &str)> = servers.iter().map(|server| server.split_once(' ').unwrap()).collect();
    let signs_of_life = || {
        let signs =
            servers.iter().map(|(address, folder)| [TcpStream::connect(address).is_ok(), Path::new(folder).exists()]);
        signs.flatten().filter(|sign| *sign).count()
    };
    assert_eq!(signs_of_life(), 4);

    child.kill().unwrap();
    child.wait().unwrap();
    app.until("the servers and their folders are gone", async || signs_of_life() == 0).await;
}

#[tokio::test]
async fn servers_can_demand_tls_and_a_login() {
    let tls = Some(Certificates::generate(&["localhost", "127.0.0.1"]).await.unwrap());
    let app = App::on(
        private_mongo(MongoOptions { auth: true, tls: tls.clone(), ..mongo_options() }),
        private_postgres(PostgresOptions { tls, ..postgres_options() }),
    )
    .await;
    app.insert("todos", todos("ann", 0..1)).await;
    assert_eq!(app.find("todos", doc! {}).await.len(), 1);

    let url = app.mongo.url(&app.name);
    let anonymous = mongodb::Client::with_uri_str(
        format!("mongodb://{}", url.split_once('@').unwrap().1).replace("&authSource=admin", ""),
    );
    let refusal = anonymous.await.unwrap().list_database_names().await.unwrap_err();
    assert!(refusal.to_string().contains("requires authentication"), "{refusal}");

    let plain = format!("{}?sslmode=disable", app.postgres.url("postgres"));
    let refusal = <sqlx::PgConnection as sqlx::Connection>::connect(&plain).await.unwrap_err();
    assert!(refusal.to_string().contains("no encryption"), "{refusal}");
}
