//! `sakia rules test`: a team's expectations of its rules, checked with no database.
//!
//! Rows come from the evaluator and the resolver that serve devices, and uploads are judged by the code that applies
//! them. `docs/testing-rules.md` describes the file.

mod file;
mod run;
mod starter;
#[cfg(test)]
mod tests;

pub use file::TestFile;
pub use run::Verdict;
pub use starter::starter;
