//! A document's `_id`, kept as raw BSON because MongoDB stores values that no Rust type holds.

use bson::{RawDocument, RawDocumentBuf, spec::ElementType};

use crate::Error;

#[derive(Clone, Copy, Debug)]
pub struct Id<'a> {
    kind: ElementType,
    value: &'a [u8],
}

impl<'a> Id<'a> {
    pub fn of(document: &'a [u8]) -> Result<Self, Error> {
        let mut offset = 4;
        for element in RawDocument::from_bytes(document)?.iter_elements() {
            let element = element?;
            let start = offset + element.key().len() + 2;
            offset = start + element.size();
            if let ("_id", Some(value)) = (element.key().as_str(), document.get(start..offset)) {
                return Ok(Self { kind: element.element_type(), value });
            }
        }
        Err(Error::Reply("a document has no _id".into()))
    }

    /// Bytes that tell this `_id` from others. Common types keep their order, so that scans fill the ledger in order.
    pub fn write_key(self, out: &mut Vec<u8>) {
        if let Some(integer) = self.integer() {
            out.push(ElementType::Int64 as u8);
            out.extend_from_slice(&(integer as u64 ^ 1 << 63).to_be_bytes());
        } else {
            out.push(self.kind as u8);
            let length_prefix = if matches!(self.kind, ElementType::String | ElementType::Binary) { 4 } else { 0 };
            out.extend_from_slice(self.value.get(length_prefix..).unwrap_or_default());
        }
    }

    /// The document `{_id: id}` for a key that [`Self::write_key`] wrote. A whole number comes back as 64 bits.
    pub fn wrapped_from_key(key: &[u8]) -> Option<RawDocumentBuf> {
        let (tag, rest) = key.split_first()?;
        let kind = ElementType::from(*tag)?;
        let with_length = |length: usize| [&(length as i32).to_le_bytes(), rest].concat();
        let value = match kind {
            ElementType::Int64 => (u64::from_be_bytes(rest.try_into().ok()?) ^ 1 << 63).to_le_bytes().to_vec(),
            ElementType::String => with_length(rest.len()),
            // The length leaves out the byte of the subtype.
            ElementType::Binary => with_length(rest.len().checked_sub(1)?),
            _ => rest.to_vec(),
        };
        Some(Id { kind, value: &value }.wrapped("_id"))
    }

    /// What [`Self::write_key`] writes.
    pub fn key(self) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.value.len() + 5);
        self.write_key(&mut key);
        key
    }

    /// MongoDB treats equal numbers of different types as one key.
    fn integer(self) -> Option<i64> {
        match self.kind {
            ElementType::Int32 => Some(i32::from_le_bytes(self.value.try_into().ok()?).into()),
            ElementType::Int64 => Some(i64::from_le_bytes(self.value.try_into().ok()?)),
            ElementType::Double => {
                let real = f64::from_le_bytes(self.value.try_into().ok()?);
                (real.fract() == 0.0 && real.abs() < 2f64.powi(63)).then_some(real as i64)
            }
            _ => None,
        }
    }

    pub(crate) fn is_document(self) -> bool {
        self.kind == ElementType::EmbeddedDocument
    }

    /// The document `{name: id}`.
    pub fn wrapped(self, name: &str) -> RawDocumentBuf {
        document([(name, self)])
    }

    /// The document `{name: [ids]}`.
    pub(crate) fn wrap_all(name: &str, ids: &[Self]) -> RawDocumentBuf {
        let array = document(ids.iter().enumerate().map(|(index, id)| (index.to_string(), *id)));
        Id { kind: ElementType::Array, value: array.as_bytes() }.wrapped(name)
    }
}

/// The BSON library would refuse an id that is not UTF-8.
fn document<'a>(fields: impl IntoIterator<Item = (impl AsRef<str>, Id<'a>)>) -> RawDocumentBuf {
    let mut bytes = Vec::with_capacity(64);
    bytes.extend_from_slice(&[0; 4]);
    for (name, id) in fields {
        bytes.push(id.kind as u8);
        bytes.extend_from_slice(name.as_ref().as_bytes());
        bytes.push(0);
        bytes.extend_from_slice(id.value);
    }
    bytes.push(0);
    let length = bytes.len() as i32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    RawDocumentBuf::from_bytes(bytes).expect("the length and the terminator are right")
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, rawdoc};

    use super::*;

    fn key(id: impl Into<RawBson>) -> Vec<u8> {
        let document = rawdoc! { "before": "x", "_id": id.into(), "after": 1 };
        Id::of(document.as_bytes()).unwrap().key()
    }

    #[test]
    fn equal_numbers_are_one_key_and_keys_keep_their_order() {
        assert_eq!(key(7), key(7i64));
        assert_eq!(key(7), key(7.0));
        assert_ne!(key(7), key(7.5));
        assert_ne!(key(7), key("7"));
        assert!(key(-1) < key(0) && key(255) < key(256) && key("ab") < key("b"));
    }

    #[test]
    fn a_key_gives_its_id_back() {
        let binary = bson::Binary::from(bson::Uuid::new());
        for id in [RawBson::from(-7i64), 7.5.into(), "ab".into(), binary.into(), bson::oid::ObjectId::new().into()] {
            assert_eq!(Id::wrapped_from_key(&key(id.clone())), Some(rawdoc! { "_id": id }));
        }
    }

    #[test]
    fn wrapping_keeps_the_value() {
        let document = rawdoc! { "_id": { "a": [1, "b\0c"] } };
        let wrapped = Id::of(document.as_bytes()).unwrap().wrapped("$literal");
        assert_eq!(wrapped, rawdoc! { "$literal": { "a": [1, "b\0c"] } });
        let ids = [Id::of(document.as_bytes()).unwrap(); 2];
        assert_eq!(Id::wrap_all("$in", &ids), rawdoc! { "$in": [{ "a": [1, "b\0c"] }, { "a": [1, "b\0c"] }] });
    }
}
