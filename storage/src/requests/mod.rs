//! What any process may ask of the leader.

mod carriers;
mod store;

pub use carriers::Carrier;
pub use store::Requests;
