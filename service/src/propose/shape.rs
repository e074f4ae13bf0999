//! What the sampled documents of one collection have in common.

use std::collections::{BTreeMap, BTreeSet};

use bson::spec::BinarySubtype;
use bson::{RawBsonRef, RawDocument};

use super::names;

/// Bounds the work on a document. MongoDB stores at most 180 levels.
const DEPTH_MAX: usize = 200;
/// An object whose keys are data would otherwise give a path for each.
const INNER_PATHS_MAX: usize = 64;

/// A BSON type, as far as rules tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    String,
    Int,
    Long,
    Double,
    Decimal,
    Bool,
    Date,
    ObjectId,
    Uuid,
    Object,
    Array,
    Other,
}

impl Kind {
    /// `None` for a null, which fits every type.
    fn of(value: RawBsonRef) -> Option<Self> {
        Some(match value {
            RawBsonRef::Null | RawBsonRef::Undefined => return None,
            RawBsonRef::String(_) => Self::String,
            RawBsonRef::Int32(_) => Self::Int,
            RawBsonRef::Int64(_) => Self::Long,
            RawBsonRef::Double(_) => Self::Double,
            RawBsonRef::Decimal128(_) => Self::Decimal,
            RawBsonRef::Boolean(_) => Self::Bool,
            RawBsonRef::DateTime(_) => Self::Date,
            RawBsonRef::ObjectId(_) => Self::ObjectId,
            RawBsonRef::Binary(binary) if binary.subtype == BinarySubtype::Uuid => Self::Uuid,
            RawBsonRef::Document(_) => Self::Object,
            RawBsonRef::Array(_) => Self::Array,
            _ => Self::Other,
        })
    }
}

pub type Kinds = BTreeSet<Kind>;

/// Whether rules read the values as text.
pub fn is_text(kinds: &Kinds) -> bool {
    is_only(kinds, &[Kind::String, Kind::ObjectId, Kind::Uuid])
}

fn is_only(kinds: &Kinds, allowed: &[Kind]) -> bool {
    !kinds.is_empty() && kinds.iter().all(|kind| allowed.contains(kind))
}

pub struct Shape {
    pub(super) collection: String,
    /// By name, so that the order of the sample does not show.
    pub(super) fields: BTreeMap<String, Field>,
    documents: usize,
}

#[derive(Default)]
pub struct Field {
    pub name: String,
    pub kinds: Kinds,
    /// How many documents have a value in it.
    values: usize,
    /// The values inside it, by a path such as `address.city`. The step `*` is any element, or any key that is data.
    pub inner: BTreeMap<String, Kinds>,
    /// Whether its name, or a key anywhere inside it, looks like that of a secret.
    pub holds_secret: bool,
    /// The least of its values or elements that could be a user's id, as a token would give it.
    pub example: Option<String>,
}

impl Shape {
    pub fn new(collection: &str) -> Self {
        Self { collection: collection.to_owned(), fields: BTreeMap::new(), documents: 0 }
    }

    pub(super) fn is_named_like_a_wildcard(&self) -> bool {
        self.collection.ends_with('%')
    }

    pub(super) fn always_has(&self, field: &Field) -> bool {
        field.values >= self.documents
    }

    pub fn add(&mut self, document: &RawDocument) {
        self.documents += 1;
        for (name, value) in document.iter().map_while(Result::ok) {
            let name = name.as_str();
            let field = self.fields.entry(name.to_owned()).or_insert_with(|| Field {
                name: name.to_owned(),
                holds_secret: names::is_secret(name),
                ..Field::default()
            });
            field.kinds.extend(Kind::of(value));
            field.values += usize::from(Kind::of(value).is_some());
            field.offer_example(value);
            field.add_inner("", value, 0);
        }
    }
}

impl Field {
    pub fn can_be_id(&self) -> bool {
        is_only(&self.kinds, &[Kind::String, Kind::ObjectId, Kind::Uuid, Kind::Int, Kind::Long])
    }

    /// Whether both hold ids that rules can find equal. Text equals no number.
    pub fn can_equal(&self, other: &Self) -> bool {
        self.can_be_id() && other.can_be_id() && is_text(&self.kinds) == is_text(&other.kinds)
    }

    /// The kinds of its elements, where it is an array.
    pub fn elements(&self) -> Option<&Kinds> {
        self.inner.get("*").filter(|_| self.kinds == Kinds::from([Kind::Array]))
    }

    fn add_inner(&mut self, path: &str, container: RawBsonRef, depth: usize) {
        match container {
            _ if depth >= DEPTH_MAX => {}
            RawBsonRef::Document(document) => {
                for (key, value) in document.iter().map_while(Result::ok) {
                    self.holds_secret |= names::is_secret(key.as_str());
                    let step = if names::is_chosen_by_a_programmer(key.as_str()) { key.as_str() } else { "*" };
                    self.add_step(path, step, value, depth);
                }
            }
            RawBsonRef::Array(array) => {
                for value in array.into_iter().map_while(Result::ok) {
                    if depth == 0 {
                        self.offer_example(value);
                    }
                    self.add_step(path, "*", value, depth);
                }
            }
            _ => {}
        }
    }

    fn add_step(&mut self, parent: &str, step: &str, value: RawBsonRef, depth: usize) {
        let path = if parent.is_empty() { step.to_owned() } else { format!("{parent}.{step}") };
        if self.inner.len() < INNER_PATHS_MAX || self.inner.contains_key(&path) {
            self.inner.entry(path.clone()).or_default().extend(Kind::of(value));
        }
        self.add_inner(&path, value, depth + 1);
    }

    fn offer_example(&mut self, value: RawBsonRef) {
        let text = match value {
            RawBsonRef::String(text) if !text.is_empty() => Some(text.to_owned()),
            RawBsonRef::ObjectId(id) => Some(id.to_hex()),
            RawBsonRef::Int32(number) => Some(number.to_string()),
            RawBsonRef::Int64(number) => Some(number.to_string()),
            RawBsonRef::Binary(binary) => binary.to_binary().to_uuid().ok().map(|uuid| uuid.to_string()),
            _ => None,
        };
        self.example = self.example.take().into_iter().chain(text).min();
    }
}
