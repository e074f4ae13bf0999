//! Index keys. All have a bounded width, and the hashes are cryptographic: users choose what is hashed, and a
//! collision would hand one user's rows to another.

use std::fmt;

pub type OpId = i64;
pub type ViewId = i32;

/// Names a bucket, a lookup or a write checkpoint. One view's keys lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(crate) [u8; 20]);

impl Key {
    pub fn new(view: ViewId, parameters: &str) -> Self {
        Self::from_parts(view, &blake3::hash(parameters.as_bytes()).as_bytes()[..16])
    }

    /// View ids start at 1, which leaves 0 for these.
    pub fn write_checkpoint(user: &str, client_id: Option<&str>) -> Self {
        Self::new(0, &serde_json::json!([user, client_id]).to_string())
    }

    pub(crate) fn from_parts(view: ViewId, hash: &[u8]) -> Self {
        let mut key = [0; 20];
        key[..4].copy_from_slice(&view.to_be_bytes());
        key[4..].copy_from_slice(hash);
        Self(key)
    }

    pub fn view(&self) -> ViewId {
        ViewId::from_be_bytes([self.0[0], self.0[1], self.0[2], self.0[3]])
    }

    pub(crate) fn hash(&self) -> &[u8] {
        &self.0[4..]
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

const DOCUMENT_KEY_BYTES_MAX: usize = 47;
/// No BSON type has this tag.
const HASHED: u8 = 0xF0;

/// Names a source document: its collection's id, then its `_id`. A short `_id` stays as it is, so that a scan fills
/// the ledger in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DocumentKey {
    bytes: [u8; DOCUMENT_KEY_BYTES_MAX],
    length: u8,
}

impl DocumentKey {
    /// `id` is a BSON type tag and a value.
    pub fn new(collection: i32, id: &[u8]) -> Self {
        let mut key = Self { bytes: [0; DOCUMENT_KEY_BYTES_MAX], length: 0 };
        key.push(&collection.to_be_bytes());
        if id.len() + 4 <= DOCUMENT_KEY_BYTES_MAX {
            key.push(id);
        } else {
            key.push(&[HASHED]);
            key.push(&blake3::hash(id).as_bytes()[..20]);
        }
        key
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (collection, id) = bytes.split_first_chunk()?;
        (bytes.len() <= DOCUMENT_KEY_BYTES_MAX).then(|| Self::new(i32::from_be_bytes(*collection), id))
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.length.into()..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len() as u8;
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub fn collection(&self) -> i32 {
        i32::from_be_bytes([self.bytes[0], self.bytes[1], self.bytes[2], self.bytes[3]])
    }
}

impl std::hash::Hash for DocumentKey {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write(self.as_bytes());
    }
}
