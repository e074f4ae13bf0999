//! What users are told: errors, warnings, checks against samples, and why a document is not synced.

use sakia_rules::{Diagnostic, Document, Sample, compile};
use serde_json::json;

use crate::support::{collection, definition, raw, refusal, rules, stream};

fn marked<'a>(text: &'a str, diagnostics: &[Diagnostic]) -> Vec<&'a str> {
    diagnostics.iter().map(|diagnostic| &text[diagnostic.span.clone()]).collect()
}

#[test]
fn all_errors_are_reported_at_their_token_in_every_scalar_style() {
    let text = "# Ünïcode 😀\r
config: {edition: 3} # é\r
streams:\r
  a:\r
    prioritty: 1\r
    queries:\r
      - SELECT 'é' AS id,\r
        one(a) AS a, two(b) AS b FROM t\r
      - 'SELECT ''it''''s'' AS id, three(a) AS a FROM t'\r
      - \"SELECT \\\"\\u00e9\\\" AS id,\\n\\\r
        four(a) AS a FROM t\"\r
      - >- # five\r
\r
        SELECT 'ü' AS id\r
\r
        FROM t WHERE five(a)\r
      - &anchor |\r
        SELECT six(a) AS id FROM t\r
";
    let errors = compile(text).errors;
    assert_eq!(marked(text, &errors), ["prioritty", "one", "two", "three", "four", "five", "six"]);
    let places: Vec<_> = errors.iter().map(|error| (error.line, error.column)).collect();
    assert_eq!(places, [(5, 5), (8, 9), (8, 22), (9, 36), (11, 9), (16, 22), (18, 16)]);
    assert_eq!(errors[0].hint.as_deref(), Some("did you mean `priority`?"));
}

#[test]
fn each_edition_takes_only_its_own_keys() {
    assert!(refusal("streams: {}").contains("newer edition"));
    assert!(refusal("config: {edition: 2}\nwith: {}\nstreams: {}").contains("newer edition"));
    assert!(refusal("config: {edition: 3}\nbucket_definitions: {}").contains("has no `bucket_definitions`"));
    assert!(refusal("bucket_definitions: {}\n---\nbucket_definitions: {}").contains("second YAML document"));
    assert!(refusal(&stream("SELECT t.* FROM t, u").replace(":3", ":2")).contains("exactly one collection"));
    assert!(refusal(&definition(json!("SELECT"), "SELECT *, a + 1 FROM t")).contains("no name"));
    assert!(refusal(&definition(json!("SELECT a"), "SELECT * FROM t")).contains("no `FROM`"));
    assert!(
        refusal(&definition(json!("SELECT 1 AS p"), "SELECT * FROM t WHERE a = bucket.p OR b")).contains("must use")
    );
    assert!(refusal(&stream("SELECT * FROM t WHERE user = 1")).contains("found `user`"));
}

#[test]
fn likely_mistakes_are_warnings() {
    for (query, warning) in [
        ("SELECT * FROM t WHERE a = NULL", "lets no row through"),
        ("SELECT _id AS id, * FROM t", "replaces an earlier column"),
        ("SELECT x.* FROM t x, u", "names the table on the device"),
        ("SELECT *, t.table_suffix() AS s FROM t", "no wildcard"),
        ("SELECT *, a + 1 FROM t", "no name"),
        ("SELECT *, datetime(a, '+1 day') AS b FROM t", "always NULL"),
    ] {
        let warnings = compile(&stream(query)).warnings;
        assert!(matches!(&warnings[..], [only] if only.message.contains(warning)), "{query}: {warnings:?}");
    }
    let warnings = |text: &str| compile(text).warnings.len();
    assert_eq!(warnings("config: {edition: 3}\nwith: {c: SELECT a FROM t}\nstreams: {}"), 1);
    assert_eq!(
        warnings(&stream("SELECT *, _id AS id FROM t WHERE a = subscription.parameter('a') AND b = auth.user_id()")),
        0
    );
    assert!(compile("config:\n  edition:\u{a0}3\nstreams: {}").warnings[0].message.contains("no-break space"));
}

#[test]
fn samples_show_what_the_database_lacks() {
    let text = "config: {edition: 3}
streams:
  a:
    queries:
      - SELECT * FROM cards WHERE ownerid = auth.user_id() OR titel = 'x' OR title = 'x'
      - SELECT *, _id AS id FROM bords
      - SELECT *, _id AS id FROM empty WHERE anything";
    let sample = |name: &str| Sample {
        database: "app".into(),
        name: name.into(),
        is_default_database: true,
        ..Sample::default()
    };
    let documents = vec![raw(&json!({"_id": 7, "ownerId": "ann", "title": "x"})).into_bytes()];
    let samples = [Sample { documents, ..sample("cards") }, sample("boards"), sample("empty")];
    let warnings = rules(text).check_samples(&samples);
    assert_eq!(marked(text, &warnings), ["ownerid", "titel", "bords"]);
    let hints: Vec<_> = warnings.iter().map(|warning| warning.hint.as_deref().unwrap()).collect();
    assert_eq!(hints, ["did you mean `\"ownerId\"`?", "did you mean `title`?", "did you mean `boards`?"]);
}

#[test]
fn a_verdict_names_the_buckets_or_the_condition_in_the_way() {
    let rules =
        rules(&stream("SELECT * FROM t WHERE NOT done AND (owner = auth.user_id() OR auth.user_id() IN readers)"));
    let explain = |document| {
        let verdicts = rules.streams()[0].explain(&collection("t"), &Document::new(raw(&document).as_bytes(), 0));
        verdicts.into_iter().map(|verdict| verdict.obstacle.unwrap_or(verdict.buckets.join(" "))).collect::<Vec<_>>()
    };
    assert_eq!(explain(json!({"owner": "ann", "readers": ["bo", "cy"]})), ["[\"ann\"]", "[\"bo\"] [\"cy\"]"]);
    assert_eq!(explain(json!({"done": true})), ["`NOT (done)` does not hold"; 2]);
    let absent = explain(json!({"readers": []}));
    assert!(absent[0].starts_with("`owner = auth.user_id()` matches nobody"), "{absent:?}");
    assert_eq!(absent[1], "`auth.user_id() IN readers` finds no element");
    let faulty = explain(json!({"readers": "word"}));
    assert!(faulty[0].contains("matches nobody") && faulty[1].contains("not JSON"), "{faulty:?}");
    assert!(rules.streams()[0].explain(&collection("u"), &Document::new(&[], 0)).is_empty());
}

#[test]
fn a_near_miss_is_an_absent_name_close_to_a_common_one() {
    let text = stream("SELECT * EXCEPT (secrt) FROM t WHERE ownr = auth.user_id() AND NOT (archived OR flagg OR m)");
    let document = |n| if n == 0 { json!({"flag": 1}) } else { json!({"owner": "ann", "secret": 1, "n": n}) };
    let documents = (0..20).map(|n| raw(&document(n)).into_bytes()).collect();
    let samples = [Sample { name: "t".into(), is_default_database: true, documents, ..Sample::default() }];
    assert_eq!(marked(&text, &rules(&text).near_misses(&samples)), ["secrt", "ownr"]);
    assert_eq!(rules(&text).check_samples(&samples).len(), 5);
}

#[test]
fn quotes_around_a_number_or_a_boolean_are_named() {
    let text = "config: {edition: \"3\"}\nstreams: {a: {priority: '1', auto_subscribe: \"true\", queries: []}}";
    let hints: Vec<_> = compile(text).errors.into_iter().map(|error| error.hint.unwrap()).collect();
    let cures = ["edition: 3", "priority: 1", "auto_subscribe: true"];
    assert_eq!(hints, cures.map(|cure| format!("write it without quotes: `{cure}`")));
    assert_eq!(compile("config: {edition: '2'}\nbucket_definitions: {}").errors.len(), 1);
}

#[test]
fn source_table_options_may_be_empty_but_cannot_filter() {
    let file = |options: &str| format!("config:\n  edition: 3\n  source_table_options: {options}\nstreams: {{}}");
    for options in ["", "{}", "{todos: , 'log_%': {}}"] {
        assert_eq!(compile(&file(options)).errors, []);
    }
    let error = compile(&file("{todos: {initial_snapshot_filter: {mongo: {done: false}}}}")).errors[0].to_string();
    assert!(error.contains("`initial_snapshot_filter`") && error.contains("would sync more rows"), "{error}");
    assert!(refusal(&file("[todos]")).contains("must hold a map"));
}

#[test]
fn a_hint_that_names_convert_says_what_to_do_before_it() {
    let old = "bucket_definitions: {a: {data: ['SELECT * FROM t']}}\n";
    let streams = "streams: {b: {query: 'SELECT * FROM u'}}\n";
    for (text, step) in [
        (format!("config: {{edition: 3}}\n{old}"), "set `edition` back"),
        (format!("config: {{edition: 3}}\n{old}{streams}"), "move them to a file"),
        (format!("{old}{streams}"), "take it out"),
        (old.replace("FROM t", "FROM t WHERE a IN (SELECT a FROM u)"), "take the subquery out"),
    ] {
        let error = compile(&text).errors[0].to_string();
        assert!(error.contains(step) && error.contains("sakia rules convert"), "{error}");
    }
    assert!(sakia_rules::convert(old).text.is_some(), "which is what each step leaves");
}

#[test]
fn a_habit_from_another_sql_is_answered_with_the_form_that_works() {
    for (condition, form) in [
        ("due > NOW() - INTERVAL '7 days'", "datetime('now', '-7 days')"),
        ("due < now() + interval '2 weeks'", "datetime('now', '+14 days')"),
        ("due > DATE_SUB(NOW(), INTERVAL 1 MONTH)", "datetime('now', '-1 month')"),
        ("due > NOW() - INTERVAL 'a while'", "datetime('now', '-30 days')"),
        ("due > GETDATE()", "datetime('now'"),
        ("due > DATE '2030-01-01'", "only the text"),
        ("owner = auth.uid()", "auth.user_id()"),
        ("owner = current_user", "auth.user_id()"),
        ("owner::uuid = auth.user_id()", "leave the cast out"),
        ("auth.user_id() = ANY(readers)", "value IN array"),
        ("tags @> '[1]'", "value IN array"),
        ("name NOT ILIKE 'a%'", "`LIKE`"),
        ("a IS DISTINCT FROM b", "a IS NOT b"),
        ("concat(a, b) = 'c'", "`||`"),
        ("NOT datetime(a, '+1 day') > '2030'", "lets every row through"),
        ("a != NULL", "IS NOT NULL"),
        ("a ->> '$.b[*].c' != 1", "json_each"),
    ] {
        let errors = compile(&stream(&format!("SELECT * FROM t WHERE {condition}"))).errors;
        assert!(errors[0].to_string().contains(form), "{condition}: {errors:?}");
    }
}

#[test]
fn a_condition_that_holds_its_own_not_is_quoted_as_it_is_written() {
    for (condition, quoted) in [
        ("slug IS NOT NULL", "slug IS NOT NULL"),
        ("(slug IS NOT NULL)", "slug IS NOT NULL"),
        ("n NOT BETWEEN 1 AND 3", "n NOT BETWEEN 1 AND 3"),
        ("NOT (n IS NOT NULL)", "NOT (n IS NOT NULL)"),
    ] {
        let rules = rules(&stream(&format!("SELECT * FROM t WHERE {condition}")));
        let verdicts =
            rules.streams()[0].explain(&collection("t"), &Document::new(raw(&json!({"n": 2})).as_bytes(), 0));
        assert_eq!(verdicts[0].obstacle, Some(format!("`{quoted}` does not hold")));
    }
}
