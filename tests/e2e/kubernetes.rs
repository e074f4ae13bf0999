//! The config, arguments and probes of `deploy/kubernetes`, as plain processes. `.ci/run` checks the files' schemas.

use std::path::Path;

use sakia_testkit::*;

fn manifest(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/kubernetes").join(name)).unwrap()
}

/// What follows each `start` in the text, up to the next of `ends`.
fn values<'a>(text: &'a str, start: &str, ends: &[char]) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split(ends).next().unwrap()).collect()
}

#[tokio::test]
async fn the_pods_start_with_the_config_map_and_pass_their_probes() {
    let app = App::new().await;
    let config_map = manifest("1-config.yaml");
    let lines = config_map.split_once("sakia.yaml: |\n").unwrap().1.lines();
    let config: String = lines.map(|line| format!("{}\n", &line[4..])).collect();
    std::fs::create_dir(app.folder().join("secrets")).unwrap();
    let secrets = [
        ("secrets/source-uri", app.mongo.url(&app.name)),
        ("secrets/storage-uri", app.postgres.url(&app.name)),
        ("secrets/admin-token", ADMIN_TOKEN.to_owned()),
    ];
    secrets.iter().for_each(|(path, value)| _ = app.write(path, value));

    for name in ["2-replicator.yaml", "3-api.yaml"] {
        let pod = manifest(name);
        assert_eq!(values(&pod, "path: secrets", &[' ']).len(), secrets.len());
        assert!(secrets.iter().all(|(path, _)| pod.contains(path)));
        // Only addresses and TLS differ from the file.
        let port = app.new_port();
        let config = config
            .replace("port: 8080", &format!("host: 127.0.0.1\nport: {port}"))
            .replace("port: 9090", &format!("port: {}", app.new_port()))
            .replace("type: postgresql", "type: postgresql\n  sslmode: disable");
        let path = app.write(name, config);
        let arguments: Vec<_> = values(&pod, "args: [", &[']'])[0].split(", ").collect();
        let launch = Launch { without_config: true, ..Launch::default() };
        let service = app.launch(&arguments, launch.env("POWERSYNC_CONFIG_PATH", path.to_str().unwrap()));
        service.must_live(true);

        let probes = values(&pod, "httpGet: { path: ", &[',']);
        assert_eq!(probes, ["/probes/startup", "/probes/readiness", "/probes/liveness"]);
        for probe in probes {
            let ask = async || Reply::to(http().get(format!("http://127.0.0.1:{port}{probe}"))).await;
            app.until(&format!("{name} passes {probe}"), async || ask().await.is_ok_and(|it| it.status == 200)).await;
        }
        assert!(!service.log().contains(name), "the config draws no warning: {}", service.log());
    }
}
