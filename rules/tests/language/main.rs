//! The rule language from outside: rule text and documents in, rows out.

mod access;
mod bad_input;
mod comparisons;
mod convert;
mod defects;
mod documents;
mod edits;
mod fix;
mod guards;
mod hiding;
mod manual;
mod messages;
mod naive;
mod recorded;
mod refusals;
mod relations;
mod requests;
mod rows;
mod self_grants;
mod support;
mod trust;
mod views;
mod windows;
mod writes;
