//! SQL text to a syntax tree, by recursive descent for clauses and precedence climbing for expressions.

mod expression;
pub(crate) mod habits;
mod lexer;
mod limit;
mod parser;
mod select;
mod syntax;
mod text;

pub use parser::quote;
pub(crate) use parser::{LIMIT_FORM, MISPLACED_LIMIT, WINDOW_FORM};
pub(crate) use syntax::{
    Column, DEPTH_MAX, Kind, Limit, Name, Node, Operator, SUBQUERY_DEPTH, Select, Source, Table, too_deep,
};
pub(crate) use text::{Grammar, Sql, parse};
