//! Which views a file stands for. Identities are stored, so they are part of the storage format.

use std::collections::BTreeSet;

use sakia_rules::ViewKind;

use crate::support::{rules, stream};

const SAMPLE: &str = "config: {edition: 3}
streams:
  boards:
    with:
      mine: SELECT board FROM seats WHERE person = auth.user_id() AND role != 'guest'
    queries:
      - SELECT _id AS id, * FROM cards WHERE board IN mine AND points > 1
      - SELECT _id AS id, upper(title) AS title, prefs ->> 'a.b' AS p FROM boards WHERE _id IN mine
  files:
    query: SELECT _id AS id, f.table_suffix() AS year FROM other.\"files_%\" f WHERE auth.user_id() IN readers AND zone = auth.parameter('zone')
";

/// Uses every kind of expression that an identity can hold.
const OLD_SAMPLE: &str = "bucket_definitions:
  all:
    parameters: SELECT request.user_id() AS p
    data:
      - SELECT *, ifnull(a, NULL) AS a, iif(a AND b, 1.5, t.schema()) AS b, CASE a WHEN 1 THEN a IN (1, 2) END AS c
        FROM t WHERE (a = bucket.p OR bucket.p IN list) AND (a && b OR a IN b)
";

fn identities(text: &str, kind: ViewKind) -> BTreeSet<String> {
    rules(text)
        .views()
        .iter()
        .filter(|view| view.kind() == kind)
        .map(|view| hex::encode(&view.identity()[..8]))
        .collect()
}

fn edited(old: &str, new: &str) -> String {
    assert!(SAMPLE.contains(old), "{old}");
    SAMPLE.replace(old, new)
}

#[test]
fn identities_are_pinned() {
    let all = [(SAMPLE, ViewKind::Bucket), (SAMPLE, ViewKind::Lookup), (OLD_SAMPLE, ViewKind::Bucket)];
    let all: Vec<_> = all.into_iter().flat_map(|(text, kind)| identities(text, kind)).collect();
    assert_eq!(all, ["917d111d5a245fdf", "c9410896eb489de6", "0140a22c2010690a", "dd53f14c617bbf4b"]);
}

#[test]
fn a_bucket_view_survives_edits_that_leave_its_rows_alone() {
    let before = identities(SAMPLE, ViewKind::Bucket);
    let cards = "      - SELECT _id AS id, * FROM cards WHERE board IN mine AND points > 1\n";
    for after in [
        edited("SELECT _id AS id, * FROM cards", "select _id id, /* all */ *\n          from \"cards\""),
        edited("  boards:\n", "  # A comment.\n  renamed:\n    priority: 1\n    auto_subscribe: true\n"),
        edited("streams:\n", "streams:\n  first: {query: SELECT * FROM cards}\n"),
        edited(cards, "").replace("  files:", &format!("{cards}  files:")),
        edited("role != 'guest'", "org IN (SELECT org FROM people WHERE _id = auth.user_id())"),
        edited(
            "SELECT board FROM seats WHERE person = auth.user_id() AND role != 'guest'",
            "SELECT value FROM json_each(auth.parameter('boards'))",
        ),
        edited(
            "auth.user_id() IN readers AND zone = auth.parameter('zone')",
            "auth.user_id() = f.zone AND auth.user_id() IN readers AND auth.parameter('ok')",
        ),
    ] {
        assert!(identities(&after, ViewKind::Bucket).is_superset(&before), "{after}");
    }
}

#[test]
fn a_view_changes_whenever_its_rows_could() {
    let all = |text: &str| &identities(text, ViewKind::Bucket) | &identities(text, ViewKind::Lookup);
    for (old, new) in [
        ("points > 1", "points >= 1"),
        ("points > 1", "points > '1'"),
        ("id, *", "id"),
        ("_id AS id, *", "*, _id AS id"),
        ("FROM cards", "FROM cards c"),
        ("FROM cards", "FROM app.cards"),
        ("FROM cards", "FROM \"cards%\""),
        ("AS title", "AS \"Title\""),
        ("upper", "lower"),
        ("->>", "->"),
        ("'guest'", "'Guest'"),
        ("SELECT board", "SELECT _id"),
        ("IN readers", "= readers"),
        ("table_suffix", "table_name"),
        ("3}", "3, timestamps_iso8601: false}"),
        ("3}", "3, timestamp_max_precision: seconds}"),
        ("3}", "3, fixed_json_extract: false}"),
        ("3}", "3, fixed_booleans_in_json: true}"),
        ("3}", "3, legacy_star: true}"),
        ("3}", "3, legacy_errors: true}"),
    ] {
        assert!(!all(&edited(old, new)).is_superset(&all(SAMPLE)), "{old} to {new}");
    }
}

#[test]
fn branches_share_a_view_only_if_the_same_clients_get_them() {
    let count =
        |condition: &str| identities(&stream(&format!("SELECT * FROM t WHERE {condition}")), ViewKind::Bucket).len();
    assert_eq!(count("a = auth.user_id() OR b = auth.user_id() OR auth.user_id() IN c"), 1);
    assert_eq!(
        count("(a = auth.user_id() AND b = auth.parameter('x')) OR (a = auth.parameter('x') AND b = auth.user_id())"),
        1
    );
    assert_eq!(count("a IN (SELECT a FROM u WHERE x = auth.user_id() OR y = auth.parameter('y'))"), 1);
    assert_eq!(count("a = auth.user_id() OR b = auth.parameter('x')"), 2);
    assert_eq!(count("a = auth.user_id() OR (b = auth.user_id() AND auth.parameter('staff'))"), 2);
    assert_eq!(rules(SAMPLE).streams()[0].views.len(), 2);
}
