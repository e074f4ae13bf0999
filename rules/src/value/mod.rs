//! SQL values, how BSON and JSON become them, and the functions over them. Nothing here knows a plan.

pub(crate) mod bson;
pub(crate) mod clock;
pub(crate) mod decimal;
mod document;
pub(crate) mod escape;
mod fault;
mod functions;
mod geometry;
pub(crate) mod json;
mod read_json;
mod scalar;
pub(crate) mod time;

pub(crate) use self::bson::{Format, Raw};
pub use document::{Document, describe_id};
pub(crate) use fault::Fault;
pub(crate) use functions::{Comparison, FUNCTIONS, Function, NOT_FALSE};
pub(crate) use json::{Elements, Extract};
pub use read_json::read_json;
pub(crate) use scalar::Value;
