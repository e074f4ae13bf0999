//! Every stored byte and JSON value. No I/O.

pub(crate) mod codec;
pub mod collection;
pub mod deployment;
pub mod index;
pub mod ledger;
pub mod op_buffer;
pub mod pack;
pub mod report;
pub mod segment;
