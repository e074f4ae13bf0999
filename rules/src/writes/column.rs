//! A column that devices may set.

use super::value_type::ValueType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteColumn {
    pub name: String,
    pub field: String,
    pub value_type: ValueType,
    /// The types of values inside JSON, by path. Of several that fit a value, the first holds.
    pub inner: Vec<(Vec<String>, ValueType)>,
    /// The names that older apps send it under.
    pub was: Vec<String>,
}

impl WriteColumn {
    /// Today's name comes first.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.was)
    }
}
