//! Write rules through which a user could give herself a right.

use sakia_rules::{compile, compile_stored};

const STREAMS: &str = "config: { edition: 3 }
with:
  mine: SELECT list FROM seats WHERE person = auth.user_id() AND until > datetime('now')
  led: SELECT list FROM seats WHERE person = auth.user_id() AND role = 'admin'
streams:
  all:
    queries:
      - SELECT * FROM cards WHERE list IN mine
      - SELECT * FROM budgets WHERE list IN led
      - SELECT * FROM comments WHERE card IN (SELECT _id FROM cards WHERE list IN mine AND NOT hidden)
      - SELECT * FROM users WHERE _id IN (SELECT person FROM seats WHERE list IN mine)
      - SELECT * FROM reports WHERE org IN (SELECT org FROM users WHERE _id = auth.user_id() AND staff)
";

/// The fields that the errors name.
fn refused(text: &str) -> Vec<String> {
    assert_eq!(compile_stored(text).errors, [], "{text}");
    let field = |message: &str| Some(message.split_once("grants by its `")?.1.split_once('`')?.0.to_owned());
    compile(text).errors.iter().map(|error| field(&error.message).expect(&error.message)).collect()
}

fn file(table: &str, columns: &str, rest: &str) -> String {
    let columns: Vec<_> = columns.split(' ').map(|name| format!("{name}: string")).collect();
    let rest = rest.replace("; ", "\n    ").replace("ME", "auth.user_id()");
    format!("{STREAMS}writes:\n  {table}:\n    columns: {{ {} }}\n    {rest}\n", columns.join(", "))
}

#[test]
fn a_field_that_grants_and_is_tied_to_nothing_is_refused_unless_the_table_opts_in() {
    for (table, columns, rest, field) in [
        ("seats", "list", "set: { person: ME }; insert: true", "list"),
        ("seats", "list", "update: person = ME", "list"),
        ("seats", "list", "insert: list IS NOT NULL AND list != '' AND length(list) < 30", "list"),
        ("seats", "list", "insert: list IN mine OR person = ME", "list"),
        ("seats", "list", "insert: list IN (SELECT _id FROM lists)", "list"),
        ("seats", "list title", "insert: list = title", "list"),
        ("seats", "list person role", "insert: list IN mine", "role"),
        ("seats", "role", "update: person = ME AND role != 'banned'", "role"),
        ("seats", "role", "update: EXISTS (SELECT 1 FROM seats WHERE person = ME AND role = 'admin')", "role"),
        ("seats", "until", "update: list IN mine AND until > datetime('now')", "until"),
        ("users", "org name", "update: _id = ME", "org"),
        ("users", "staff", "update: _id = ME", "staff"),
    ] {
        let text = file(table, columns, rest);
        assert_eq!(refused(&text), [field], "{rest}");
        assert_eq!(refused(&format!("{text}    accept_potentially_dangerous_queries: true")), [""; 0], "{rest}");
    }
}

#[test]
fn a_parameter_query_and_a_write_rule_grant_too() {
    let seats = "  seats: { columns: { list: string }, set: { person: auth.user_id() }, insert: true }\n";
    let definition = "bucket_definitions:
  lists:
    parameters: SELECT list FROM seats WHERE person = request.user_id()
    data: [SELECT * FROM cards WHERE list = bucket.list]
writes:\n";
    let rule = "config: { edition: 3 }
streams: {}
writes:
  cards:
    delete: list IN (SELECT list FROM seats WHERE person = auth.user_id())\n";
    for grantor in [definition, rule] {
        assert_eq!(refused(&format!("{grantor}{seats}")), ["list"], "{grantor}");
    }
}

#[test]
fn ties_invitations_and_parents_pass() {
    for (table, columns, rest) in [
        ("seats", "list person", "insert: list IN mine"),
        ("seats", "list person role", "insert: list IN mine AND role IN ('reader', 'writer')"),
        ("seats", "list person role", "insert: list IN mine AND role != 'admin'"),
        ("seats", "list person role", "insert: list IN led; update: list IN led"),
        ("seats", "list role", "set: { role: \"'reader'\" }; insert: list = auth.parameter('list') OR list = 'lobby'"),
        ("seats", "list", "insert: list IN (SELECT _id FROM lists WHERE open)"),
        ("seats", "until", "update: list IN mine AND until < datetime('now', '+30 days')"),
        ("seats", "list role colour", "delete: person = ME"),
        ("users", "name", "update: _id = ME"),
        ("users", "org staff", "insert: org IN auth.parameter('orgs') AND NOT staff"),
        ("cards", "list hidden", "insert: true; update: author = ME"),
    ] {
        assert_eq!(refused(&file(table, columns, rest)), [""; 0], "{rest}");
    }
}

#[test]
fn a_check_can_tie_a_field_to_its_old_value_to_constants_or_to_a_lookup() {
    for (columns, action, test, is_tied) in [
        ("role", "update", "role = old.role", true),
        ("role", "update", "old.role IS role", true),
        ("role", "insert", "role IN ('member', 'guest')", true),
        ("list", "insert", "list IN mine", true),
        ("role", "insert", "role = old.role", false),
        ("role", "update", "old.role = 'member'", false),
        ("role", "update", "role != old.role", false),
        ("role", "update", "role = old.offer", false),
        ("role title", "update", "role IS old.title", false),
        ("role title", "update", "role = old.role OR title = 'x'", false),
        ("list", "update", "old.list IN mine", false),
    ] {
        let rest = format!("{action}: person = ME; checks: [{{ test: \"{test}\", message: No. }}]");
        assert_eq!(refused(&file("seats", columns, &rest)).is_empty(), is_tied, "{action}: {test}");
    }
}
