//! The config file of the reference service, read into plain data. See `docs/configuration.md`.
//!
//! Types that hold secrets have no `Debug`, and no message repeats a value that could be one.

mod client_auth;
mod compaction;
mod databases;
mod dev_storage;
mod environment;
mod file;
mod hook;
mod ip_ranges;
mod limits;
mod locate;
mod logging;
mod probes;
mod rules_source;
mod secrets;
mod section;
#[cfg(test)]
mod tests;
mod text;
mod tree;

pub use self::client_auth::{ANY_TENANT, ClientAuth};
pub use self::dev_storage::{DevStorage, is_this_machine};
pub use self::file::Config;
pub use self::locate::ConfigArgs;
pub use self::rules_source::RulesSource;
pub use self::secrets::PRIVATE_FOLDER;
pub use self::text::{decode_text, read_text};
