//! End-to-end tests: the real binary on real databases, one module per topic, in one program so that they share servers.

mod admin;
mod bad_day;
mod commands;
mod demo;
mod deployments;
mod rule_tools;
mod sandbox;
mod tls;
mod tokens;
mod transport;
mod websocket;
