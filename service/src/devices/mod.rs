//! What a serving process knows of its devices, and of the users whose tokens are revoked or who are offboarded.
//!
//! Connecting touches only memory: the *roster* lists this process's streams. Loops in `upkeep` write it to Postgres,
//! and read revocations from there. Nothing that a device is sent depends on those records.
//!
//! For example, a phone opens a stream at 0 s and has all its rows at 1 s. The round at 2 s writes one row: connected,
//! and up to date. Further checkpoints write nothing, unless the phone trails them by more than two seconds. When the
//! stream ends, the next round writes that, and the roster forgets the stream.

mod access;
mod info;
mod roster;
mod tracking;
mod upkeep;

pub use self::access::{Offboarded, Revoked, offboard, readmit, revoke};
pub(crate) use self::info::sdk;
pub(crate) use self::tracking::{Devices, TrackedStream};
pub(crate) use self::upkeep::keep_up;
