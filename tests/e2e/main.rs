//! End-to-end tests: the real binary on real databases, one module per topic, in one program so that they share servers.

mod demo;
mod sandbox;
mod tokens;
mod transport;
mod websocket;
