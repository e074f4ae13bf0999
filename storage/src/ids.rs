//! A type for each number and key, so that none can be passed as another.
//!
//! Keys have a bounded width, and their hashes are cryptographic: users choose what is hashed, and a collision would
//! hand one user's rows to another.

use std::{cmp::Ordering, fmt, num::ParseIntError, str::FromStr};

use serde::{Deserialize, Serialize};

/// Has Postgres take a newtype for the value inside it.
macro_rules! stored_as {
    ($name:ident, $inner:ty) => {
        impl sqlx::Type<sqlx::Postgres> for $name {
            fn type_info() -> sqlx::postgres::PgTypeInfo {
                <$inner as sqlx::Type<sqlx::Postgres>>::type_info()
            }
        }

        impl sqlx::postgres::PgHasArrayType for $name {
            fn array_type_info() -> sqlx::postgres::PgTypeInfo {
                <$inner as sqlx::postgres::PgHasArrayType>::array_type_info()
            }
        }

        impl sqlx::Encode<'_, sqlx::Postgres> for $name {
            fn encode_by_ref(
                &self,
                buffer: &mut sqlx::postgres::PgArgumentBuffer,
            ) -> Result<sqlx::encode::IsNull, sqlx::error::BoxDynError> {
                <$inner as sqlx::Encode<sqlx::Postgres>>::encode_by_ref(&self.0, buffer)
            }
        }

        impl sqlx::Decode<'_, sqlx::Postgres> for $name {
            fn decode(value: sqlx::postgres::PgValueRef<'_>) -> Result<Self, sqlx::error::BoxDynError> {
                <$inner as sqlx::Decode<sqlx::Postgres>>::decode(value).map(Self)
            }
        }
    };
}
pub(crate) use stored_as;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        stored_as!($name, $inner);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(digits: &str) -> Result<Self, ParseIntError> {
                digits.parse().map(Self)
            }
        }
    };
}

number! {
    /// Orders the ops of all buckets, and is never reused.
    OpId(i64)
}
number! {
    /// A stored view. They start at 1.
    ViewId(i32)
}
number! {
    /// A stored source collection.
    CollectionId(i32)
}
number! {
    /// A deployment of sync rules.
    Version(i32)
}
number! {
    /// Counts the reconciles of one collection.
    Generation(i32)
}
number! {
    /// One term of one leader.
    LeaseToken(i64)
}
number! {
    /// Counts write transactions.
    CommitNumber(i64)
}
number! {
    /// What a device waits for after an upload.
    WriteCheckpoint(i64)
}
number! {
    /// A waiting `sakia compact`.
    CompactionRequest(i64)
}

impl OpId {
    /// Before every op.
    pub const ZERO: Self = Self(0);
}

impl LeaseToken {
    /// The op id that the counter jumped to when the lease was taken.
    pub fn first_op(self) -> OpId {
        OpId(self.0)
    }
}

macro_rules! key {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) [u8; 20]);

        stored_as!($name, [u8; 20]);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(&hex::encode(self.0))
            }
        }
    };
}

key! {
    /// A bucket's key or a lookup's, as the kind of its view decides. One view's keys lie together.
    ViewKey
}
key! {
    /// Names a bucket.
    BucketKey
}
key! {
    /// Names the values that a lookup holds for some parameters.
    LookupKey
}
key! {
    /// Names one user on one client.
    DeviceKey
}

impl ViewKey {
    pub fn new(view: ViewId, parameters: &str) -> Self {
        Self::from_parts(view, &short_hash(parameters))
    }

    /// For a parent view, and the name of a link in the index. It is never stored.
    pub fn of_link(view: ViewId, name: &[u8]) -> Self {
        // The name of an ObjectId fits as it is. The last byte tells such names apart, and from hashes.
        let mut bytes = [u8::MAX; 16];
        let [start @ .., length] = &mut bytes;
        match start.get_mut(..name.len()) {
            Some(place) => {
                place.copy_from_slice(name);
                *length = name.len() as u8;
            }
            None => *start = chunk(blake3::hash(name).as_bytes(), 0),
        }
        Self::from_parts(view, &bytes)
    }

    pub(crate) fn from_parts(view: ViewId, hash: &[u8]) -> Self {
        let mut key = [0; 20];
        key[..4].copy_from_slice(&view.0.to_be_bytes());
        key[4..].copy_from_slice(hash);
        Self(key)
    }

    pub fn view(&self) -> ViewId {
        ViewId(i32::from_be_bytes([self.0[0], self.0[1], self.0[2], self.0[3]]))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn hash(&self) -> &[u8] {
        &self.0[4..]
    }

    /// For a key of a view that fills buckets.
    pub fn as_bucket(&self) -> BucketKey {
        BucketKey(self.0)
    }

    /// For a key of a view that fills lookups.
    pub fn as_lookup(&self) -> LookupKey {
        LookupKey(self.0)
    }
}

impl BucketKey {
    pub fn new(view: ViewId, parameters: &str) -> Self {
        ViewKey::new(view, parameters).as_bucket()
    }

    pub fn view(&self) -> ViewId {
        self.as_view_key().view()
    }

    /// Sorts as the key does, and faster.
    pub(crate) fn words(&self) -> (u32, u128) {
        (u32::from_be_bytes(chunk(&self.0, 0)), u128::from_be_bytes(chunk(&self.0, size_of::<u32>())))
    }

    pub fn as_view_key(&self) -> ViewKey {
        ViewKey(self.0)
    }
}

impl DeviceKey {
    pub fn new(user: &str, client_id: Option<&str>) -> Self {
        // View ids start at 1, which leaves 0 for these.
        Self(ViewKey::new(ViewId(0), &serde_json::json!([user, client_id]).to_string()).0)
    }
}

/// A device's key, with what ties it to the other devices of its user and the other users of its client.
#[derive(Clone, Copy, Debug)]
pub struct DeviceIdentity {
    key: DeviceKey,
    owner: [u8; 16],
    client: Option<[u8; 16]>,
}

impl DeviceIdentity {
    pub fn new(user: &str, client_id: Option<&str>) -> Self {
        Self { key: DeviceKey::new(user, client_id), owner: short_hash(user), client: client_id.map(short_hash) }
    }

    pub fn key(&self) -> DeviceKey {
        self.key
    }

    pub(crate) fn owner(&self) -> [u8; 16] {
        self.owner
    }

    pub(crate) fn client(&self) -> Option<[u8; 16]> {
        self.client
    }
}

pub(crate) fn short_hash(text: &str) -> [u8; 16] {
    chunk(blake3::hash(text.as_bytes()).as_bytes(), 0)
}

/// The bytes of a key from `at` on, in one load.
#[inline(always)]
pub(crate) fn chunk<const N: usize>(key: &[u8], at: usize) -> [u8; N] {
    *key[at..].first_chunk().expect("the key has a fixed width")
}

const DOCUMENT_KEY_BYTES_MAX: usize = 47;
/// No BSON type has this tag.
const HASHED: u8 = 0xF0;

/// Names a source document: its collection's id, then its `_id`. A short `_id` stays as it is, so that a scan fills
/// the ledger in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DocumentKey {
    bytes: [u8; DOCUMENT_KEY_BYTES_MAX],
    length: u8,
}

impl DocumentKey {
    /// `id` is a BSON type tag and a value.
    pub fn new(collection: CollectionId, id: &[u8]) -> Self {
        let mut key = Self { bytes: [0; DOCUMENT_KEY_BYTES_MAX], length: 0 };
        key.push(&collection.0.to_be_bytes());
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
        (bytes.len() <= DOCUMENT_KEY_BYTES_MAX).then(|| Self::new(CollectionId(i32::from_be_bytes(*collection)), id))
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.length.into()..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len() as u8;
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    /// The `_id` that the key was made from, unless that was so long that the key holds only its hash.
    pub fn id(&self) -> Option<&[u8]> {
        (!self.is_hashed()).then(|| &self.as_bytes()[4..])
    }

    pub(crate) fn is_hashed(&self) -> bool {
        self.bytes[4] == HASHED
    }

    pub fn collection(&self) -> CollectionId {
        CollectionId(i32::from_be_bytes([self.bytes[0], self.bytes[1], self.bytes[2], self.bytes[3]]))
    }
}

/// The order of the bytes, as in Postgres. It compares words, since the writer does little else with a key.
impl Ord for DocumentKey {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let word = |key: &Self, at: usize| u128::from_be_bytes(chunk(&key.bytes, at));
        let by_word = |at| word(self, at).cmp(&word(other, at));
        let last = DOCUMENT_KEY_BYTES_MAX - size_of::<u128>();
        by_word(0).then_with(|| by_word(16)).then_with(|| by_word(last)).then(self.length.cmp(&other.length))
    }
}

impl PartialOrd for DocumentKey {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl std::hash::Hash for DocumentKey {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write(self.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_of_any_length_have_keys_of_their_own() {
        let names = (1..20).flat_map(|length| [0, u8::MAX].map(|byte| vec![byte; length]));
        let keys = std::collections::BTreeSet::from_iter(names.map(|name| ViewKey::of_link(ViewId(1), &name)));
        assert_eq!(keys.len(), 38);
    }

    #[test]
    fn document_keys_sort_as_their_bytes_do() {
        let ids = (0..DOCUMENT_KEY_BYTES_MAX - 4)
            .flat_map(|zeros| [0, 1, 255].map(|last| [vec![0; zeros], vec![last]].concat()));
        let keys = Vec::from_iter(
            ids.flat_map(|id| [1, 256].map(|collection| DocumentKey::new(CollectionId(collection), &id))),
        );
        for a in &keys {
            keys.iter().for_each(|b| assert_eq!(a.cmp(b), a.as_bytes().cmp(b.as_bytes())));
        }
    }
}
