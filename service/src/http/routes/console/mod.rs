//! The operator's console: its files, and the read-only routes behind the admin token. `console/api.js` has the types
//! of their answers.

mod files;
mod questions;
mod reports;
mod router;

pub use router::router;
