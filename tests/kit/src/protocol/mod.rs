//! The one reader of the sync protocol's transports. It shares no code with the service.

mod endpoint;
mod lines;
mod response;
mod rsocket;
mod transport;

pub use endpoint::Endpoint;
pub use lines::Lines;
pub(crate) use rsocket::{Frame, RSocket, SYNC_PATH};
pub use transport::Transport;
