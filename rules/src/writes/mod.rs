//! Write rules: what a device may change in MongoDB, and under which conditions.
//!
//! A condition is planned like a parameter query, with the written document as part of the request. Its lookups are
//! keyed by the document and the token, and the caller answers them from MongoDB, never from storage.

mod children;
mod column;
mod condition;
mod lookup;
mod mapping;
mod narrow;
mod review;
mod streamed;
mod table;
mod value_type;
mod write_rules;

pub use column::WriteColumn;
pub use condition::{Check, TooManyLookups, WriteCondition, Writer};
pub use lookup::LiveLookup;
pub use mapping::Mapping;
pub use narrow::id_filter;
pub use streamed::{Hidden, Mismatch, Part, Streamed};
pub(crate) use table::SetValue;
pub use table::{Action, ChildLinks, SetField, WriteTable};
pub use value_type::ValueType;
pub use write_rules::WriteRules;
