//! A source document, as expressions read it.

use std::collections::HashMap;

use bson::RawBsonRef;

use super::{
    bson::{Format, Raw, for_each_member},
    scalar::Value,
};

/// Up to this many fields, a scan finds repeated names sooner than a hash map.
const FIELDS_SCANNED_MAX: usize = 64;

/// A source document with its top-level fields indexed. Of fields that share a name, the last counts.
pub struct Document<'a> {
    fields: Vec<(&'a [u8], Raw<'a>)>,
    is_damaged: bool,
    now: i64,
}

impl<'a> Document<'a> {
    /// `now` is what `'now'` reads as, in seconds since 1970.
    pub fn new(bytes: &'a [u8], now: i64) -> Self {
        let mut fields: Vec<(&[u8], Raw)> = Vec::with_capacity(24);
        // One bit for each name seen, so that most names need no search.
        let mut seen = 0u128;
        let mut places: Option<HashMap<&[u8], usize>> = None;
        let outcome = for_each_member(bytes, |name, raw| {
            let earlier = if fields.len() < FIELDS_SCANNED_MAX {
                let ends = name.first().zip(name.last()).map_or(0, |(a, z)| usize::from(*a) * 7 + usize::from(*z));
                let bit = 1 << ((ends + name.len() * 29) % 128);
                let may_repeat = seen & bit != 0;
                seen |= bit;
                may_repeat.then(|| fields.iter().position(|(other, _)| *other == name)).flatten()
            } else {
                let places = places.get_or_insert_with(|| fields.iter().map(|(name, _)| *name).zip(0..).collect());
                Some(*places.entry(name).or_insert(fields.len())).filter(|place| *place < fields.len())
            };
            match earlier {
                Some(place) => fields[place].1 = raw,
                None => fields.push((name, raw)),
            }
            Ok(())
        });
        Self { fields, is_damaged: outcome.is_err(), now }
    }

    /// The same document at another time.
    pub(crate) fn at(&self, now: i64) -> Self {
        Self { fields: self.fields.clone(), now, ..*self }
    }

    pub(crate) fn now(&self) -> i64 {
        self.now
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    pub(crate) fn fields(&self) -> &[(&'a [u8], Raw<'a>)] {
        &self.fields
    }

    pub(crate) fn get(&self, name: &str) -> Option<Raw<'a>> {
        self.fields.iter().find(|(other, _)| *other == name.as_bytes()).map(|(_, raw)| *raw)
    }

    /// It may be wrong only by saying yes.
    pub(crate) fn may_hold_decimal(&self) -> bool {
        self.fields.iter().any(|(_, raw)| raw.is_decimal() || raw.is_container())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.fields.iter().filter_map(|(name, _)| str::from_utf8(name).ok())
    }

    /// The document's `_id` as short text for reports.
    pub fn describe_id(&self) -> String {
        let text = match self.get("_id").map(|raw| raw.to_value(Format { iso_dates: true, ..Format::default() })) {
            Some(Ok(Value::Blob(bytes))) => hex::encode(bytes),
            Some(Ok(value)) if !value.is_null() => value.to_text().into_owned(),
            Some(Err(_)) => "(unreadable)".into(),
            _ => "null".into(),
        };
        match text.char_indices().nth(100) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}

/// An `_id` as short text for reports.
pub fn describe_id(id: RawBsonRef) -> String {
    let mut document = bson::RawDocumentBuf::new();
    document.append(bson::raw::cstr!("_id"), id);
    Document::new(document.as_bytes(), 0).describe_id()
}
