//! The plan, with its views, buckets and lookups, must give the rows of a query run directly by nested loops.

use std::collections::BTreeSet;

use proptest::prelude::*;
use sakia_rules::compile_stored;
use serde_json::{Value, json};

use crate::support::{config, try_rows};

pub const COLLECTIONS: [&str; 3] = ["t", "u", "v"];
/// The last makes a link to a parent.
const FIELDS: [&str; 3] = ["a", "b", "_id"];

/// Where a value comes from: a table in scope, counted outwards and wrapping around, or else the claims.
type Place = Option<usize>;

#[derive(Clone, Debug)]
enum Scalar {
    Literal(i64),
    Field(Place, usize),
}

#[derive(Clone, Debug)]
enum Condition {
    Equal(Scalar, Scalar),
    /// The field is not equal to the literal, which also holds for NULL.
    Differs(Place, usize, i64),
    InList(Scalar, Place),
    Overlap(Place, Place),
    In(Scalar, Box<Select>, usize),
    Exists(Box<Select>),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

#[derive(Clone, Debug)]
struct Select {
    tables: Vec<usize>,
    condition: Condition,
}

fn selects(condition: impl Strategy<Value = Condition>) -> impl Strategy<Value = Select> {
    let tables = prop_oneof![3 => prop::collection::vec(0..3usize, 1), 1 => prop::collection::vec(0..3usize, 2)];
    (tables, condition).prop_map(|(tables, condition)| Select { tables, condition })
}

fn conditions() -> impl Strategy<Value = Condition> {
    let place = || prop_oneof![3 => Just(Some(0)), 2 => (1..4usize).prop_map(Some), 3 => Just(None)];
    let scalar = move || prop_oneof![1 => (0..3i64).prop_map(Scalar::Literal), 6 => (place(), 0..2usize).prop_map(|(at, field)| Scalar::Field(at, field)), 1 => place().prop_map(|at| Scalar::Field(at, 2))];
    let leaf = prop_oneof![
        5 => (scalar(), scalar()).prop_map(|(left, right)| Condition::Equal(left, right)),
        1 => (place(), 0..2usize, 0..3i64).prop_map(|(at, field, literal)| Condition::Differs(at, field, literal)),
        2 => (scalar(), place()).prop_map(|(value, list)| Condition::InList(value, list)),
        1 => (place(), place()).prop_map(|(left, right)| Condition::Overlap(left, right)),
    ];
    leaf.prop_recursive(4, 12, 2, move |inner| {
        prop_oneof![
            2 => (scalar(), selects(inner.clone()), 0..2usize).prop_map(|(value, select, field)| Condition::In(value, select.into(), field)),
            3 => (0..2usize, selects(inner.clone())).prop_map(|(link, select)| Condition::In(Scalar::Field(Some(0), link), select.into(), 2)),
            1 => selects(inner.clone()).prop_map(|select| Condition::Exists(select.into())),
            3 => prop::collection::vec(inner.clone(), 2..4).prop_map(Condition::And),
            2 => prop::collection::vec(inner, 2..3).prop_map(Condition::Or),
        ]
    })
}

/// Documents and claims alike: few values, so that many match.
pub fn records() -> impl Strategy<Value = Value> {
    let value = || {
        prop::sample::select(vec![
            json!(0),
            json!(0),
            json!(1),
            json!(1),
            json!(1.0),
            json!(2),
            json!("1"),
            json!("\",\\"),
            json!(null),
        ])
    };
    (value(), value(), prop::collection::vec(value(), 0..4))
        .prop_map(|(a, b, list)| json!({"a": a, "b": b, "list": list}))
}

/// Tables are named by their depth in scope: `t0`, `t1` and so on.
fn write(condition: &Condition, depth: usize) -> String {
    let field = |place: &Place, name: &str| match place {
        Some(outwards) => format!("t{}.{name}", depth - 1 - outwards % depth),
        None => format!("auth.parameter('{name}')"),
    };
    let scalar = |scalar: &Scalar| match scalar {
        Scalar::Literal(literal) => literal.to_string(),
        Scalar::Field(place, index) => field(place, FIELDS[*index]),
    };
    let join = |parts: &[Condition], word| {
        format!("({})", parts.iter().map(|part| write(part, depth)).collect::<Vec<_>>().join(word))
    };
    match condition {
        Condition::Equal(left, right) => format!("{} = {}", scalar(left), scalar(right)),
        Condition::Differs(place, index, literal) => format!("{} != {literal}", field(place, FIELDS[*index])),
        Condition::InList(value, list) => format!("{} IN {}", scalar(value), field(list, "list")),
        Condition::Overlap(left, right) => format!("{} && {}", field(left, "list"), field(right, "list")),
        Condition::In(value, select, index) => {
            format!("{} IN (SELECT t{depth}.{} {})", scalar(value), FIELDS[*index], tail(select, depth))
        }
        Condition::Exists(select) => format!("EXISTS (SELECT 1 {})", tail(select, depth)),
        Condition::And(parts) => join(parts, " AND "),
        Condition::Or(parts) => join(parts, " OR "),
    }
}

fn tail(select: &Select, depth: usize) -> String {
    let tables: Vec<_> =
        select.tables.iter().zip(depth..).map(|(table, n)| format!("{} t{n}", COLLECTIONS[*table])).collect();
    format!("FROM {} WHERE {}", tables.join(", "), write(&select.condition, depth + tables.len()))
}

fn equal(left: &Value, right: &Value) -> bool {
    (left.is_string() && left == right) || (left.is_number() && left.as_f64() == right.as_f64())
}

struct World<'a> {
    documents: &'a Value,
    claims: &'a Value,
}

impl<'a> World<'a> {
    /// The first table's document, for each combination that passes.
    fn run(&self, select: &Select, scope: &[&'a Value]) -> Vec<&'a Value> {
        let mut combinations = vec![scope.to_vec()];
        for table in &select.tables {
            let documents = self.documents[COLLECTIONS[*table]].as_array().unwrap();
            combinations = combinations
                .iter()
                .flat_map(|known| documents.iter().map(|next| [known, &[next][..]].concat()))
                .collect();
        }
        combinations.iter().filter(|rows| self.holds(&select.condition, rows)).map(|rows| rows[scope.len()]).collect()
    }

    fn holds(&self, condition: &Condition, scope: &[&'a Value]) -> bool {
        let record =
            |place: &Place| place.map_or(self.claims, |outwards| scope[scope.len() - 1 - outwards % scope.len()]);
        let list = |place| record(place)["list"].as_array().unwrap().iter();
        let scalar = |scalar: &Scalar| match scalar {
            Scalar::Literal(literal) => json!(literal),
            Scalar::Field(place, index) => record(place)[FIELDS[*index]].clone(),
        };
        match condition {
            Condition::Equal(left, right) => equal(&scalar(left), &scalar(right)),
            Condition::Differs(place, index, literal) => !equal(&record(place)[FIELDS[*index]], &json!(literal)),
            Condition::InList(value, place) => list(place).any(|item| equal(&scalar(value), item)),
            Condition::Overlap(left, right) => list(left).any(|left| list(right).any(|right| equal(left, right))),
            Condition::In(value, select, index) => {
                self.run(select, scope).iter().any(|row| equal(&scalar(value), &row[FIELDS[*index]]))
            }
            Condition::Exists(select) => !self.run(select, scope).is_empty(),
            Condition::And(parts) => parts.iter().all(|part| self.holds(part, scope)),
            Condition::Or(parts) => parts.iter().any(|part| self.holds(part, scope)),
        }
    }
}

/// A query of any shape, on the collections `t`, `u` and `v`.
pub fn queries() -> impl Strategy<Value = String> {
    selects(conditions()).prop_map(|select| format!("SELECT t0._id AS id {}", tail(&select, 0)))
}

#[test]
fn the_plan_gives_the_rows_of_a_naive_evaluation() {
    // Several queries in two streams, of which the client gets one, so that any wrong sharing of buckets shows.
    let queries = || prop::collection::vec(selects(conditions()), 1..4);
    let collections = prop::collection::vec(prop::collection::vec(records(), 0..5), 3);
    proptest!(config(500), |(granted in queries(), other in queries(), collections in collections, claims in records())| {
        let sql = |queries: &[Select]| -> Vec<_> {
            queries.iter().zip(0..).map(|(select, n)| format!("SELECT {n} || '/' || t0._id AS id {}", tail(select, 0))).collect()
        };
        let streams = json!({"other": {"queries": sql(&other)}, "granted": {"auto_subscribe": true, "queries": sql(&granted)}});
        let text = json!({"config": {"edition": 3}, "streams": streams}).to_string();
        let mut documents = json!({});
        for (name, mut records) in COLLECTIONS.into_iter().zip(collections) {
            records.iter_mut().zip(0..).for_each(|(record, id)| record["_id"] = json!(id));
            documents[name] = records.into();
        }
        let world = World { documents: &documents, claims: &claims };
        let ids = |(select, n): (&Select, u8)| world.run(select, &[]).into_iter().map(move |row| format!("{n}/{}", row["_id"]));
        let expected: BTreeSet<_> = granted.iter().zip(0..).flat_map(ids).collect();
        // Stored rules may negate a claim without saying what its absence means.
        let compiled = compile_stored(&text);
        prop_assume!(compiled.errors.iter().all(|error| !error.message.contains("256 branches")));
        prop_assert!(compiled.errors.is_empty(), "{:?}\n{}", compiled.errors, text);
        let rows = try_rows(&compiled.rules.unwrap(), &documents, &json!({"claims": claims})).unwrap();
        prop_assert_eq!(rows.into_iter().map(|(_, id, _)| id).collect::<BTreeSet<_>>(), expected, "{}", text);
    });
}
