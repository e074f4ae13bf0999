//! Runs a plan: over one document for a view, or over one request for a resolver.

mod bson;
mod expression;
mod functions;
mod geometry;
mod json;
mod output;
mod time;
mod value;

pub use self::bson::{Document, describe_id};
pub(crate) use expression::{Context, RequestValues};
pub(crate) use functions::{FUNCTIONS, Function};
pub use output::{Output, Row};
pub(crate) use value::Value;

/// Why an expression has no value. It never quotes the data, since it ends up in logs.
pub(crate) type Fault = String;

/// The config flags that decide how BSON values read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Format {
    pub iso_dates: bool,
    pub whole_seconds: bool,
    pub json_booleans: bool,
}
