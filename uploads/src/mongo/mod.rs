//! Everything that talks to MongoDB.

mod asking;
mod attempt;
mod baselines;
mod deletions;
mod erase;
mod fault;
mod id_fields;
mod indexes;
mod kept;
mod lock;
mod read;
mod receipt;
mod recovery;
mod rejections;
mod replay;
mod rights;
mod session;
mod turns;
mod unknown_errors;
mod upkeep;
mod uploader;
mod write;

pub use erase::{Erased, Reach};
pub use fault::Fault;
pub use indexes::MissingIndex;
pub use kept::{Filter, Kept, KeptList, Order, Row};
pub use rejections::RuleRefusals;
pub use replay::{Replayed, Replayer};
pub use rights::{NeededRight, needs};
pub use uploader::Uploader;
