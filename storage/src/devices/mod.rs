//! Who is connected or was lately, and whose tokens are revoked. Any process writes here, without the lease.

mod listing;
mod records;
mod revocations;
mod user_key;

pub use listing::{AppVersion, DeviceError, DeviceInfo, DeviceList, ExactRequest, ListedDevice};
pub(crate) use records::has_earlier_api;
pub use records::{DEVICE_RETENTION, DeviceRecord, DeviceStore, ServingProcess};
pub use revocations::{AccessChange, REVOCATION_RETENTION, RecentRevocations, Revocation, RevocationStore};
pub use user_key::UserKey;
