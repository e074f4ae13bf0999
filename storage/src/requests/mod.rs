//! What any process may ask of the leader.

mod carriers;
mod store;
mod write_checkpoints;

pub use carriers::Carrier;
pub use store::Requests;
