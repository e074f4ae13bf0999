//! What every other part uses.

pub mod rate;
pub mod refusal;
pub mod trouble;
