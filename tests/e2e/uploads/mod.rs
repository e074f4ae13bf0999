//! Writes from devices, under write rules.

mod contention;
mod faults;
mod keeping;
mod matching;
mod offboarding;
mod operating;
mod repeats;
pub mod support;
mod writing;
