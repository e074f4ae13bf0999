//! Who is connected or was lately, and whose tokens are revoked. Any process writes here, without the lease.

mod listing;
mod revocations;
mod sightings;
mod user_key;

pub use listing::{Device, DeviceError, DeviceList, ExactRequest, Greeting};
pub use revocations::{REVOCATION_RETENTION, Revocation, RevocationNews, RevocationStore};
pub use sightings::{DEVICE_RETENTION, DeviceStore, Process, Sighting};
pub use user_key::UserKey;
