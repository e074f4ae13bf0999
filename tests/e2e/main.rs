//! End-to-end tests: the real binary on real databases, one module per topic, in one program so that they share servers.

mod access;
mod admin;
mod bad_day;
mod commands;
mod compaction;
mod connecting;
mod demo;
mod deployments;
mod documents;
mod first_minute;
mod leader;
mod outage;
mod reload;
mod replication;
mod rule_tools;
mod sandbox;
mod seeded;
mod snapshot;
mod source_faults;
mod source_identity;
mod storage_faults;
mod tls;
mod tokens;
mod transport;
mod websocket;
mod write_checkpoints;
