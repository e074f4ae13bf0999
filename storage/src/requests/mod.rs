//! What any process may ask of the leader.

mod heartbeat;
mod store;
mod write_checkpoints;

pub use heartbeat::RulesHeartbeat;
pub use store::Requests;
