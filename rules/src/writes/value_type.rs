//! The types that a write rule can give a column.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    String,
    Int,
    Long,
    Double,
    Decimal,
    Bool,
    Date,
    ObjectId,
    Uuid,
    Json,
    Counter,
}

impl ValueType {
    pub const ALL: [Self; 11] = [
        Self::String,
        Self::Int,
        Self::Long,
        Self::Double,
        Self::Decimal,
        Self::Bool,
        Self::Date,
        Self::ObjectId,
        Self::Uuid,
        Self::Json,
        Self::Counter,
    ];
    pub(crate) const OF_IDS: [Self; 5] = [Self::String, Self::ObjectId, Self::Uuid, Self::Int, Self::Long];

    /// As a rule file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Int => "int",
            Self::Long => "long",
            Self::Double => "double",
            Self::Decimal => "decimal",
            Self::Bool => "bool",
            Self::Date => "date",
            Self::ObjectId => "objectId",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Counter => "counter",
        }
    }

    /// Whether a write merges with the stored value, given the device's previous one.
    pub fn merges(self) -> bool {
        matches!(self, Self::Json | Self::Counter)
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
