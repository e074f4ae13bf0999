//! The rule language from outside: rule text and documents in, rows out.

mod bad_input;
mod convert;
mod defects;
mod documents;
mod manual;
mod messages;
mod naive;
mod recorded;
mod requests;
mod support;
mod views;
