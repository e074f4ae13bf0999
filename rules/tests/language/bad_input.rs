//! No text causes a panic, and every way to blow up meets a limit. Test threads have 2 MiB stacks.

use proptest::{prelude::*, sample::Index};
use sakia_rules::{compile, convert, fix};
use serde_json::json;

use crate::{
    recorded::cases,
    support::{ann, config, ids, refusal, stream, try_rows},
};

/// Ways to nest: what goes before and after the inner part.
const NESTINGS: [(&str, &str); 10] = [
    ("(", ")"),
    ("NOT NOT ", ""),
    ("abs(", ")"),
    ("", " * 1"),
    ("", " -> '$'"),
    ("CASE WHEN a THEN ", " END"),
    ("a IN ROW(0, ", ")"),
    ("(a AND (0 OR ", "))"),
    ("a IN (SELECT a FROM t WHERE ", ")"),
    ("EXISTS (SELECT 1 FROM (SELECT a FROM t WHERE ", ") s)"),
];

fn nested((before, after): (&str, &str), levels: usize) -> String {
    format!("SELECT _id AS id FROM t WHERE {}a{}", before.repeat(levels), after.repeat(levels))
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_past_it() {
    for nesting in NESTINGS {
        assert!(refusal(&stream(&nested(nesting, 20_000))).contains("deeper than the limit"), "{nesting:?}");
        let levels: Vec<_> = (1..250).collect();
        let deepest = levels.partition_point(|levels| compile(&stream(&nested(nesting, *levels))).rules.is_some());
        assert!(deepest >= 20, "{nesting:?} stops at {deepest}");
        let text = stream(&nested(nesting, deepest));
        assert_eq!(ids(&text, &json!({"t": [{"_id": 1, "a": 1}]}), &ann()), ["1"], "{nesting:?}");
        convert(&text.replace(":3", ":2"));
    }
}

#[test]
fn long_lists_are_not_deep() {
    let condition = (0..3000).map(|n| format!("a = {n}")).collect::<Vec<_>>().join(" OR ");
    assert_eq!(
        ids(&stream(&format!("SELECT a AS id FROM t WHERE {condition}")), &json!({"t": [{"a": 2999}]}), &ann()),
        ["2999"]
    );
}

#[test]
fn yaml_that_is_huge_deep_or_an_alias_bomb_meets_a_limit() {
    assert!(refusal(&" ".repeat(3 << 20)).contains("limit of 2 MiB"));
    assert!(refusal(&"- ".repeat(100_000)).contains("limit of 32 levels"));
    refusal(&"[".repeat(100_000));
    let aliases = |width: usize| {
        let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(width));
        format!("a0: &a0 x\n{}", (0..1000).map(level).collect::<String>())
    };
    assert!(refusal(&aliases(10)).contains("aliases expand past the limit"));
    assert!(refusal(&aliases(1)).contains("limit of 32 levels"));
    assert!(refusal("a: &a [*a]").contains("contains itself"));
}

#[test]
fn ors_and_ctes_that_multiply_meet_a_limit() {
    let pairs: Vec<_> = (0..100).map(|n| format!("(a{n} = auth.user_id() OR b{n} = auth.parameter('b'))")).collect();
    assert!(
        refusal(&stream(&format!("SELECT * FROM t WHERE {}", pairs.join(" AND ")))).contains("limit of 256 branches")
    );
    let chain = |body: &str, length: usize| {
        let ctes: String =
            (1..=length).map(|n| format!("  c{n}: {}\n", body.replace('@', &format!("c{}", n - 1)))).collect();
        format!(
            "config: {{edition: 3}}\nwith:\n  c0: SELECT a FROM t\n{ctes}streams:\n  s:\n    query: SELECT * FROM t WHERE a IN c{length}"
        )
    };
    assert!(refusal(&chain("SELECT a + a AS a FROM @", 40)).contains("passes the limit"));
    assert!(refusal(&chain("SELECT a FROM t WHERE a IN @ AND b IN @", 25)).contains("passes the limit"));
    assert!(refusal(&chain("SELECT a FROM @", 400)).contains("deeper than the limit"));
    assert!(
        refusal(&chain(&format!("SELECT a{} AS a FROM @", " + 1".repeat(100)), 20)).contains("deeper than the limit")
    );
}

#[test]
fn no_edit_of_a_valid_file_causes_a_panic() {
    let words = "( ) , ' \" * . - -> ->> && || = != ; [ ] é 😀 \n \r \t \\ : # &a *a | > 0 1e999 '$[' NOT IN OR AND IS NULL \
        SELECT FROM WHERE JOIN ON AS CASE END EXISTS bucket.me auth.user_id() request.jwt() json_each(a) value _priority \
        ownerId Notes. auth.parameter('a')!=1 datetime('now') EXCEPT json_object(";
    let edit = (any::<Index>(), 0..3usize, prop::sample::select(words.split(' ').collect::<Vec<_>>()), any::<bool>());
    let cases = cases();
    proptest!(config(3000), |(case in any::<Index>(), edits in prop::collection::vec(edit, 1..3))| {
        let case = case.get(&cases);
        let mut parts: Vec<_> = case["rules"].as_str().unwrap().split(' ').map(str::to_owned).collect();
        for (at, removed, word, is_word_used) in edits {
            // Most of a file's words are indentation, and edits there only test the YAML parser.
            let places: Vec<_> = (0..parts.len()).filter(|at| !parts[*at].is_empty()).collect();
            let at = places.get(at.index(places.len() + 1)).copied().unwrap_or(0);
            parts.splice(at..(at + removed).min(parts.len()), is_word_used.then(|| word.to_owned()));
        }
        let text = parts.join(" ");
        let compiled = compile(&text);
        if !compiled.errors.is_empty() && compiled.errors.iter().all(|error| error.to_string().contains("rules fix")) {
            prop_assert_eq!(compile(&fix(&text, &[], &[]).text).errors, [], "{}", text);
        }
        prop_assert_eq!(compiled.rules.is_some(), compiled.errors.is_empty());
        prop_assert!(compiled.errors.iter().chain(&compiled.warnings).all(|each| text.get(each.span.clone()).is_some()));
        if let (Some(rules), Some(documents)) = (compiled.rules, case.get("documents")) {
            let rows = try_rows(&rules, documents, &case["clients"][0]);
            if let (Some(new), Ok(rows)) = (convert(&text).text, rows) {
                let converted = try_rows(&compile(&new).rules.unwrap(), documents, &case["clients"][0]);
                prop_assert_eq!(converted, Ok(rows), "{}\n{}", text, new);
            }
        }
    });
}

#[test]
fn no_text_at_all_causes_a_panic() {
    let character = prop_oneof![any::<char>(), prop::char::range(' ', 'z')];
    proptest!(config(2000), |(text in prop::collection::vec(character, 0..60).prop_map(String::from_iter))| {
        prop_assert!(compile(&text).rules.is_none());
        let compiled = compile(&stream(&format!("SELECT {text}")));
        prop_assert_eq!(compiled.rules.is_some(), compiled.errors.is_empty());
    });
}
