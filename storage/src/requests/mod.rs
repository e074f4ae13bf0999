//! What any process may ask of the leader.

mod store;

pub use store::Requests;
