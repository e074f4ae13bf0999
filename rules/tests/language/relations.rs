//! Rows that follow their parent, and limits.

use sakia_rules::{Rules, ViewKind, compile, compile_unfollowed};
use serde_json::{Value, json};

use crate::support::{ann, ids, rules, stream, try_rows};

const MINE: &str = "SELECT site FROM seats WHERE person = auth.user_id()";

fn query(condition: &str) -> String {
    stream(&format!("SELECT _id AS id FROM notes WHERE {}", condition.replace("mine", &format!("({MINE})"))))
}

/// The collections that the rows follow, nearest first.
fn followed(rules: &Rules) -> Vec<String> {
    let buckets = rules.views().iter().filter(|view| view.kind() == ViewKind::Bucket);
    buckets.flat_map(|view| view.ancestors()).map(|view| view.patterns()[0].to_string()).collect()
}

#[test]
fn a_link_is_followed_unless_that_would_cost_more_and_the_plan_says_why() {
    let lists = |condition: &str| format!("list IN (SELECT _id FROM lists WHERE {condition})");
    let items = |condition: &str| format!("item IN (SELECT _id FROM items WHERE {condition})");
    for (condition, parents, reason) in [
        (lists("site IN mine"), &["lists"][..], ""),
        (lists("public"), &["lists"], ""),
        (items(&lists("owner = auth.user_id() AND NOT archived")), &["items", "lists"], ""),
        (format!("{} OR {}", lists("site IN mine"), lists("owner = auth.user_id()")), &["lists", "lists"], ""),
        ("EXISTS (SELECT 1 FROM lists l WHERE l._id = notes.list AND l.site IN mine)".into(), &["lists"], ""),
        ("list IN (SELECT code FROM lists WHERE site IN mine)".into(), &[], ""),
        (items(&lists("auth.user_id() IN members")), &["items"], "an array in the parent"),
        (lists("site IN mine") + " AND list = subscription.parameter('list')", &[], "the request itself"),
        (lists("_id IN (SELECT list FROM shares WHERE person = auth.user_id())"), &[], "by its own id"),
        ("lists && (SELECT _id FROM lists WHERE site IN mine)".into(), &[], "an array names"),
        ("list IN (SELECT _id FROM \"lists%\" WHERE site IN mine)".into(), &[], "a wildcard"),
        (lists("owner = auth.user_id() AND kind IN (SELECT code FROM kinds)"), &[], "could not reach"),
        (lists("owner = auth.user_id() AND lists.site = notes.site"), &[], "could not reach"),
        (format!("{} AND {}", lists("public"), items("public")), &["lists"], "only one of its parents"),
    ] {
        let rules = rules(&query(&condition));
        assert_eq!(followed(&rules), parents, "{condition}");
        let left = rules.streams()[0].left_links.concat();
        assert!(left.contains(reason) && left.is_empty() == reason.is_empty(), "{condition}: {left}");
    }
}

#[test]
fn the_earlier_plan_gives_the_same_rows_and_keeps_the_views_that_follow_nobody() {
    let queries = [
        format!("SELECT _id AS id FROM lists WHERE site IN ({MINE})"),
        format!("SELECT _id AS id FROM notes WHERE list IN (SELECT _id FROM lists WHERE site IN ({MINE}))"),
    ];
    let text = json!({"config": {"edition": 3}, "streams": {"main": {"auto_subscribe": true, "queries": queries}}});
    let [new, old] = [compile, compile_unfollowed].map(|compile| compile(&text.to_string()).rules.unwrap());
    let id = "65a1b2c3d4e5f60718293a4b";
    let documents = json!({
        "seats": [{"_id": 1, "person": "ann", "site": "n"}],
        "lists": [{"_id": {"$oid": id}, "site": "s"}, {"_id": id, "site": "n"}, {"_id": 2, "site": "s"}],
        "notes": [{"_id": 1, "list": {"$oid": id}}, {"_id": 2, "list": 2}, {"_id": 3, "list": 3}, {"_id": 4}],
    });
    let rows = try_rows(&new, &documents, &ann()).unwrap();
    assert_eq!((rows.len(), &rows), (2, &try_rows(&old, &documents, &ann()).unwrap()));

    let is_kept =
        |view: &&std::sync::Arc<sakia_rules::View>| old.views().iter().any(|old| old.identity() == view.identity());
    let kept: Vec<_> = new.views().iter().filter(is_kept).map(|view| view.patterns()[0].to_string()).collect();
    assert_eq!(kept, ["seats", "lists"]);
    assert_eq!(new.edits_of(&old), [], "an edit would hold checkpoints while every note moves");
}

#[test]
fn a_condition_on_a_parent_and_the_size_of_a_limit_are_edited_in_place() {
    let edits = |old: &str, new: &str| rules(&query(new)).edits_of(&rules(&query(old))).len();
    let lists = |condition: &str| format!("list IN (SELECT _id FROM lists WHERE {condition})");
    assert_eq!(edits(&lists("site IN mine"), &lists("site IN mine AND NOT archived")), 2);
    assert_eq!(edits(&lists("site IN mine"), &lists("region IN mine")), 1);
    assert_eq!(edits("site IN mine ORDER BY at LIMIT 1 BY site", "site IN mine ORDER BY at LIMIT 2 BY site"), 1);
}

#[test]
fn a_limit_keeps_the_first_rows_of_each_group_that_pass_the_conditions() {
    let note = |id: &str, list: Value, at: Value| json!({"_id": id, "list": list, "at": at, "gone": id == "e"});
    let documents = json!({
        "seats": [{"_id": 1, "person": "ann", "site": "n"}],
        "lists": [{"_id": 1, "site": "n"}, {"_id": 2, "site": "n"}, {"_id": 3, "site": "s"}],
        "notes": [
            note("a", json!(1), json!(null)), note("b", json!(1.0), json!(2)), note("c", json!(1), json!(2.0)),
            note("d", json!(1), json!(10)), note("e", json!(1), json!(11)), note("f", json!(2), json!(0)),
            note("g", json!(3), json!(0)), note("h", json!(null), json!(0)),
        ],
    });
    let in_my_lists = "list IN (SELECT _id FROM lists WHERE site IN mine) AND NOT gone";
    for (condition, limit, expected) in [
        (in_my_lists, "at DESC LIMIT 2 BY list", "cdf"),
        (in_my_lists, "at LIMIT 2 BY list", "abf"),
        (in_my_lists, "at DESC, id ASC LIMIT 2 BY list", "bdf"),
        (in_my_lists, "at IS NULL, at LIMIT 1 BY list, at > 5", "abdf"),
        ("true", "at DESC LIMIT 1 BY list", "efgh"),
        ("NOT gone", "at DESC LIMIT 2", "cd"),
        (
            "(list = 3 OR list IN (SELECT _id FROM lists WHERE site IN mine)) AND NOT gone",
            "at DESC LIMIT 1 BY list",
            "dfg",
        ),
    ] {
        assert_eq!(
            ids(&query(&format!("{condition} ORDER BY {limit}")), &documents, &ann()).concat(),
            expected,
            "{limit}"
        );
    }
}

#[test]
fn a_limit_that_cannot_work_is_refused_with_one_that_does() {
    for (condition, expected) in [
        ("site IN mine ORDER BY at DESC LIMIT 5", "write `LIMIT 5 BY site`"),
        ("\"ownerId\" = auth.user_id() ORDER BY at LIMIT 5 BY list", "write `LIMIT 5 BY list, \"ownerId\"`"),
        ("auth.user_id() IN readers ORDER BY at LIMIT 5 BY list", "BY list, readers`"),
        ("site IN mine OR public ORDER BY at LIMIT 5 BY site", "list each side under `queries`"),
        ("site IN mine LIMIT 5 BY site", "needs `ORDER BY`"),
        ("site IN mine ORDER BY at", "LIMIT 50 BY room"),
        ("site IN mine ORDER BY at LIMIT 0 BY site", "from 1 to 10000"),
        ("site IN mine ORDER BY at LIMIT 10001 BY site", "from 1 to 10000"),
        ("site IN mine ORDER BY at LIMIT subscription.parameter('n') BY site", "the same for every device"),
        ("site IN mine ORDER BY at LIMIT 5 OFFSET 5", "cannot skip"),
        ("site IN mine ORDER BY at NULLS LAST LIMIT 5 BY site", "IS NULL"),
        ("site IN mine ORDER BY 1 LIMIT 5 BY site", "fields of `notes`"),
        ("site IN mine ORDER BY at LIMIT 5 BY auth.user_id()", "fields of `notes`"),
        ("site IN mine ORDER BY a, b, c, d, e LIMIT 5 BY site", "at most 4"),
        ("list IN (SELECT _id FROM lists ORDER BY at LIMIT 5)", "the whole query of a stream"),
    ] {
        let errors = compile(&query(condition)).errors;
        assert!(errors.first().is_some_and(|error| error.to_string().contains(expected)), "{condition}: {errors:?}");
    }
    let limited = "SELECT _id AS id FROM t ORDER BY a LIMIT 1";
    for file in [
        json!({"bucket_definitions": {"all": {"data": [limited]}}}),
        json!({"bucket_definitions": {"all": {"parameters": limited, "data": ["SELECT _id AS id FROM t WHERE a = bucket.id"]}}}),
        json!({"config": {"edition": 3}, "with": {"few": limited}, "streams": {"all": {"query": "SELECT * FROM t WHERE a IN few"}}}),
    ] {
        let errors = compile(&file.to_string()).errors;
        assert!(errors.iter().any(|error| error.message.contains("the whole query of a stream")), "{file}: {errors:?}");
    }
}
