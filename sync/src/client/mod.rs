//! One client. The rules' `Access` decides what it is granted, `progress` what it is sent, and `release` whether it needs
//! a write checkpoint unasked. `connection` and `pages` do the reading.

mod connection;
pub mod emptying;
mod pages;
mod progress;
mod release;
pub mod write_checkpoint;

pub use connection::Connection;
