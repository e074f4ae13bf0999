//! What a serving process knows of its devices, and of the users whose tokens are revoked.
//!
//! Connecting touches only memory. Loops in `upkeep` carry the roster to Postgres, and revocations from it.

mod greeting;
mod presence;
mod revoke;
mod roster;
mod upkeep;

pub(crate) use self::greeting::sdk;
pub(crate) use self::presence::{Devices, Presence};
pub use self::revoke::{Revoked, revoke};
pub(crate) use self::upkeep::keep_up;
