//! Rows that only a client's own parameters choose.

use sakia_rules::{compile, compile_stored};
use serde_json::json;

use crate::support::{definition, refusal, rules, stream};

fn query(condition: &str) -> String {
    let condition = condition.replace("ASKED", "subscription.parameter('a')").replace("USER", "auth.user_id()");
    stream(&format!("SELECT * FROM t WHERE {condition}"))
}

fn bucket(parameters: &str) -> String {
    definition(json!(parameters), "SELECT * FROM t WHERE a = bucket.a")
}

#[test]
fn they_are_refused_unless_the_stream_opts_in() {
    let conditions = [
        "a = ASKED",
        "a IN ASKED",
        "connection.parameter('admin')",
        "a = ASKED AND USER IS NOT NULL",
        "a = ASKED AND USER",
        "a = ASKED AND USER != ''",
        "a = ASKED AND USER > ''",
        "a = ASKED AND USER = USER",
        "a = ASKED AND length(USER) > 0",
        "a = ASKED AND auth.parameter('org') IS NOT NULL",
        "a = ASKED AND NOT auth.parameter('banned')",
        "a = ASKED AND auth.parameter('role') = 'authenticated'",
        "a = ASKED AND auth.parameter('aud') = 'app'",
        "a = ASKED AND USER = subscription.parameter('me')",
        "a = ASKED AND (auth.parameter('admin') OR connection.parameter('admin'))",
        "a = ifnull(ASKED, USER)",
        "a = ifnull(auth.parameter('org'), ASKED)",
        "a = USER OR b = ASKED",
        "a IN (SELECT a FROM u WHERE b = ASKED)",
        "a IN (SELECT a FROM u WHERE b = ASKED AND USER IS NOT NULL)",
    ];
    let definitions = [
        "SELECT user_parameters.a",
        "SELECT request.parameters() ->> 'a' AS a WHERE request.user_id() IS NOT NULL",
        "SELECT a FROM u WHERE b = user_parameters.b",
    ];
    for text in conditions.map(query).into_iter().chain(definitions.map(bucket)) {
        assert!(refusal(&text).contains("accept_potentially_dangerous_queries"), "{text}");
        assert!(compile_stored(&text).rules.is_some(), "{text}");
        let accepted = text.replace(r#""main":{"#, r#""main":{"accept_potentially_dangerous_queries":true,"#);
        assert_eq!(compile(&accepted).errors, [], "{accepted}");
    }
}

#[test]
fn a_claim_that_narrows_the_rows_or_a_lookup_ties_them() {
    let conditions = [
        "a = ASKED AND owner = USER",
        "a = ASKED AND org IN auth.parameter('orgs')",
        "a = ASKED AND a IN (SELECT a FROM u WHERE person = USER)",
        "a = ASKED AND ASKED IN auth.parameter('boards')",
        "a = ASKED AND ASKED IN (SELECT value FROM json_each(auth.parameter('boards')))",
        "a = ASKED AND ASKED = USER",
        "a = ASKED AND auth.parameter('role') IN ('admin', 'support')",
        "a = ASKED AND auth.parameter('staff')",
        "a = USER || '/' || ASKED",
        "a = CASE WHEN auth.parameter('staff') THEN ASKED ELSE USER END",
    ];
    let definitions = [
        "SELECT a FROM u WHERE a = user_parameters.a AND person = request.user_id()",
        "SELECT user_parameters.a WHERE token_parameters.is_admin",
    ];
    conditions.map(query).into_iter().chain(definitions.map(bucket)).for_each(|text| drop(rules(&text)));
}
