//! Comparisons with `'now'`.

use proptest::prelude::*;
use sakia_rules::{Change, Document, Output, Rules, compile, compile_stored};
use serde_json::{Value, json};

use crate::support::{collection, config, raw, rules, stream};

const DAY: i64 = 86_400;

fn time(text: &str) -> i64 {
    bson::DateTime::parse_rfc3339_str(format!("{text}Z")).unwrap().timestamp_millis() / 1000
}

fn date(milliseconds: i64) -> Value {
    json!({"$date": {"$numberLong": milliseconds.to_string()}})
}

fn window(condition: &str) -> Rules {
    rules(&stream(&format!("SELECT * FROM t WHERE {condition}")))
}

/// What the first view, which is the innermost lookup if there is one, makes of the document.
fn at(rules: &Rules, document: &Value, now: i64) -> Output {
    let mut output = Output::default();
    rules.views()[0].evaluate(&collection("t"), &Document::new(raw(document).as_bytes(), now), &mut output);
    output
}

/// Whether it is in at first, and each time that is announced after that.
fn history(condition: &str, document: Value) -> (bool, Vec<i64>) {
    let rules = window(condition);
    let next = |now: &i64| at(&rules, &document, *now).next_change();
    (at(&rules, &document, 0).rows().len() > 0, std::iter::successors(next(&0), next).collect())
}

#[test]
fn a_row_enters_and_leaves_at_the_very_second() {
    let due = 10 * DAY;
    let document =
        json!({"due": date(due * 1000), "late": date(due * 1000 + 500), "seconds": due, "day": "1970-01-11"});
    for (condition, is_in, turns) in [
        ("due > datetime('now')", true, vec![due]),
        ("due >= datetime('NOW')", true, vec![due + 1]),
        ("late > datetime('now')", true, vec![due + 1]),
        ("datetime('now', '-30 days') < day", true, vec![due + 30 * DAY]),
        ("unixepoch(due) <= unixepoch('now', '+1.5 hours')", false, vec![due - 5400]),
        ("due > unixepoch('now') AND seconds > unixepoch('now', 'subsec')", true, vec![due]),
        ("datetime(seconds, 'unixepoch', '+2 days') > datetime('now')", true, vec![due + 2 * DAY]),
        ("due BETWEEN datetime('now', '-1 hour') AND datetime('now', '+2 days')", false, vec![8 * DAY, due + 3601]),
        ("datetime('now') NOT BETWEEN day AND late", true, vec![due, due + 1]),
        ("day = datetime('now', 'start of day')", false, vec![due, due + DAY]),
        ("day != datetime('now', 'start of day')", true, vec![due, due + DAY]),
        ("due >= datetime('now', 'start of day', 'weekday 0', '-6 days')", true, vec![11 * DAY]),
        ("due >= datetime('now', 'start of month', '-1 month')", true, vec![time("1970-03-01T00:00:00")]),
        ("pinned OR NOT (due < datetime('now', '-1 year'))", true, vec![due + 365 * DAY + 1]),
        ("a IN (SELECT seconds FROM t WHERE due > datetime('now'))", true, vec![due]),
        ("due > datetime('now') AND pinned", false, vec![]),
        ("absent > datetime('now')", false, vec![]),
    ] {
        assert_eq!(history(condition, document.clone()), (is_in, turns), "{condition}");
    }
}

#[test]
fn a_month_back_from_a_day_that_the_month_lacks_runs_over_as_in_sqlite() {
    let (_, turns) = history("due > datetime('now', '-1 month')", json!({"due": "2025-03-02"}));
    assert_eq!(turns, ["2025-03-30T00:00:00", "2025-04-01T00:00:00", "2025-04-02T00:00:00"].map(time));
}

#[test]
fn a_value_that_is_no_time_withholds_the_document_even_under_not() {
    let rules = window("NOT (due < datetime('now'))");
    for due in [json!("never"), json!(1_700_000_000), json!({"a": 1})] {
        let output = at(&rules, &json!({"due": due}), 0);
        assert!(output.rows().len() == 0 && output.problems().len() == 1, "{due}");
    }
    let far = history("due > unixepoch('now', '-1 month')", json!({"due": 1e300}));
    assert_eq!(far, (true, vec![]));
}

#[test]
fn any_other_use_is_refused_with_a_form_that_works() {
    for query in [
        "SELECT datetime('now') AS seen FROM t",
        "SELECT due < datetime('now') AS overdue FROM t",
        "SELECT * FROM t WHERE unixepoch(due) > unixepoch('now') - 60",
        "SELECT * FROM t WHERE iif(due > datetime('now'), a, b)",
        "SELECT * FROM t WHERE datetime('now') < '2030-01-01'",
        "SELECT * FROM t WHERE auth.parameter('until') > unixepoch('now')",
        "SELECT * FROM t WHERE datetime('now') BETWEEN a AND datetime('now', '+1 day')",
        "SELECT * FROM t WHERE datetime('now') IN (SELECT due FROM u)",
        "SELECT * FROM t WHERE datetime(due, 'localtime') > datetime('now')",
        "SELECT * FROM t WHERE due > 'now'",
    ] {
        let errors = compile(&stream(query)).errors;
        assert!(
            errors.first().is_some_and(|error| error.to_string().contains("due > datetime('now'")),
            "{query}: {errors:?}"
        );
        assert_eq!(compile_stored(&stream(query)).errors, []);
    }
    for (now, hint) in [
        ("now()", "due > datetime('now'"),
        ("date('now')", "due > datetime('now'"),
        ("CURRENT_TIMESTAMP", "due > datetime('now'"),
        ("datetime()", "due > datetime('now'"),
        ("datetime('now', '-2 weeks')", "'-30 days'"),
        ("datetime('now', '1e30 days')", "'-30 days'"),
        ("datetime('now', grace)", "'-30 days'"),
    ] {
        let errors = compile(&stream(&format!("SELECT * FROM t WHERE due > {now}"))).errors;
        assert!(errors[0].to_string().contains(hint), "{now}: {errors:?}");
    }
}

#[test]
fn a_forecast_skips_the_turns_that_change_no_row() {
    let rules = window("a < datetime('now') AND b < datetime('now')");
    let document = raw(&json!({"a": date(5000), "b": date(9000)}));
    let forecast = |now| rules.views()[0].forecast(&collection("t"), &Document::new(document.as_bytes(), now));
    assert_eq!(forecast(0), Some(Change { at: 10, entering: 1, leaving: 0 }));
    assert_eq!(forecast(10), None);
}

fn conditions() -> impl Strategy<Value = String> {
    let modifier = prop_oneof![
        4 => (-3..4, prop::sample::select(vec!["seconds", "hours", "days", "months"])).prop_map(|(n, unit)| format!("{n} {unit}")),
        1 => prop::sample::select(vec!["start of day", "start of month", "start of year", "weekday 3", "-1 year"]).prop_map(str::to_owned),
    ];
    let now = (prop::sample::select(vec!["datetime", "unixepoch"]), prop::collection::vec(modifier, 0..3)).prop_map(
        |(function, modifiers)| {
            format!("{function}('now'{})", modifiers.iter().map(|m| format!(", '{m}'")).collect::<String>())
        },
    );
    let field = || prop::sample::select(vec!["a", "b", "unixepoch(a, '+1 month')", "datetime(b, 'start of day')"]);
    let operator = || prop::sample::select(vec!["<", "<=", ">", ">=", "=", "!="]);
    let leaf = prop_oneof![
        (field(), operator(), now.clone()).prop_map(|(field, operator, now)| format!("{field} {operator} {now}")),
        (field(), operator(), now.clone()).prop_map(|(field, operator, now)| format!("{now} {operator} {field}")),
        (field(), now.clone(), now.clone()).prop_map(|(field, from, to)| format!("{field} BETWEEN {from} AND {to}")),
        now.prop_map(|now| format!("{now} BETWEEN a AND b")),
    ];
    leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("({left} AND {right})")),
            (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("({left} OR {right})")),
            inner.prop_map(|inner| format!("NOT ({inner})")),
        ]
    })
}

#[test]
fn the_next_change_is_never_late() {
    // From late January of a leap year, so that months of every length end.
    let start = time("2024-01-25T00:00:00");
    let moment =
        || (0..100i64, prop_oneof![Just(0), 0..DAY]).prop_map(move |(days, seconds)| start + days * DAY + seconds);
    proptest!(config(150), |(condition in conditions(), a in moment(), b in moment(), fraction in 0..2i64)| {
        let rules = window(&condition);
        let document = raw(&json!({"a": date(a * 1000), "b": date(b * 1000 + fraction * 500)}));
        let evaluate = |now| {
            let mut output = Output::default();
            rules.views()[0].evaluate(&collection("t"), &Document::new(document.as_bytes(), now), &mut output);
            (output.rows().len(), output.next_change().unwrap_or(i64::MAX))
        };
        // Rows can turn only near a midnight or at a field's time of day, give or take what the modifiers add.
        let times_of_day = [0, a % DAY, b % DAY].into_iter().flat_map(|time| [time - 1, time, time + 1, time + 7200]);
        let mut probes: Vec<_> = times_of_day.flat_map(|time| (-20..130).map(move |day| start + day * DAY + time)).collect();
        probes.sort_unstable();
        let (mut rows, mut due) = evaluate(probes[0]);
        for probe in probes {
            while due <= probe {
                prop_assert_eq!(evaluate(due - 1).0, rows, "{} just before {}", &condition, due);
                let (then, next) = evaluate(due);
                prop_assert!(next > due);
                rows = then;
                due = next;
            }
            prop_assert_eq!(evaluate(probe).0, rows, "{} at {}", &condition, probe);
        }
    });
}
