//! What the planner makes and the evaluator runs.

mod expr;
mod identity;
mod mention;
mod query;
mod resolver;
mod window;

pub(crate) use expr::{Condition, Expr, Form, Operand, Origin, Part, Window};
pub(crate) use identity::identity;
pub(crate) use mention::Mention;
pub use query::ViewKind;
pub(crate) use query::{Branch, Column, Loop, Projection, Query, Star, Yields};
pub(crate) use resolver::{Grant, Input, Resolver, Step};
pub(crate) use window::start_clock;

pub(crate) use crate::value::{Elements, Extract};
