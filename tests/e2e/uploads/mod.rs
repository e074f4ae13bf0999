//! Writes from devices, under write rules.

mod faults;
mod matching;
mod operating;
pub mod support;
mod writing;
