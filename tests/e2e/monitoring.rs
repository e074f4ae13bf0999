//! The shipped alert rules and dashboard, against the metrics that a process exports.

use std::collections::BTreeSet;

use sakia_testkit::App;
use serde_json::Value;

const ALERTS: &str = include_str!("../../deploy/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../deploy/monitoring/dashboard.json");

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("sakia_") || word.starts_with("powersync_")).collect()
}

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let of_panels = targets.map(|target| target["expr"].as_str().unwrap());
    let of_alerts = ALERTS.lines().filter_map(|line| line.trim().strip_prefix("expr: "));
    of_panels.chain(of_alerts).map(String::from).collect()
}

#[tokio::test]
async fn every_metric_and_label_that_is_monitored_is_exported() {
    let app = App::new().await;
    let service = app.start().await;
    app.client("ann").synced().await;
    app.until("replication is healthy", async || service.metric("sakia_replication_healthy").await == 1.0).await;
    let exported = service.metrics().await.unwrap();
    let series: Vec<&str> = exported.lines().filter(|line| !line.starts_with('#')).collect();

    for query in queries() {
        let names = metric_names(&query);
        assert!(!names.is_empty(), "{query} reads no metric");
        let is_of = |line: &str, name: &str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{']));
        for name in &names {
            assert!(series.iter().any(|line| is_of(line, name)), "{name} is not exported, but read by {query}");
        }
        if let Some((label, _)) = query.split_once(" by (").and_then(|(_, rest)| rest.split_once(')')) {
            let mut own = series.iter().filter(|line| names.iter().any(|name| is_of(line, name)));
            assert!(own.any(|line| line.contains(&format!("{label}=\""))), "no label {label}, for {query}");
        }
    }
}
