//! The rule language from outside: rule text and documents in, rows out.

mod access;
mod bad_input;
mod convert;
mod defects;
mod documents;
mod edits;
mod fix;
mod hiding;
mod manual;
mod messages;
mod naive;
mod recorded;
mod refusals;
mod requests;
mod rows;
mod support;
mod views;
mod windows;
mod writes;
