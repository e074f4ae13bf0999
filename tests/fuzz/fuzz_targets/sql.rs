//! One query, in each place that takes SQL, so that no input is spent on getting through the YAML.
#![no_main]

mod exercise;

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let sql = serde_json::Value::from(sql);
    exercise::rules(&format!("config:\n  edition: 3\nstreams:\n  s:\n    auto_subscribe: true\n    query: {sql}\n"));
    exercise::rules(&format!("bucket_definitions:\n  b:\n    data: [{sql}]\n"));
    exercise::rules(&format!("bucket_definitions:\n  b:\n    parameters: {sql}\n    data: []\n"));
});
