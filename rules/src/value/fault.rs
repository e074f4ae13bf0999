//! Evaluation errors.

/// Why an expression has no value. It never quotes the data, since it ends up in logs.
pub(crate) type Fault = String;
