//! Who should read a collection's documents.
//!
//! A document may name its users itself. Otherwise it may refer to a parent that does, or to a group, such as a tenant,
//! whose members another collection lists. With `memberships { userId, orgId }`, `projects { orgId }` and
//! `tasks { projectId }`:
//!
//! | Collection | Condition |
//! |---|---|
//! | `memberships` | `"userId" = auth.user_id()` |
//! | `projects` | `"orgId" IN (SELECT "orgId" FROM memberships WHERE "userId" = auth.user_id())` |
//! | `tasks` | `"projectId" IN (SELECT _id FROM projects WHERE …)`, with the condition of `projects` |

use std::collections::HashMap;

use sakia_rules::quote;

use super::names;
use super::owners::{Owners, is_user};
use super::shape::{Field, Shape};

/// How many references are followed from one collection.
const REFERENCES_MAX: usize = 4;

pub struct Readers {
    pub condition: String,
    /// Whether a document can have more than one reader.
    pub are_many: bool,
}

/// A collection of which each document puts one user in one group.
struct Membership<'a> {
    shape: &'a Shape,
    user: &'a Field,
    group: &'a Field,
}

/// The sampled collections, and the references between them.
pub struct Database<'a> {
    by_name: HashMap<String, &'a Shape>,
    memberships: Vec<Membership<'a>>,
}

impl<'a> Database<'a> {
    pub fn new(shapes: &'a [Shape]) -> Self {
        let readable = || shapes.iter().filter(|shape| !shape.is_named_like_a_wildcard());
        let by_name = readable().map(|shape| (names::normalized(&shape.collection), shape)).collect();
        let mut database = Self { by_name, memberships: Vec::new() };
        database.memberships = readable().filter_map(|shape| database.as_membership(shape)).collect();
        // Beside a list of members, an account's tenant is usually just the one that was opened last.
        database.memberships.sort_by_key(|membership| names::is_accounts(&membership.shape.collection));
        database
    }

    pub fn readers(&self, shape: &Shape) -> Option<Readers> {
        self.readers_within(shape, &[])
    }

    /// Those who read what the field refers to.
    pub fn readers_through(&self, shape: &Shape, field: &Field) -> Option<Readers> {
        self.follow(field, &[&shape.collection])
    }

    /// The collection that a field such as `listId` refers to.
    pub fn parent(&self, field: &Field) -> Option<&'a Shape> {
        let mut parents = names::collections_for(&field.name).filter_map(|name| self.by_name.get(&name).copied());
        parents.find(|parent| parent.fields.get("_id").is_some_and(|id| field.can_equal(id)))
    }

    /// Whether some collection's documents go to whoever reads their parent in this one.
    pub fn is_followed(&self, parent: &Shape) -> bool {
        let subquery = ids_where(parent);
        let mut readers = self.by_name.values().filter_map(|child| self.readers(child));
        readers.any(|readers| readers.condition.contains(&subquery))
    }

    /// `children` are the collections whose references led here.
    fn readers_within(&self, shape: &Shape, children: &[&str]) -> Option<Readers> {
        let owners = Owners::of(shape);
        let named = owners.map(|owners| Readers { condition: owners.condition(), are_many: owners.are_many() });
        if names::is_accounts(&shape.collection) || names::members_of(&shape.collection).is_some() {
            return named;
        }
        let is_only_authored = owners.is_some_and(Owners::is_author);
        if let Some(membership) = self.membership_of(shape) {
            let members = membership.holds("_id");
            return Some(match named.filter(|_| !is_only_authored) {
                Some(named) => {
                    Readers { condition: format!("{} OR {}", named.condition, members.condition), ..members }
                }
                None => members,
            });
        }
        if named.is_some() && !is_only_authored {
            return named;
        }
        // A project is narrower than its tenant, and a field that some documents lack would leave those out.
        let mut fields: Vec<_> = shape.fields.values().collect();
        fields.sort_by_key(|field| (!shape.always_has(field), names::is_tenant(&field.name)));
        let path = [children, &[&shape.collection]].concat();
        let mut inherited = fields.into_iter().filter_map(|field| self.follow(field, &path));
        // A message is for its chat's members, but a report about a post is not for the post's owner.
        inherited.find(|readers| readers.are_many || named.is_none()).or(named)
    }

    fn follow(&self, field: &Field, path: &[&str]) -> Option<Readers> {
        if !field.can_be_id() {
            return None;
        }
        let parent = self.parent(field).filter(|parent| {
            let name = parent.collection.as_str();
            !path.contains(&name) && !names::is_accounts(name) && !names::is_private(name)
        });
        let names_its_owners = parent.and_then(Owners::of).is_some_and(|owners| !owners.is_author());
        let membership = self.memberships.iter().find(|membership| {
            names::noun(&membership.group.name) == names::noun(&field.name) && field.can_equal(membership.group)
        });
        if let Some(membership) = membership.filter(|_| !names_its_owners) {
            return Some(membership.holds(&field.name));
        }
        let parent = parent.filter(|_| path.len() <= REFERENCES_MAX)?;
        let Readers { condition, are_many } = self.readers_within(parent, path)?;
        Some(Readers { condition: format!("{} IN ({} {condition})", quote(&field.name), ids_where(parent)), are_many })
    }

    fn membership_of(&self, group: &Shape) -> Option<&Membership<'a>> {
        let refers_to_it = |field| self.parent(field).is_some_and(|parent| parent.collection == group.collection);
        self.memberships.iter().find(|membership| refers_to_it(membership.group))
    }

    /// `None` too where the group is in doubt, since a guest of one project must not get the whole tenant.
    fn as_membership(&self, shape: &'a Shape) -> Option<Membership<'a>> {
        let (user, named_group) = match Owners::of(shape).filter(|owners| !owners.is_author())? {
            Owners::Account(id) => (id, String::new()),
            Owners::One(user) => (user, names::members_of(&shape.collection)?),
            Owners::Many(_) | Owners::OneAndMany { .. } => return None,
        };
        let candidates = || shape.fields.values().filter(|field| field.can_be_id() && field.name != user.name);
        let mut groups: Vec<_> = match named_group.as_str() {
            "" => candidates().filter(|field| names::is_tenant(&field.name)).collect(),
            group => candidates().filter(|field| names::noun(&field.name) == group).collect(),
        };
        if named_group.is_empty() && !names::is_accounts(&shape.collection) {
            let is_group =
                |parent: &Shape| !names::is_accounts(&parent.collection) && !names::is_privilege(&parent.collection);
            groups.extend(
                candidates().filter(|field| !names::is_tenant(&field.name) && self.parent(field).is_some_and(is_group)),
            );
        }
        match groups[..] {
            [group] => Some(Membership { shape, user, group }),
            _ => None,
        }
    }
}

/// The start of the subquery by which children follow this parent.
fn ids_where(parent: &Shape) -> String {
    format!("SELECT _id FROM {} WHERE", quote(&parent.collection))
}

impl Membership<'_> {
    /// The members of the group that `field` names.
    fn holds(&self, field: &str) -> Readers {
        let [field, group, collection] = [field, &self.group.name, &self.shape.collection].map(quote);
        let condition = format!("{field} IN (SELECT {group} FROM {collection} WHERE {})", is_user(self.user));
        Readers { condition, are_many: true }
    }
}
