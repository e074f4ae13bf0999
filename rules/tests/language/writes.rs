//! The `writes` section: what it refuses, what it points out, and what it asks of MongoDB.

use bson::doc;
use sakia_rules::{Collection, Rules, compile};

const STREAMS: &str = "config: { edition: 3 }
with:
  mine: SELECT list FROM seats WHERE person = auth.user_id()
streams:
  own:
    queries:
      - SELECT _id AS id, * FROM notes WHERE owner = auth.user_id()
      - SELECT _id AS id, * FROM cards WHERE list IN mine
";

fn file(writes: &str) -> String {
    format!("{STREAMS}writes:\n  {writes}\n")
}

fn rules(writes: &str) -> Rules {
    let compiled = compile(&file(writes));
    compiled.rules.unwrap_or_else(|| panic!("{writes}: {:?}", compiled.errors))
}

#[test]
fn a_faulty_write_rule_is_an_error_on_its_line() {
    let cases = [
        ("notes: { colums: {} }", "unknown key `colums`"),
        ("notes: { columns: { a: text } }", "cannot have the type `text`"),
        ("notes: { id: date }", "cannot have the type `date`"),
        ("notes: { columns: { a: { field: b } } }", "lacks `type`"),
        ("notes: { columns: { _id: string } }", "`_id` comes from the row's id"),
        ("notes: { columns: { a: { field: $set, type: int } } }", "cannot be written"),
        ("notes: { columns: { a: { field: b.c, type: int } } }", "cannot be written"),
        ("notes: { columns: { a: int, b: { field: a, type: int } } }", "both write the field"),
        ("notes: { columns: { a: string, a.b: int } }", "no path inside a `json` column"),
        ("notes: { set: { state: open } }", "cannot read the document"),
        ("notes: { set: { a: connection.parameter('a') } }", "no connection or subscription"),
        ("notes: { insert: owner = subscription.parameter('a') }", "no connection or subscription"),
        ("notes: { insert: ownerId = auth.user_id() }", "ownerId"),
        ("notes: { insert: auth.parameter('role') != 'guest' }", "claim"),
        ("notes: { insert: list NOT IN mine }", "not negated"),
        ("notes: { insert: 'a IN (SELECT a FROM \"log_%\")' }", "cannot look into"),
        ("notes: { insert: true ORDER BY 1 }", "ORDER BY"),
        ("notes: { set: { a: 1 }, stamp: { a: 2 } }", "under both `set` and `stamp`"),
        ("notes: { columns: { a: { type: int, was: [b] } }, retired: [b] }", "lists the column `b` twice"),
        ("notes: { retired: b }", "a list"),
        ("notes: { checks: [{ test: true }] }", "lacks `message`"),
        ("notes: { update: old.a = 1 }", "old"),
        ("notes: { checks: [{ test: state != 'closed', message: m }] }", "no write to `notes` changes `state`"),
        ("notes: { checks: [{ test: rol = old.rol, message: m }] }", "no write to `notes` changes `rol`"),
        ("notes: { columns: { a: { type: int, field: b } }, checks: [{ test: a > 0, message: m }] }", "is a column"),
        ("notes: { insert: }", "must hold text"),
        ("_sakia_receipts: { insert: true }", "devices cannot write"),
        ("notes: { collection: system.users }", "devices cannot write"),
    ];
    for (writes, expected) in cases {
        let errors = compile(&file(writes)).errors;
        assert!(
            errors.iter().any(|error| error.message.contains(expected) && error.line == 10),
            "{writes}: {errors:?}"
        );
    }
}

#[test]
fn write_rules_add_no_view() {
    let identities = |rules: Rules| rules.views().iter().map(|view| view.identity()).collect::<Vec<_>>();
    let with = rules("cards: { insert: list IN mine OR list IN (SELECT _id FROM lists WHERE open) }");
    assert_eq!(identities(with), identities(compile(STREAMS).rules.unwrap()));
}

#[test]
fn no_wildcard_matches_the_collections_of_uploads() {
    let rejections = Collection { database: "app", name: "_sakia_rejections", is_default_database: true };
    for (from, reads) in [("%", false), ("_sakia_%", false), ("_sakia_rejections", true)] {
        let text = format!("config: {{ edition: 3 }}\nstreams:\n  all:\n    query: SELECT _id AS id FROM \"{from}\"");
        assert_eq!(compile(&text).rules.unwrap().views()[0].reads(&rejections), reads, "{from}");
    }
}

#[test]
fn a_lookup_is_keyed_by_the_document_and_the_token() {
    let rules = rules("cards: { insert: list IN mine }");
    let lookup = &rules.writes().unwrap().lookups[0];
    assert_eq!(lookup.paths(), ["list", "person"]);
    let filter = doc! { "$and": [{ "list": { "$in": ["$where"] } }, { "person": { "$in": ["ann"] } }] };
    assert_eq!(lookup.filter(&[r#"["$where","ann"]"#]), filter);

    let unkeyed = compile(&file("cards: { insert: \"'a' IN (SELECT lower(list) FROM seats)\" }"));
    assert!(unkeyed.warnings.iter().any(|warning| warning.message.contains("all of `seats`")));
}

#[test]
fn rules_that_reach_further_than_the_streams_are_pointed_out() {
    let cases: [(&str, &[&str]); 9] = [
        ("notes: { set: { owner: auth.user_id() }, insert: true, update: owner = auth.user_id() }", &[]),
        ("notes: { columns: { owner: string }, insert: owner = auth.user_id() }", &[]),
        ("cards: { columns: { list: string }, insert: list IN mine, delete: list IN mine }", &[]),
        ("notes: { delete: true }", &["any user delete rows that she cannot read"]),
        ("notes: { columns: { owner: string }, insert: true }", &["a row for another, by setting `owner`"]),
        ("notes: { update: owner = auth.user_id() OR shared }", &["cannot read"]),
        (
            "notes: { columns: { owner: string }, update: editor = auth.user_id(), delete: auth.parameter('admin') }",
            &[],
        ),
        ("cards: { update: list IN (SELECT _id FROM lists) }", &["cannot read"]),
        ("logs: { insert: true }", &["no stream reads `logs`"]),
    ];
    for (writes, expected) in cases {
        let notes = rules(writes).review_writes();
        let is_as_expected = notes.iter().zip(expected).all(|(note, expected)| note.contains(expected));
        assert!(notes.len() == expected.len() && is_as_expected, "{writes}: {notes:?}");
    }
}

#[test]
fn the_manual_s_example_compiles_cleanly() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/uploads.md")).unwrap();
    let compiled = compile(manual.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0);
    assert_eq!([compiled.errors, compiled.warnings].concat(), []);
}

#[test]
fn fixing_keeps_a_condition_valid_yaml_and_converting_drops_none() {
    let fixed = sakia_rules::fix(
        &file("notes:\n    insert: ownerId = auth.user_id() AND auth.parameter('role') != 'guest'"),
        &[],
        &[],
    )
    .text;
    assert!(compile(&fixed).errors.is_empty() && fixed.contains(r#"("ownerId") = auth"#), "{fixed}");
    let errors = compile(&file("notes:\n    insert: \"ownerId\" = 1")).errors;
    assert!(errors[0].hint.as_ref().unwrap().contains("quotes around all of it"), "{errors:?}");

    let converted = sakia_rules::convert("bucket_definitions: {}\nwrites: { notes: { insert: true } }");
    assert!(converted.text.is_none() && converted.errors[0].message.contains("write rules"));
}

#[test]
fn a_write_that_would_not_go_back_the_way_its_row_came_is_refused() {
    let cases = [
        ("_id AS id, a FROM t", "", None),
        ("CAST(_id AS TEXT) AS id, *, upper(a) AS loud FROM t", "", None),
        ("* FROM \"%\"", "", None),
        ("_id AS id, a FROM other AS t", "collection: other,", None),
        ("_id AS id, lower(a) AS a FROM t", "set: { a: auth.user_id() },", None),
        ("_id AS id, json_remove(a, '$.b', '$.c[0].d') AS a FROM t", "", None),
        ("_id AS id, json_object('b', a -> 'b') AS a FROM t", "", None),
        ("_id AS id, a FROM other AS t", "", Some("fills `t` from `other`")),
        ("_id AS id, a FROM \"t%\" AS t", "", Some("fills `t` from `t%`")),
        ("slug AS id, a FROM t", "", Some("takes the id of `t` from `slug`")),
        ("_id AS id, b AS a FROM t", "", Some("reads `t.a` from `b`")),
        ("*, upper(a) AS a FROM t", "", Some("computes `t.a`")),
        ("_id AS id, json_remove(a, '$[0]') AS a FROM t", "", Some("computes `t.a`")),
        ("_id AS id, json_object('b', a -> 'c') AS a FROM t", "", Some("computes `t.a`")),
    ];
    for (query, more, expected) in cases {
        let text = format!(
            "config: {{ edition: 3 }}\nstreams:\n  s:\n    query: SELECT {query}\n\
             writes:\n  t: {{ {more} columns: {{ a: json }}, update: true }}"
        );
        let errors = compile(&text).errors;
        let is_expected = errors.iter().zip(expected).all(|(error, words)| error.message.contains(words));
        assert!(errors.len() == expected.iter().len() && is_expected, "{query}: {errors:?}");
        let in_force = sakia_rules::compile_stored(&text).rules.unwrap();
        assert_eq!(in_force.writes().unwrap().tables[0].streamed.mismatches.len(), errors.len());
    }
}

#[test]
fn what_new_rules_would_take_from_older_apps_is_named_with_its_cure() {
    let rules = |columns: &str, writes: &str| {
        let streams = format!("streams: {{ s: {{ query: 'SELECT _id AS id, {columns} FROM t' }} }}");
        compile(&format!("config: {{ edition: 3 }}\n{streams}\nwrites: {{ {writes} }}")).rules.expect(writes)
    };
    let old = rules("text, n, extra", "t: { columns: { text: string, n: int }, update: true, delete: true }");
    let table = |rest: &str| format!("t: {{ update: true, delete: true, {rest} }}");
    let renamed = table("columns: { body: { type: string, was: [text] }, n: long }");
    let cases: [(&str, String, &[&str]); 8] = [
        ("*", table("columns: { text: string, more: int }, retired: [n]"), &[]),
        ("body, body AS text, n, extra", renamed.clone(), &[]),
        ("*", renamed, &["Select `body AS text`"]),
        ("*", String::new(), &["the table `t` would be refused"]),
        ("*", table("columns: { text: string }"), &["`retired: [n]`"]),
        ("*", "t: { columns: { text: int, n: int }, update: true }".into(), &["Each delete", "from string to int"]),
        ("* EXCEPT (extra)", table("columns: { text: string, n: int }"), &["stop sending the column `extra`"]),
        ("*", table("columns: { text: string, n: int }, checks: [{ test: n > 0, message: m }]"), &["check `n > 0`"]),
    ];
    for (columns, writes, expected) in cases {
        let harms = old.harms_to_older_apps(&rules(columns, &writes), &[]);
        let is_as_expected =
            harms.len() == expected.len() && harms.iter().zip(expected).all(|(harm, part)| harm.contains(part));
        assert!(is_as_expected, "{writes}: {harms:#?}");
    }
}
