//! `sakia demo`, run from a folder outside the checkout.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use sakia_testkit::*;

#[tokio::test]
async fn the_demo_serves_what_it_prints_and_leaves_nothing_behind() {
    let app = App::new().await;
    // A variable that is meant for a real deployment must not reach the demo's service.
    let launch = Launch { without_config: true, ..Launch::default() }.env("POWERSYNC_CONFIG_B64", "bm90IG91cnM=");
    let script = r#"echo "Command $$"; echo "Given $SAKIA_URL"; exec sleep 600"#;
    let demo = app.launch(&["demo", "--", "sh", "-c", script], launch);
    demo.must_live(true);
    app.until_logged(&demo, "\nGiven http").await;
    let output = demo.stdout();
    let field = |name: &str| output.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    assert!(output.contains(r#""title":"Marshmallows""#), "{output}");
    assert_eq!(field("Given"), field("Sync URL"));

    let post = |path: &str, token| http().post(format!("{}{path}", field("Sync URL"))).bearer_auth(token).send();
    assert_eq!(post("/api/admin/v1/diagnostics", field("Admin token")).await.unwrap().status(), 200);
    let (mut stream, mut lines) = (post("/sync/stream", field("Token of ann")).await.unwrap(), String::new());
    app.until("the demo's own writes arrive", async || {
        lines += &String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap());
        lines.contains("checkpoint_diff")
    })
    .await;

    // Writes fail for a moment after a laptop has slept. Here a validator refuses them, which needs no wait.
    let source = mongodb::Client::with_uri_str(field("MongoDB")).await.unwrap().default_database().unwrap();
    source
        .run_command(bson::doc! { "collMod": "todos", "validator": { "_id": null }, "validationLevel": "strict" })
        .await
        .unwrap();
    app.until_logged(&demo, "a sample write failed").await;

    let signs_of_life = || {
        let address = |name| field(name).split('/').nth(2).unwrap().rsplit('@').next().unwrap();
        let ports = ["Sync URL", "MongoDB", "Postgres"].map(|name| TcpStream::connect(address(name)).is_ok());
        let files = ["Config", "Sync rules", "Log"].map(|name| Path::new(field(name)).exists());
        let command = Command::new("sh").args(["-c", r#"kill -0 "$0""#, field("Command")]).output().unwrap();
        ports.into_iter().chain(files).chain([command.status.success()]).collect::<Vec<_>>()
    };
    assert_eq!(signs_of_life(), [true; 7]);
    demo.must_live(false);
    demo.signal(Signal::INT);
    demo.ended().await.success();
    assert_eq!(signs_of_life(), [false; 7]);
}
