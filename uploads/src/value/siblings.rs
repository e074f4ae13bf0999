//! The BSON types that a stored column has at each path, where all elements of an array share one path.

use std::collections::HashMap;

use bson::{Bson, spec::BinarySubtype};
use sakia_rules::writes::ValueType;

#[derive(Default)]
pub struct Siblings {
    /// Of the scalars here, in the order in which they first appear.
    pub types: Vec<ValueType>,
    pub members: HashMap<String, Siblings>,
    pub elements: Option<Box<Siblings>>,
}

impl Siblings {
    pub fn of(stored: &Bson) -> Self {
        let mut siblings = Self::default();
        siblings.add(stored);
        siblings
    }

    fn add(&mut self, value: &Bson) {
        match value {
            Bson::Document(members) => {
                members.iter().for_each(|(key, member)| self.members.entry(key.clone()).or_default().add(member));
            }
            Bson::Array(items) => items.iter().for_each(|item| self.elements.get_or_insert_default().add(item)),
            scalar => self.types.extend(type_of(scalar).filter(|new| !self.types.contains(new))),
        }
    }
}

/// `None` for null, for a container, and for a type that no device can write.
pub fn type_of(value: &Bson) -> Option<ValueType> {
    Some(match value {
        Bson::String(_) => ValueType::String,
        Bson::Boolean(_) => ValueType::Bool,
        Bson::Int32(_) => ValueType::Int,
        Bson::Int64(_) => ValueType::Long,
        Bson::Double(_) => ValueType::Double,
        Bson::Decimal128(_) => ValueType::Decimal,
        Bson::DateTime(_) => ValueType::Date,
        Bson::ObjectId(_) => ValueType::ObjectId,
        Bson::Binary(binary) if binary.subtype == BinarySubtype::Uuid => ValueType::Uuid,
        _ => return None,
    })
}
