//! Looks in one document for the name of a guard, and failing that, for what its author may have meant.
//!
//! There are two standards of evidence. An audit knows that no document has the name, so a similar one is enough. The
//! evaluator sees one document, which may rightly lack `token` and have `tokens`, so it takes only what can hardly be
//! another word: `isPrivate` for `is_private`, or `passwordHash` for `paswordHash`.

use crate::{
    ir::{Guard, Guarded},
    value::{Raw, json::EACH},
};

/// How far below a missing name the same name is looked for.
const NESTING_MAX: usize = 3;
/// Longer names are not compared, since nobody types them.
const NAME_BYTES_MAX: usize = 100;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Likeness {
    Similar,
    Misspelt,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Meant {
    /// A field beside the missing one.
    Field(String),
    /// The name has dots, and leads into a field.
    Path,
    /// The name is a value of what it is compared with.
    Text,
    /// The name is further in, at this path.
    Nested(String),
    /// The name is in the elements of an array, which `->>` does not search.
    Element,
}

pub(crate) struct Miss<'a> {
    /// The step of the guard's path that is missing.
    pub step: usize,
    pub meant: Meant,
    /// What the guard would have read.
    pub value: Option<Raw<'a>>,
}

pub(crate) struct Search<'g, 'a> {
    guard: &'g Guard,
    least: Likeness,
    pub has_name: bool,
    /// An array can have both this and the name, in different elements.
    pub miss: Option<Miss<'a>>,
}

impl<'g, 'a> Search<'g, 'a> {
    pub fn new(guard: &'g Guard, least: Likeness) -> Self {
        Self { guard, least, has_name: false, miss: None }
    }

    fn is_for_rows(&self) -> bool {
        matches!(self.guard.subject, Guarded::Rows { .. })
    }

    /// Follows the guard's path from `step` on, among the members of a document.
    pub fn among(&mut self, members: impl Iterator<Item = (&'a [u8], Raw<'a>)> + Clone, step: usize) {
        let name = self.guard.path[step].as_bytes();
        let is_each = name == EACH.as_bytes() && step > 0;
        let mut found = members.clone().filter(|(own, _)| is_each || *own == name).peekable();
        if found.peek().is_some() {
            found.for_each(|(_, raw)| self.inside(raw, step + 1));
        } else if self.miss.is_none() && step >= self.guard.first_step {
            self.miss = members.filter(|(own, _)| *own != b"_id").find_map(|(own, raw)| self.near(own, raw, step));
        }
    }

    /// Follows the guard's path from `step` on, inside a value.
    pub fn inside(&mut self, raw: Raw<'a>, step: usize) {
        match self.guard.path.get(step) {
            None => self.has_name = true,
            Some(name) if raw.is_array() && name != EACH && name.parse::<usize>().is_err() => {
                // The nesting ends here, since only the length of the path bounds this recursion.
                let mut elements = raw.members().map(|(_, element)| element).filter(|element| !element.is_array());
                if !self.is_for_rows() {
                    elements.for_each(|element| self.inside(element, step));
                } else if self.least == Likeness::Similar && elements.any(|element| element.member(name).is_some()) {
                    self.miss.get_or_insert(Miss { step, meant: Meant::Element, value: None });
                }
            }
            Some(_) => self.among(raw.members(), step),
        }
    }

    /// Whether the member `own` is what the missing step may stand for.
    fn near(&self, own: &[u8], raw: Raw<'a>, step: usize) -> Option<Miss<'a>> {
        let name = &self.guard.path[step];
        let is_audit = self.least == Likeness::Similar;
        let rest = || self.guard.path[step + 1..].iter().map(String::as_str);
        if name.as_bytes().get(own.len()) == Some(&b'.') && name.as_bytes().starts_with(own) && raw.is_container() {
            let value = name[own.len() + 1..].split('.').chain(rest()).try_fold(raw, Raw::member);
            return (is_audit || value.is_some()).then_some(Miss { step, meant: Meant::Path, value });
        }
        // This runs for each field of each document that lacks a guard, so most names are ruled out at a glance.
        if !is_audit && !may_be_misspelt(name.as_bytes(), own) {
            return None;
        }
        let own = str::from_utf8(own).ok()?;
        if self.guard.known.contains(own) && !self.may_mean_known(name, own) {
            return None;
        }
        let flag = raw.as_boolean().filter(|_| self.is_for_rows());
        let is_time_of = self.is_for_rows() && fold(own).strip_suffix("at") == Some(&fold(name));
        if likeness(name, own, flag).is_some_and(|likeness| likeness >= self.least) || (is_audit && is_time_of) {
            return Some(Miss { step, meant: Meant::Field(own.to_owned()), value: rest().try_fold(raw, Raw::member) });
        }
        let inner = (is_audit && !self.is_for_rows()).then(|| self.nested(raw, name, NESTING_MAX))??;
        Some(Miss { step, meant: Meant::Nested(format!("{own}.{inner}")), value: None })
    }

    /// A query may name both `is_private` and `isPrivate` on purpose, but hardly both `staus` and `status`. The evaluator
    /// need not ask, since it withholds only a row that the other field would have kept out.
    fn may_mean_known(&self, name: &str, known: &str) -> bool {
        let is_typo = || fold(name) != fold(known) && likeness(name, known, None) == Some(Likeness::Misspelt);
        self.is_for_rows() && (self.least == Likeness::Misspelt || is_typo())
    }

    /// The path to a member of this name inside the value, without the indexes of arrays.
    fn nested(&self, raw: Raw<'a>, name: &str, levels: usize) -> Option<String> {
        let levels = levels.checked_sub(1)?;
        raw.members().find_map(|(own, member)| match str::from_utf8(own).ok()? {
            _ if raw.is_array() => self.nested(member, name, levels),
            own if own == name => Some(name.to_owned()),
            own if self.guard.known.contains(own) => None,
            own => Some(format!("{own}.{}", self.nested(member, name, levels)?)),
        })
    }
}

/// Whether the evaluator's search for a guard's name could find this field. It may be wrong only by saying yes.
pub(crate) fn may_stand_for(name: &str, field: &str) -> bool {
    name.starts_with(field) || may_be_misspelt(name.as_bytes(), field.as_bytes())
}

fn may_be_misspelt(name: &[u8], field: &[u8]) -> bool {
    let initial = |name: &[u8]| name.iter().find(|byte| **byte != b'_').map(u8::to_ascii_lowercase);
    name.len().abs_diff(field.len()) <= 4
        && (initial(name) == initial(field) || name.starts_with(b"is") || field.starts_with(b"is"))
}

/// Without case and separators.
fn fold(name: &str) -> String {
    name.chars().filter(|char| !matches!(char, '_' | '-' | ' ')).flat_map(char::to_lowercase).collect()
}

/// `flag` is the field's value, if that is a boolean and the name guards rows.
fn likeness(name: &str, field: &str, flag: Option<bool>) -> Option<Likeness> {
    if name.len().max(field.len()) > NAME_BYTES_MAX {
        return None;
    }
    let (name, field) = (fold(name), fold(field));
    let length = name.len().max(field.len());
    if length < 3 {
        return None;
    } else if name == field {
        return Some(Likeness::Misspelt);
    } else if name.strip_prefix("is") == Some(&field) || field.strip_prefix("is") == Some(&name) {
        return flag.map(|is_set| if is_set { Likeness::Misspelt } else { Likeness::Similar });
    }
    // What is left of each without the start and the end that they share.
    let start = name.bytes().zip(field.bytes()).take_while(|(a, b)| a == b).count();
    let (own, other) = (&name.as_bytes()[start..], &field.as_bytes()[start..]);
    let end = own.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
    let (own, other) = (&own[..own.len() - end], &other[..other.len() - end]);
    let (is_misspelt, is_similar) = match (own, other) {
        _ if own.iter().chain(other).any(u8::is_ascii_digit) => (false, false),
        ([], [b's']) | ([b's'], []) if end == 0 => (false, true),
        ([a, b], [c, d]) if (a, b) == (d, c) => (length >= 5 && start > 0, length >= 4),
        ([] | [_], [] | [_]) if start == 0 => (false, length >= 8),
        ([], [last]) | ([last], []) if end == 0 => (length >= 9 && *last != b'd', length >= 5),
        ([], [_]) | ([_], []) => (length >= 5, length >= 5),
        ([_], [_]) => (length >= 7 && end > 0, length >= 5),
        _ => (false, length >= 11 && start > 0 && end > 0 && strsim::osa_distance(&name, &field) <= 2),
    };
    if is_misspelt { Some(Likeness::Misspelt) } else { is_similar.then_some(Likeness::Similar) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_of_the_hand_are_told_from_related_and_from_other_words() {
        let misspelt = "is_private isPrivate, passwordhash passwordHash, paswordHash passwordHash, hiden hidden, \
                        sercet secret, deleted _deleted, private isPrivate, delated deleted, passwordHas passwordHash";
        let similar = "token tokens, archived archive, state stage, assword password, paswordHsh passwordHash";
        let other = "locked blocked, address1 address2, archivedAt archivedBy, deletedAt createdAt, done zone, a b, \
                     published unpublished, archived achieved, password hasPassword, status state";
        for (pairs, expected) in
            [(misspelt, Some(Likeness::Misspelt)), (similar, Some(Likeness::Similar)), (other, None)]
        {
            for (name, field) in pairs.split(", ").filter_map(|pair| pair.split_once(' ')) {
                assert!(likeness(name, field, Some(true)) == expected, "{name} and {field}");
                assert!(expected != Some(Likeness::Misspelt) || may_be_misspelt(name.as_bytes(), field.as_bytes()));
            }
        }
    }
}
