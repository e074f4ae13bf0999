//! The change stream, cut into runs at closed times.

mod closer;
mod demand;
mod event;
mod follow;
mod pipeline;
mod run;

pub use demand::Demand;
pub(crate) use event::{Change, Event};
pub use follow::{IDLE_WAIT, Start};
pub(crate) use pipeline::{Database, Scope};
pub(crate) use run::Run;
pub use run::{Passed, Reshape};
