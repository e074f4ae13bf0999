//! What the planner makes and the evaluator runs.

mod absence;
mod expr;
mod guard;
mod identity;
mod mention;
mod query;
mod resolver;
mod trust;
mod window;

pub(crate) use absence::{Lacking, lacking};
pub(crate) use expr::{Condition, Expr, Form, Guard, Guarded, Operand, Origin, Part, Path, Watched, Window};
pub(crate) use guard::{path_of, paths_in};
pub(crate) use identity::identity;
pub(crate) use mention::Mention;
pub(crate) use query::{Branch, Column, Limit, Loop, Projection, Query, Star, Yields};
pub use query::{View, ViewKind};
pub(crate) use resolver::{Grant, Input, Resolver, Step};
pub(crate) use trust::reads_token;

pub(crate) use crate::value::{Elements, Extract};
