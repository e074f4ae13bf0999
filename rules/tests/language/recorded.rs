//! The cases in `cases/`.

use std::fs;

use sakia_rules::{Rules, compile};
use serde_json::Value;

use crate::support::{Rows, sorted, try_rows};

pub fn cases() -> Vec<Value> {
    let files = ["applications", "bucket-definitions", "errors", "expressions", "streams", "values"];
    let read = |name| fs::read_to_string(format!("{}/tests/language/cases/{name}.jsonl", env!("CARGO_MANIFEST_DIR")));
    let text = files.map(|name| read(name).unwrap()).concat();
    text.split_terminator('\n').map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn check_rows(rules: &Rules, case: &Value) -> Result<(), String> {
    for client in case["clients"].as_array().unwrap() {
        let row = |row: &Value| {
            let [table, id, data] = ["table", "id", "data"].map(|key| row[key].as_str().unwrap().to_owned());
            (table, id, sorted(&data))
        };
        let expected: Rows = client["rows"].as_array().unwrap().iter().map(row).collect();
        let got = try_rows(rules, &case["documents"], client).map_err(|error| error.to_string())?;
        if got != expected {
            let (missing, extra) = (expected.difference(&got).next(), got.difference(&expected).next());
            return Err(format!("for {}, missing {missing:?}, extra {extra:?}", client["claims"]));
        }
    }
    Ok(())
}

fn check(case: &Value) -> Result<(), String> {
    let compiled = compile(case["rules"].as_str().unwrap());
    let is_on_line = |line: u64| compiled.errors.iter().any(|error| error.line as u64 == line);
    match (&compiled.rules, case.get("error")) {
        (Some(rules), None) => check_rows(rules, case),
        (None, Some(error)) if error["line"].as_u64().is_none_or(is_on_line) => Ok(()),
        (_, expected) => Err(format!("expected {expected:?}, got {:?}", compiled.errors)),
    }
}

#[test]
fn every_case_gives_its_recorded_result() {
    let cases = cases();
    let failure = |case: &Value| check(case).err().map(|reason| format!("{}: {reason}", case["name"]));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} of {} failed:\n{}", failures.len(), cases.len(), failures.join("\n"));
    assert!(cases.len() > 400);
}
