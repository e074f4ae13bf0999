//! The change stream, cut into runs at closed times.

mod closer;
mod demand;
mod event;
mod fence;
mod idle;
mod pipeline;
mod preview;
mod replica_set;
mod run;
mod sharded;
mod start;

pub use demand::Demand;
pub(crate) use event::{Change, Event};
pub(crate) use pipeline::{Database, Scope};
pub use preview::Preview;
pub(crate) use preview::PreviewSender;
pub use replica_set::IDLE_WAIT;
pub(crate) use run::Run;
pub use run::{Passed, Reshape};
pub use start::Start;
