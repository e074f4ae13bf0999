//! The users that a document itself names.

use sakia_rules::quote;

use super::names;
use super::shape::{Field, Shape, is_text};

#[derive(Clone, Copy)]
pub enum Owners<'a> {
    /// The document is the user, and this is its `_id`.
    Account(&'a Field),
    One(&'a Field),
    /// An array of users.
    Many(&'a Field),
    OneAndMany {
        owner: &'a Field,
        members: &'a Field,
    },
}

impl<'a> Owners<'a> {
    pub fn of(shape: &'a Shape) -> Option<Self> {
        // Here a field such as `createdBy` names someone else, who is not to read the account.
        if names::is_accounts(&shape.collection) {
            return shape.fields.get("_id").filter(|id| id.can_be_id()).map(Self::Account);
        }
        let fields = || shape.fields.values();
        let owner = surest(fields().filter(|field| field.can_be_id()), names::owner_rank);
        let lists = fields().filter(|field| field.elements().is_some_and(is_text));
        match (owner, surest(lists, names::members_rank)) {
            (Some(owner), Some(members)) => Some(Self::OneAndMany { owner, members }),
            (Some(owner), None) => Some(Self::One(owner)),
            (None, Some(members)) => Some(Self::Many(members)),
            (None, None) => None,
        }
    }

    /// The one user whose document it is, unless it is an account.
    pub fn owner(self) -> Option<&'a Field> {
        match self {
            Self::One(owner) | Self::OneAndMany { owner, .. } => Some(owner),
            Self::Account(_) | Self::Many(_) => None,
        }
    }

    /// Whether the document names only who made it, which need not be whom it is for.
    pub fn is_author(self) -> bool {
        matches!(self, Self::One(owner) if names::is_author(&owner.name))
    }

    pub fn are_many(self) -> bool {
        matches!(self, Self::Many(_) | Self::OneAndMany { .. })
    }

    /// Holds for the documents that a user may read.
    pub fn condition(self) -> String {
        let is_member = |members: &Field| format!("auth.user_id() IN {}", quote(&members.name));
        match self {
            Self::Account(field) | Self::One(field) => is_user(field),
            Self::Many(members) => is_member(members),
            Self::OneAndMany { owner, members } => format!("{} OR {}", is_user(owner), is_member(members)),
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
