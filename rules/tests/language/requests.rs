//! From a request to buckets: reasons, priorities, faults and limits.

use sakia_rules::{Bucket, Limits, Reason, Resolution, ResolveError};
use serde_json::{Value, json};

use crate::support::{LIMITS, ann, definition, request, rules, stream};

/// Every lookup gives `count` results.
fn resolve(text: &str, client: &Value, limits: Limits, count: usize) -> Result<Resolution, ResolveError> {
    rules(text).resolve(&request(client), limits, &mut |_, _| Some((0..count).map(|n| format!("[{n}]")).collect()))
}

#[test]
fn a_bucket_appears_once_with_all_its_reasons_and_the_lowest_priority() {
    let text = "config: {edition: 3}
streams:
  unused: {query: SELECT * FROM u}
  asked: {priority: 2, accept_potentially_dangerous_queries: true, query: SELECT * FROM t WHERE a IN subscription.parameter('list')}
  own: {auto_subscribe: true, query: SELECT * FROM t WHERE a = auth.user_id()}";
    let client = json!({"claims": {"sub": "ann"}, "subscriptions": [
        {"stream": "unknown"},
        {"stream": "asked", "parameters": {"list": ["ann", "ann", 1, 1.0]}},
        {"stream": "asked", "parameters": {"list": "word"}},
        {"stream": "asked", "parameters": {"list": [true]}, "priority": -5},
    ]});
    let Resolution { buckets, streams } = resolve(text, &client, Limits { buckets: 2, ..LIMITS }, 0).unwrap();
    let bucket = |parameters: &str, priority, reasons: [Reason; 2]| Bucket {
        view: 1,
        parameters: parameters.into(),
        priority,
        reasons: reasons.into(),
    };
    let expected = [
        bucket("[\"ann\"]", 2, [Reason::Subscription(1), Reason::Default(1)]),
        bucket("[1]", -5, [Reason::Subscription(1), Reason::Subscription(3)]),
    ];
    assert_eq!(buckets, expected);
    assert_eq!(
        streams.iter().map(|stream| (&*stream.name, stream.is_default)).collect::<Vec<_>>(),
        [("asked", false), ("own", true)]
    );
    assert!(matches!(&streams[0].errors[..], [(Reason::Subscription(2), message)] if message.contains("not JSON")));
}

#[test]
fn a_parameter_query_sets_the_priority_of_its_buckets() {
    let text =
        definition(json!(["SELECT 1 AS p, 0 AS _priority", "SELECT 2 AS p"]), "SELECT * FROM t WHERE a = bucket.p");
    let buckets = resolve(&text, &ann(), LIMITS, 0).unwrap().buckets;
    assert_eq!(buckets.iter().map(|bucket| bucket.priority).collect::<Vec<_>>(), [0, 3]);
}

#[test]
fn a_fault_in_a_bucket_definition_fails_the_connection() {
    let text = definition(json!("SELECT WHERE request.user_id() ->> 'a'"), "SELECT * FROM t");
    assert!(
        matches!(resolve(&text, &ann(), LIMITS, 0), Err(ResolveError::Evaluation { stream, .. }) if stream == "main")
    );
}

#[test]
fn limits_name_the_stream_and_stop_cross_products() {
    let text = stream("SELECT * FROM t WHERE a IN (SELECT a FROM u WHERE who = auth.user_id())");
    assert_eq!(resolve(&text, &ann(), LIMITS, 10_000).unwrap().buckets.len(), 10_000);
    let error = ResolveError::TooManyLookupResults { stream: "main".into(), limit: 10_000 };
    assert_eq!(resolve(&text, &ann(), LIMITS, 10_001), Err(error));
    let error = |limit| Err(ResolveError::TooManyBuckets { stream: "main".into(), limit });
    assert_eq!(resolve(&text, &ann(), Limits { buckets: 5, ..LIMITS }, 6), error(5));

    let client = json!({"claims": {"list": Vec::from_iter(0..5000), "long": "x".repeat(1 << 20)}});
    let product = "a IN auth.parameter('list') AND b IN auth.parameter('list') AND c IN auth.parameter('list')";
    assert_eq!(resolve(&stream(&format!("SELECT * FROM t WHERE {product}")), &client, LIMITS, 0), error(10_000));
    let long_names = stream("SELECT * FROM t WHERE a IN auth.parameter('list') AND b = auth.parameter('long')");
    assert!(matches!(resolve(&long_names, &client, LIMITS, 0), Err(ResolveError::Evaluation { .. })));
}

#[test]
fn one_pass_asks_for_every_key_that_it_can_know_and_for_each_once() {
    let rules = rules(&stream(
        "SELECT * FROM t WHERE a IN (SELECT a FROM u WHERE k IN auth.parameter('ks')) OR b IN (SELECT b FROM v WHERE k = auth.user_id() AND b = auth.parameter('b'))",
    ));
    let client = json!({"claims": {"sub": "ann", "ks": [1, 2], "b": 3}, "subscriptions": [{"stream": "main"}]});
    let mut asked = Vec::new();
    let resolution = rules.resolve(&request(&client), LIMITS, &mut |view, key| {
        asked.push(format!("{}{key}", rules.views()[view].patterns()[0]));
        None
    });
    assert!(resolution.unwrap().buckets.is_empty());
    assert_eq!(asked, ["u[1]", "u[2]", "v[3,\"ann\"]"]);
}
