//! What every other part uses.

pub mod process;
pub mod rate;
pub mod refusal;
pub mod trouble;
