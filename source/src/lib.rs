//! How sakia reads MongoDB: positions, identity, change streams and scans.

mod settings;

pub use settings::{PostImages, Settings};
