//! A sync service for offline-first apps: MongoDB to Postgres buckets to PowerSync client SDKs.
//!
//! [`serve`] runs the service from a [`config::Config`]. It joins the replicator, serving and uploads, and adds what
//! they leave out: the config, tokens, HTTP, the console and metrics. The other public modules answer the questions that
//! both the command line and the admin routes ask.

pub mod auth;
pub mod client_names;
pub mod config;
pub mod deploy;
pub mod devices;
mod http;
pub mod observe;
pub mod preview;
pub mod propose;
pub mod rule_tests;
mod start;
pub mod status;
pub mod trace;
pub mod uploads;

pub use start::{InvalidRules, Role, connect, serve};
