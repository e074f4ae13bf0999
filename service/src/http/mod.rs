//! The service's port: routes for clients and operators. `docs/api.md` describes them.

mod answer;
mod caller;
mod limits;
mod lobby;
mod router;
mod routes;
mod state;
mod transport;

pub use answer::{Answer, data, no_route};
pub use router::serve;
pub use routes::probes;
pub use state::State;
pub use transport::body;
pub use transport::server::{bind, serve_router};
