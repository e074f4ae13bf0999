//! The index: an ordered map that finds documents by what relates them to others.
//!
//! A key is a *section*, a *name* and a document. The ledger row of a view and a document lists that document's entries,
//! so that they can be removed without its old version.
//!
//! | Zone | The name is | The value is |
//! |---|---|---|
//! | `Parents` | The link by which children name the document | The parameters that it hands down |
//! | `Children` | The link to its parent | Its `_id`, if the key holds only a hash of that |
//! | `Shown`, `Waiting` | Its group, then its order | The same |
//!
//! A scan meets children in the order of their own ids, and would rewrite most packs of their zone with each page. So
//! a large commit starts a *run*: a section of its own, which is written once and in order.

use super::codec::{Input, write_bytes, write_number};
use crate::{
    error::Error,
    ids::{DocumentKey, ViewId, chunk, short_hash},
};

pub(crate) const SECTION_BYTES: usize = 13;
/// The start of a name in the zones of a limit.
pub const GROUP_BYTES: usize = 16;
/// A change to one entry reads and writes its whole pack.
const PACK_BYTES: usize = 1000;
/// A smaller remainder stays with the pack before it.
const REMAINDER_BYTES_MIN: usize = PACK_BYTES / 3;
/// A longer link is hashed.
const LINK_BYTES_MAX: usize = 64;

pub(crate) const DAMAGED: Error = Error::Damaged("index data");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    Parents,
    Children,
    /// The documents that a limit keeps.
    Shown,
    /// Those that it does not.
    Waiting,
}

impl Zone {
    fn of(number: u64) -> Option<Self> {
        [Self::Parents, Self::Children, Self::Shown, Self::Waiting].get(usize::try_from(number).ok()?).copied()
    }
}

/// No pack holds entries of two sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Section {
    pub view: ViewId,
    pub zone: Zone,
    /// These two are 0 outside the zone of children. Run 0 is changed in place, and holds every orphan.
    pub parent: ViewId,
    pub run: u32,
}

impl Section {
    pub fn new(view: ViewId, zone: Zone) -> Self {
        Self { view, zone, parent: ViewId(0), run: 0 }
    }

    pub fn children(view: ViewId, parent: ViewId, run: u32) -> Self {
        Self { view, zone: Zone::Children, parent, run }
    }

    /// What the keys start with whose names start with `name`.
    pub fn prefix(self, name: &[u8]) -> Vec<u8> {
        [&self.bytes(), name].concat()
    }

    fn bytes(self) -> [u8; SECTION_BYTES] {
        let Self { view, zone, parent, run } = self;
        let ([a, b, c, d], [e, f, g, h], [i, j, k, l]) =
            (view.0.to_be_bytes(), parent.0.to_be_bytes(), run.to_be_bytes());
        [a, b, c, d, zone as u8, e, f, g, h, i, j, k, l]
    }

    /// The section of a key or a prefix, and what follows it.
    pub fn split(key: &[u8]) -> Result<(Self, &[u8]), Error> {
        let (start, rest) = key.split_first_chunk::<SECTION_BYTES>().ok_or(DAMAGED)?;
        let number = |at: usize| u32::from_be_bytes(chunk(start, at));
        let zone = Zone::of(start[4].into()).ok_or(DAMAGED)?;
        Ok((Self { view: ViewId(number(0) as i32), zone, parent: ViewId(number(5) as i32), run: number(9) }, rest))
    }
}

/// One entry of a document. No name is the start of another in its section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry<'a> {
    pub section: Section,
    pub name: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> IndexEntry<'a> {
    /// It ends with the length of the document's key, by which that is found again.
    pub fn key(&self, document: &DocumentKey) -> Vec<u8> {
        let document = document.as_bytes();
        [&self.section.bytes(), self.name, document, &[document.len() as u8]].concat()
    }

    /// As a ledger row lists it.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_bytes(out, self.name);
        write_bytes(out, self.value);
        write_number(out, self.section.zone as u64);
        write_number(out, self.section.parent.0 as u64);
        write_number(out, self.section.run.into());
    }

    pub fn read_all(view: ViewId, bytes: &'a [u8]) -> Result<Vec<Self>, Error> {
        let mut input = Input(bytes);
        let mut entries = Vec::new();
        while !input.0.is_empty() {
            entries.push(Self::read(view, &mut input).ok_or(DAMAGED)?);
        }
        Ok(entries)
    }

    fn read(view: ViewId, input: &mut Input<'a>) -> Option<Self> {
        let (name, value, zone) = (input.bytes()?, input.bytes()?, Zone::of(input.number()?)?);
        let (parent, run) = (ViewId(input.number()?.try_into().ok()?), input.number()?.try_into().ok()?);
        Some(Self { section: Section { view, zone, parent, run }, name, value })
    }
}

/// Appends the name for a link, which is a JSON string or number. Common ids keep their order, so that a scan of
/// parents fills their zone in order.
pub fn write_link(link: &str, out: &mut Vec<u8>) {
    let is_spelled = |text: &[u8], dashes: &[usize]| {
        let fits = |(at, byte): (usize, &u8)| match dashes.contains(&at) {
            true => *byte == b'-',
            false => byte.is_ascii_digit() | (b'a'..=b'f').contains(byte),
        };
        text.iter().enumerate().fold(true, |all, byte| all & fits(byte))
    };
    let write_digits = |tag: u8, text: &[u8], out: &mut Vec<u8>| {
        // The digits are random, so a branch on each would be mispredicted.
        let mut digits = text.iter().filter(|byte| **byte != b'-').map(|byte| (byte & 0xF) + 9 * (byte >> 6));
        out.push(tag);
        out.extend(std::iter::from_fn(|| Some(digits.next()? << 4 | digits.next()?)));
    };
    match link.as_bytes() {
        [b'"', object_id @ .., b'"'] if object_id.len() == 24 && is_spelled(object_id, &[]) => {
            write_digits(0, object_id, out)
        }
        [b'"', uuid @ .., b'"'] if uuid.len() == 36 && is_spelled(uuid, &[8, 13, 18, 23]) => write_digits(1, uuid, out),
        _ if let Ok(integer) = link.parse::<i64>() => {
            out.push(2);
            out.extend_from_slice(&(integer as u64 ^ 1 << 63).to_be_bytes());
        }
        // JSON has no zero byte.
        text if text.len() <= LINK_BYTES_MAX => out.extend([3].iter().chain(text).chain(&[0])),
        _ => out.extend([4].into_iter().chain(short_hash(link))),
    }
}

/// An entry as a pack holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indexed {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Indexed {
    pub fn document(&self) -> Result<DocumentKey, Error> {
        DocumentKey::from_bytes(split_key(&self.key).1).ok_or(DAMAGED)
    }

    pub fn name(&self) -> &[u8] {
        split_key(&self.key).0
    }

    /// The key without its section, so that entries of two zones can be compared.
    pub fn position(&self) -> &[u8] {
        &self.key[SECTION_BYTES..]
    }
}

/// The name and the document.
fn split_key(key: &[u8]) -> (&[u8], &[u8]) {
    let (length, rest) = key[SECTION_BYTES..].split_last().expect("a key ends with a length");
    rest.split_at(rest.len() - usize::from(*length))
}

/// Each entry of a body is its name and then its document, both as how many bytes start the one before and the rest,
/// and then its value.
pub(crate) fn unpack(bound: &[u8], body: &[u8]) -> Result<Vec<Indexed>, Error> {
    let section = bound.get(..SECTION_BYTES).ok_or(DAMAGED)?;
    let mut input = Input(body);
    let mut parts = [Vec::new(), Vec::new()];
    let mut entries = Vec::new();
    while !input.0.is_empty() {
        for part in &mut parts {
            let shared = input.number().filter(|shared| *shared <= part.len() as u64).ok_or(DAMAGED)?;
            part.truncate(shared as usize);
            part.extend_from_slice(input.bytes().ok_or(DAMAGED)?);
        }
        let [name, document] = &parts;
        let key = [section, name, document, &[u8::try_from(document.len()).map_err(|_| DAMAGED)?]].concat();
        entries.push(Indexed { key, value: input.bytes().ok_or(DAMAGED)?.to_vec() });
    }
    Ok(entries)
}

/// Packs one section's keys and values, which are in order. Gives each pack's bound and body, the first with `bound`.
pub(crate) fn pack<'a>(bound: &[u8], entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut packs = vec![(bound.to_vec(), Vec::new())];
    let mut previous: [&[u8]; 2] = [&[], &[]];
    for (key, value) in entries {
        if packs[packs.len() - 1].1.len() >= PACK_BYTES {
            packs.push((key.to_vec(), Vec::with_capacity(PACK_BYTES + 64)));
            previous = [&[], &[]];
        }
        let (_, body) = packs.last_mut().expect("one has been started");
        let parts: [&[u8]; 2] = split_key(key).into();
        for (part, previous) in parts.into_iter().zip(previous) {
            let shared = part.iter().zip(previous).take_while(|(a, b)| a == b).count();
            write_number(body, shared as u64);
            write_bytes(body, &part[shared..]);
        }
        write_bytes(body, value);
        previous = parts;
    }
    // A first entry shares nothing, so two bodies joined are a body.
    if let [.., (_, full), (_, remainder)] = &mut packs[..]
        && remainder.len() < REMAINDER_BYTES_MIN
    {
        full.append(remainder);
        packs.pop();
    }
    packs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::CollectionId;

    fn name(link: &str) -> Vec<u8> {
        let mut name = Vec::new();
        write_link(link, &mut name);
        name
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let section = Section::children(ViewId(2), ViewId(1), 3);
        let names = [name("7"), name("\"a\"")];
        let entries = names.each_ref().map(|name| IndexEntry { section, name, value: b"v" });
        let keys = entries.map(|entry| entry.key(&DocumentKey::new(CollectionId(1), b"\x02b")));
        let packs = pack(&section.prefix(&[]), keys.iter().map(|key| (&key[..], &b"v"[..])));
        let [(bound, body)] = &packs[..] else { panic!("{packs:?}") };
        assert_eq!(hex::encode(bound), "00000002010000000100000003");
        let expected = "00 09 028000000000000007 00 06 000000010262 0176   00 05 0322612200 06 00 0176";
        assert_eq!(hex::encode(body), expected.replace(' ', ""));
        assert_eq!(unpack(bound, body).unwrap().into_iter().map(|entry| entry.key).collect::<Vec<_>>(), keys);
        assert!((1..20).all(|end| unpack(bound, &body[..end]).is_err()));

        let mut listed = Vec::new();
        entries[1].write(&mut listed);
        assert_eq!(hex::encode(&listed), "0503226122000176010103");
        assert_eq!(IndexEntry::read_all(ViewId(2), &listed).unwrap(), entries[1..]);
    }

    #[test]
    fn no_link_s_name_starts_another_s() {
        let long = "x".repeat(LINK_BYTES_MAX);
        let texts =
            ["", "a", "ab", "7", &long, &format!("{long}y"), "65a1b2c3d4e5f60718293a4b", "65A1b2c3d4e5f60718293a4b"];
        let uuids = ["65a1b2c3-d4e5-f607-1829-3a4b00000000", "65a1b2c3d-4e5-f607-1829-3a4b00000000"];
        let quoted = texts.iter().chain(&uuids).map(|text| format!("\"{text}\""));
        let names: Vec<_> = quoted.chain(["7", "-7", "7.5"].map(String::from)).map(|link| name(&link)).collect();
        for one in &names {
            assert_eq!(names.iter().filter(|other| other.starts_with(one)).count(), 1, "{one:?}");
        }
    }
}
