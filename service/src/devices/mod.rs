//! What a serving process knows of its devices, and of the users whose tokens are revoked.
//!
//! Connecting touches only memory. Loops in `upkeep` carry the roster to Postgres, and revocations from it.

mod greeting;
mod presence;
mod roster;
mod upkeep;

pub use self::greeting::sdk;
pub use self::presence::{Devices, Presence};
pub use self::upkeep::keep_up;
