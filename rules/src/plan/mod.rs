//! Syntax trees to views and resolvers, for both dialects.
//!
//! 1. `scope`, `expression` and `condition` flatten a query, with its subqueries, joins and CTEs, into one formula
//!    over atoms: this table has a row, this array has an element, this test holds, these two values match.
//! 2. `branches` multiplies its `OR`s out into branches.
//! 3. `split` cuts each branch into the part that a document can answer, and the steps that a request goes through.
//!    `parents` finds the joins that are resolved when rows are written, and so belong to neither.
//! 4. `streams` and `buckets` gather those parts into views.

mod branches;
mod buckets;
mod call;
mod checks;
mod claims;
mod clock;
mod condition;
mod expression;
mod formula;
mod hiding;
mod limit;
mod parents;
mod planner;
mod projection;
mod scope;
mod split;
mod streams;
mod trust;
mod writes;

pub(crate) use planner::Joins;
pub(crate) use scope::column_name;
pub(crate) use streams::rules;
