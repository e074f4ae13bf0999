//! The rule language from outside: rule text and documents in, rows out.

mod convert;
mod recorded;
mod support;
