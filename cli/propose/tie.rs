//! How a collection's documents belong to users.

use sakia_rules::quote;

use super::names;
use super::shape::{Field, Kind, Kinds, Shape};

#[derive(Clone, Copy)]
pub enum Tie<'a> {
    /// The document is the user, and this is its `_id`.
    Account(&'a Field),
    Owner(&'a Field),
    /// An array of users.
    Members(&'a Field),
    OwnerOrMembers {
        owner: &'a Field,
        members: &'a Field,
    },
}

impl<'a> Tie<'a> {
    pub fn of(shape: &'a Shape) -> Option<Self> {
        // Here a field such as `createdBy` names someone else, who is not to read the account.
        if names::is_accounts(&shape.collection) {
            return shape.fields.get("_id").filter(|id| can_be_user(&id.kinds)).map(Self::Account);
        }
        let fields = || shape.fields.values();
        let owner = surest(fields().filter(|field| can_be_user(&field.kinds)), names::owner_rank);
        let lists = fields().filter(|field| field.elements().is_some_and(is_text));
        match (owner, surest(lists, names::members_rank)) {
            (Some(owner), Some(members)) => Some(Self::OwnerOrMembers { owner, members }),
            (Some(owner), None) => Some(Self::Owner(owner)),
            (None, Some(members)) => Some(Self::Members(members)),
            (None, None) => None,
        }
    }

    /// Holds for the documents that a user may read.
    pub fn condition(self) -> String {
        let is_member = |members: &Field| format!("auth.user_id() IN {}", quote(&members.name));
        match self {
            Self::Account(field) | Self::Owner(field) => is_user(field),
            Self::Members(members) => is_member(members),
            Self::OwnerOrMembers { owner, members } => format!("{} OR {}", is_user(owner), is_member(members)),
        }
    }
}

/// The condition that the field holds the user's id.
pub fn is_user(field: &Field) -> String {
    let name = quote(&field.name);
    // A token's `sub` is text, which equals no number.
    if is_text(&field.kinds) {
        format!("{name} = auth.user_id()")
    } else {
        format!("CAST({name} AS text) = auth.user_id()")
    }
}

fn surest<'a>(fields: impl Iterator<Item = &'a Field>, rank: fn(&str) -> Option<usize>) -> Option<&'a Field> {
    let ranked = fields.filter_map(|field| Some((rank(&field.name)?, field)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, field)| field)
}

fn can_be_user(kinds: &Kinds) -> bool {
    is_only(kinds, &[Kind::String, Kind::ObjectId, Kind::Uuid, Kind::Int, Kind::Long])
}

/// Whether rules read the values as text.
fn is_text(kinds: &Kinds) -> bool {
    is_only(kinds, &[Kind::String, Kind::ObjectId, Kind::Uuid])
}

fn is_only(kinds: &Kinds, allowed: &[Kind]) -> bool {
    !kinds.is_empty() && kinds.iter().all(|kind| allowed.contains(kind))
}
