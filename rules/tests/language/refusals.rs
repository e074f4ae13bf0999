//! What would leak or lose rows is refused in new rules, and runs as it always has in stored ones.

use sakia_rules::{compile, compile_stored};
use serde_json::json;

use crate::support::{definition, stream};

/// The parts of the file that are refused.
fn refused(text: &str) -> Vec<String> {
    let errors = compile(text).errors;
    let stored = compile_stored(text);
    assert_eq!(stored.errors, [], "{text}");
    assert!(errors.iter().all(|error| stored.warnings.contains(error)), "{text}");
    assert!(errors.iter().all(|error| error.to_string().contains("`sakia rules fix FILE`")), "{errors:?}");
    errors.into_iter().map(|error| text[error.span].to_owned()).collect()
}

#[test]
fn a_capital_needs_quotes_in_a_name_that_leaves_the_query() {
    for (query, names) in [
        ("SELECT * FROM t WHERE isPrivate != true", &["isPrivate"][..]),
        ("SELECT *, NULL AS passwordHash FROM t", &["passwordHash"]),
        ("SELECT * EXCEPT (passwordHash) FROM t", &["passwordHash"]),
        ("SELECT Title FROM Other.Notes AS Mine", &["Title", "Other", "Notes", "Mine"]),
        ("SELECT * FROM t WHERE a IN (SELECT listId FROM u)", &["listId"]),
        ("SELECT s.Title FROM (SELECT title FROM t) s", &["Title"]),
        ("SELECT * FROM (SELECT title AS myTitle FROM t) s", &["myTitle"]),
        ("SELECT Élan FROM t", &["Élan"]),
        ("Select UPPER(T.a) As \"B\" From t, u AS Other, JSON_EACH(T.a) E WHERE OTHER.a = E.Value", &[]),
        ("SELECT * FROM t WHERE a IN (SELECT a AS Inner_Name FROM u U WHERE U.b = AUTH.USER_ID())", &[]),
    ] {
        assert_eq!(refused(&stream(query)), names, "{query}");
    }
    let parameters = json!("SELECT token_parameters.orgId AS Org");
    assert_eq!(refused(&definition(parameters, "SELECT * FROM t WHERE a = BUCKET.ORG")), ["orgId"]);
    let message = &compile(&stream("SELECT ownerId FROM t")).errors[0].message;
    assert!(message.contains("`\"ownerId\"`") && message.contains("`ownerid`"), "{message}");
}

fn with_claims(condition: &str) -> String {
    let condition = condition.replace("ROLE", "auth.parameter('role')").replace("ORG", "auth.parameter('org')");
    stream(&format!("SELECT * FROM t WHERE {condition}"))
}

#[test]
fn a_negation_that_a_missing_claim_would_meet_is_refused() {
    for condition in [
        "ROLE != 'guest'",
        "'guest' <> lower(ROLE)",
        "NOT (ROLE = 'guest' OR a = 1)",
        "NOT (ROLE > 3)",
        "ROLE NOT IN ('guest', 'banned')",
        "'guest' NOT IN ROLE",
        "NOT (ROLE && '[\"guest\"]')",
        "ROLE NOT LIKE 'g%'",
        "ROLE NOT BETWEEN 1 AND 2",
        "ROLE IS NOT TRUE",
        "ROLE ->> 'name' != 'guest'",
        "auth.parameters() ->> '$.app.role' != 'guest'",
        "(ROLE != 'guest') IS TRUE",
        "iif(ROLE != 'guest', 1, 0)",
        "ifnull(ROLE, ORG) != 'guest'",
        "a IN (SELECT a FROM u WHERE ROLE != 'guest')",
        "ORG IS NOT NULL AND ROLE != 'guest'",
        "(ROLE IS NOT NULL AND a) OR ROLE != 'guest'",
        "(ROLE = 'admin' OR ORG = 1) AND ROLE != 'guest'",
    ] {
        assert_eq!(refused(&with_claims(condition)).len(), 1, "{condition}");
    }
    let old = |condition| definition(json!(format!("SELECT WHERE {condition}")), "SELECT * FROM t");
    assert_eq!(refused(&old("NOT token_parameters.a = 1")), ["NOT token_parameters.a = 1"]);
    assert!(refused(&old("token_parameters.role != 'guest'")).is_empty(), "before edition 3 it is NULL");
    let message = &compile(&with_claims("ROLE != 'guest'")).errors[0].message;
    assert!(message.contains("auth.parameter('role') IS NOT NULL AND") && message.contains("IS NULL OR"), "{message}");
}

#[test]
fn a_negation_is_valid_once_the_query_says_what_a_missing_claim_means() {
    for condition in [
        "ifnull(ROLE, 'guest') != 'guest'",
        "NOT coalesce(ROLE, ORG, false)",
        "ROLE IS NOT NULL",
        "NOT ROLE",
        "ROLE != 'guest' AND a AND ROLE IS NOT NULL",
        "ROLE IS NULL OR ROLE != 'guest'",
        "NOT (ROLE IS NULL OR ROLE = 'guest')",
        "NOT (ROLE NOTNULL AND ROLE = 'guest')",
        "ROLE IS NOT NULL AND (a OR b IN (SELECT b FROM u WHERE ROLE != 'guest'))",
        "CASE WHEN ROLE IS NULL THEN 1 ELSE ROLE != 'guest' END",
        "role = ROLE AND ROLE != 'guest'",
        "NOT (ROLE != 'admin')",
        "auth.user_id() != 'bot' AND auth.parameter('sub') != 'bot'",
        "connection.parameter('lite') != true AND a = auth.user_id()",
    ] {
        assert!(refused(&with_claims(condition)).is_empty(), "{condition}");
    }
}

/// As the first release named them, when it only warned of all this.
#[test]
fn stored_rules_keep_their_identities() {
    let text = stream(
        "SELECT *, NULL AS passwordHash, datetime('now') AS seen FROM People WHERE auth.parameter('role') != 'guest' \
        AND due > datetime('now', '-1 day') AND NOT isPrivate AND org IN (SELECT orgId FROM seats WHERE until > unixepoch('now'))",
    );
    let rules = compile_stored(&text).rules.unwrap();
    let identities: Vec<_> = rules.views().iter().map(|view| hex::encode(&view.identity()[..8])).collect();
    assert_eq!(identities, ["cd6bc6300b5e6c59", "455038de50a69586"]);
}
