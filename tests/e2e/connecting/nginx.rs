//! `deploy/nginx.conf` in a real nginx.

use std::path::Path;
use std::process::Command;

use sakia_sandbox::NGINX;
use sakia_testkit::*;
use serde_json::json;

#[tokio::test]
async fn clients_pass_in_numbers_and_only_operators_reach_the_admin_routes() {
    let mut app = App::new().await;
    app.rules += "\nwrites: { notes: { insert: true } }\n";
    app.insert("todos", todos("ann", 0..3)).await;
    app.start().await;

    let for_clients = app.new_port();
    let for_operators = app.new_port();
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().display();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path {folder}/{kind};")).concat();
    // Only addresses and paths differ from the file.
    let config = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/nginx.conf"))
        .unwrap()
        .replace("include /tmp/resolver.conf;", &temporary)
        .replace("listen 8080", &format!("listen 127.0.0.1:{for_clients}"))
        .replace("listen 8081", &format!("listen 127.0.0.1:{for_operators}"))
        .replace("api:8080", app.url.trim_start_matches("http://"));
    let config = app.write("nginx.conf", config);
    // Under root, nginx would give its workers to a group that not every system has. Otherwise it ignores `user`.
    let globals = format!("daemon off; user root; pid {folder}/pid;");
    let mut nginx = Command::new(NGINX.program().await.unwrap());
    let _nginx = serve(&app, nginx.args(["-e", "stderr", "-g", &globals, "-c"]).arg(config), for_clients).await;

    let url = format!("http://127.0.0.1:{for_clients}");
    // The token is past nginx's default limit on a header, and the request past that on a body.
    let large = ClientOptions {
        url: Some(url.clone()),
        claims: json!({ "padding": "x".repeat(10_000) }),
        body: json!({ "app_metadata": { "padding": "x".repeat(2 << 20) } }),
        ..ClientOptions::default()
    };
    let client = app.client_with("ann", large);
    app.todos_mirrored(&client).await;
    app.insert("todos", todos("ann", 3..6)).await;
    app.todos_mirrored(&client).await;
    client.caught_up().await;

    // A 413 from the proxy would block the device's queue, where a refusal from sakia lets it move on.
    let padding = "x".repeat(33 << 20);
    let huge = format!(r#"{{"transactions":[{{"crud":[{{"op":"PUT","table":"notes","id":"{padding}"}}]}}]}}"#);
    let reply = Reply::to(http().post(format!("{url}/api/data")).bearer_auth(token("ann")).body(huge)).await.unwrap();
    assert_eq!(reply.json["results"][0]["status"], "fatal_error", "{reply:?}");

    // By default nginx carries 256.
    let mut streams = Vec::new();
    for user in 0..300 {
        let request = http().post(format!("{url}/sync/stream")).bearer_auth(token(&user.to_string())).json(&json!({}));
        streams.push(request.send().await.unwrap().error_for_status().unwrap());
    }

    let status = async |port: u16, path: &str| {
        let request = http().get(format!("http://127.0.0.1:{port}{path}")).bearer_auth(ADMIN_TOKEN);
        Reply::to(request).await.unwrap().status
    };
    for path in ["/api/sync-rules/v1/current", "/console"] {
        assert_eq!(status(for_operators, path).await, 200, "{path}");
        assert_eq!(status(for_clients, path).await, 404, "{path}");
    }
    assert_eq!(status(for_clients, "/probes/readiness").await, 200);
    let doubled = http().get(format!("{url}//write-checkpoint2.json?client_id=phone")).bearer_auth(token("ann"));
    assert_eq!(Reply::to(doubled).await.unwrap().status, 200);
}
