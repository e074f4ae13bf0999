//! What a serving process knows of its devices, and of the users whose tokens are revoked.
//!
//! Connecting touches only memory. Loops in `upkeep` carry the roster to Postgres, and revocations from it.

mod info;
mod revoke;
mod roster;
mod tracking;
mod upkeep;

pub(crate) use self::info::sdk;
pub use self::revoke::{Revoked, revoke};
pub(crate) use self::tracking::{Devices, TrackedStream};
pub(crate) use self::upkeep::keep_up;
