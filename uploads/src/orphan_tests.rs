//! Inserting a parent gives nobody the children of another.

use bson::{Document, RawDocumentBuf, doc, oid::ObjectId};
use sakia_rules::{Collection, compile};
use serde_json::{Value as Json, json};

use crate::{Upload, decide::Terms, judge};

const ID: &str = "0102030405060708090a0b0c";
const MINE: &str = "(SELECT _id FROM lists WHERE owner = auth.user_id())";

fn rules(query: &str, lists: &str, more: &str) -> String {
    let lists = format!("lists: {{ set: {{ owner: auth.user_id() }}, delete: true, {lists} }}");
    format!("config: {{ edition: 3 }}\nstreams: {{ all: {{ query: \"{query}\" }} }}\nwrites:\n  {lists}\n  {more}\n")
        .replace("MINE", MINE)
}

fn new_list() -> Json {
    json!({ "op": "PUT", "table": "lists", "id": ID })
}

/// Whether ann's transaction is refused for orphans.
fn is_refused(rules: &str, stored: &[(&str, Document)], crud: &[Json]) -> bool {
    let compiled = compile(rules);
    let rules = compiled.rules.unwrap_or_else(|| panic!("{:?}", compiled.errors));
    let claims = json!({ "sub": "ann", "role": "member" });
    let terms =
        Terms { rules: rules.writes().unwrap(), claims: claims.as_object().unwrap(), database: "app", now_ms: 0 };
    let raw: Vec<_> = stored.iter().map(|(name, one)| (*name, RawDocumentBuf::try_from(one).unwrap())).collect();
    let in_app = |name| Collection { database: "app", name, is_default_database: true };
    let documents: Vec<_> = raw.iter().map(|(name, raw)| (in_app(name), &**raw)).collect();
    let upload = Upload::of_operations(&json!(crud).to_string()).unwrap();
    judge(terms, &upload.transactions[0], &documents).inspect_err(|why| assert_eq!(why.rule, "lists.orphans")).is_err()
}

#[test]
fn a_parent_is_refused_however_its_orphans_name_it() {
    let seats = "seats: { columns: { list: string, person: string }, insert: list IN MINE }";
    let id = ObjectId::parse_str(ID).unwrap();
    for (query, more, link) in [
        ("SELECT * FROM todos WHERE list IN MINE", "", doc! { "list": ID }),
        ("SELECT * FROM todos WHERE list IN MINE", "", doc! { "list": id }),
        ("SELECT * FROM todos WHERE lower(list) IN MINE", "", doc! { "list": ID.to_uppercase() }),
        ("SELECT * FROM todos WHERE place ->> 'list' IN MINE", "", doc! { "place": { "list": id } }),
        ("SELECT * FROM todos WHERE lists && MINE", "", doc! { "lists": ["other", ID] }),
        ("SELECT * FROM todos WHERE _id IN MINE", "", doc! { "_id": id }),
        ("SELECT * FROM notes WHERE todo IN (SELECT _id FROM todos WHERE list IN MINE)", "", doc! { "list": ID }),
        (
            "SELECT t.* FROM todos t JOIN lists l ON t.list = l._id WHERE l.owner = auth.user_id()",
            "",
            doc! { "list": ID },
        ),
        // She would first insert the list, and then seat herself.
        (
            "SELECT * FROM todos WHERE list IN (SELECT list FROM seats WHERE person = auth.user_id())",
            seats,
            doc! { "list": ID },
        ),
        ("SELECT * FROM lists", "todos: { update: list IN MINE }", doc! { "list": ID }),
    ] {
        let rules = rules(query, "insert: true", more);
        let mut orphan = doc! { "_id": "t" };
        orphan.extend(link);
        assert!(is_refused(&rules, &[("todos", orphan)], &[new_list()]), "{query}");
        assert!(!is_refused(&rules, &[("todos", doc! { "_id": "t", "list": "other" })], &[new_list()]), "{query}");
    }
}

#[test]
fn only_the_children_of_others_stand_in_the_way() {
    let query = "SELECT * FROM todos WHERE list IN MINE";
    for (todos, by, expected) in [
        ("set: { by: auth.user_id() }, insert: true", "ann", false),
        ("set: { by: auth.user_id() }, insert: true", "bea", true),
        ("insert: by = auth.user_id()", "ann", false),
        ("insert: by = auth.user_id()", "bea", true),
        ("insert: \"auth.parameter('role') = 'member'\"", "bea", true),
        ("insert: true", "bea", true),
    ] {
        let rules = rules(query, "insert: true", &format!("todos: {{ columns: {{ list: string }}, {todos} }}"));
        let stored = [("todos", doc! { "_id": "t", "list": ID, "by": by })];
        assert_eq!(is_refused(&rules, &stored, &[new_list()]), expected, "{todos}, by {by}");
    }

    let open = rules(query, "insert: true", "todos: { columns: { list: string }, insert: true }");
    let child = json!({ "op": "PUT", "table": "todos", "id": "t", "op_data": { "list": ID } });
    assert!(!is_refused(&open, &[], &[child, new_list()]), "the child is of the same transaction");
    let tree = [("lists", doc! { "_id": ID }), ("todos", doc! { "_id": "t", "list": ID })];
    let delete = json!({ "op": "DELETE", "table": "lists", "id": ID });
    assert!(!is_refused(&open, &tree, &[delete, new_list()]), "the parent is only replaced");
}

#[test]
fn nothing_is_looked_for_where_the_id_is_not_free_and_a_wildcard_is_an_error() {
    let has_children = |query, lists| {
        let rules = compile(&rules(query, lists, "")).rules?;
        Some(rules.writes().unwrap().tables[0].has_children())
    };
    let (plain, wildcard) = ("SELECT * FROM todos WHERE list IN MINE", r#"SELECT * FROM \"t%\" t WHERE list IN MINE"#);
    for (query, lists, expected) in [
        (plain, "insert: true", Some(true)),
        (plain, "insert: false", Some(false)),
        (plain, "insert: _id = auth.user_id()", Some(false)),
        (plain, "insert: true, accept_potentially_dangerous_queries: true", Some(false)),
        (
            "SELECT * FROM lists WHERE _id IN (SELECT list FROM seats WHERE person = auth.user_id())",
            "insert: true",
            Some(false),
        ),
        (wildcard, "insert: true", None),
        (wildcard, "insert: false", Some(false)),
    ] {
        assert_eq!(has_children(query, lists), expected, "{query}, {lists}");
    }
}
