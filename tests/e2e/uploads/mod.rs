//! Writes from devices, under write rules.

mod contention;
mod faults;
mod hook;
mod keeping;
mod matching;
mod offboarding;
mod operating;
mod orphans;
mod repeats;
mod replay;
pub mod support;
mod writing;
