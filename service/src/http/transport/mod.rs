//! How bytes reach clients, and come from them.

pub mod body;
pub mod lines;
pub mod negotiate;
pub mod outbox;
pub mod server;
pub mod websocket;
