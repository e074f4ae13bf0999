//! The rules that a seed deploys, and what they select. This shares no code with the service.
//!
//! Lists, items and notes are a tree. A member sees the lists under her own list, with their items' notes and their
//! latest posts.

use std::collections::BTreeMap;

use super::documents::{Documents, Fields, Key, Second};

pub const SYNCED: [&str; 5] = ["notices", "todos", "items", "notes", "posts"];
/// How far the window of todos reaches into the future.
pub const WINDOW_SECONDS: Second = 3600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub n: i32,
    pub tag: Option<i32>,
}

pub type Rows = BTreeMap<Key, Row>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Columns {
    Bare,
    TagLast,
    TagFirst,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub columns: Columns,
    pub only_open_todos: bool,
    pub only_open_seats: bool,
    pub todos_have_window: bool,
    pub seats_expire: bool,
    /// Members reach the items of their list's child lists, in place of its own.
    pub is_nested: bool,
    pub notices_first: bool,
    pub only_open_lists: bool,
    pub lists_expire: bool,
    /// A person also reaches the notes under her own closed lists, which nobody else does then.
    pub has_closed_lists: bool,
    /// How many open posts of each list are kept.
    pub posts_kept: usize,
}

/// What each ancestor of a row contributes: its own link, its person, and whether it passes the rules' conditions.
pub type Lineage = Vec<(i32, i32, bool, bool)>;

impl Rules {
    pub fn text(self) -> String {
        let when = |is_on: bool, condition: &'static str| if is_on { condition } else { "" };
        let priority = if self.notices_first { 1 } else { 3 };
        let columns = match self.columns {
            Columns::Bare => "_id AS id, n",
            Columns::TagLast => "_id AS id, n, tag",
            Columns::TagFirst => "tag, n, _id AS id",
        };
        let window = " AND due BETWEEN datetime('now', '-1 seconds') AND datetime('now', '+1 hours')";
        let todos = [when(self.only_open_todos, " AND is_open"), when(self.todos_have_window, window)].concat();
        let expiry = " AND unixepoch(due) > unixepoch('now')";
        let seats = [when(self.only_open_seats, " AND is_open"), when(self.seats_expire, expiry)].concat();
        let own_lists = format!("SELECT list FROM members WHERE person = auth.parameter('person'){seats}");
        let conditions = [when(self.needs_open_lists(), " AND is_open"), when(self.lists_expire, expiry)].concat();
        let child_lists = format!("SELECT _id FROM lists WHERE list IN ({own_lists}){conditions}");
        let lists = if self.is_nested { &child_lists } else { &own_lists };
        let closed = " OR list IN (SELECT items._id FROM items JOIN lists ON lists._id = items.list \
            WHERE lists.person = auth.parameter('person') AND NOT lists.is_open)";
        let (closed, kept) = (when(self.has_closed_lists, closed), self.posts_kept);
        format!(
            "
config:
  edition: 3
streams:
  notices:
    auto_subscribe: true
    priority: {priority}
    query: SELECT {columns} FROM notices
  todos:
    auto_subscribe: true
    query: SELECT {columns} FROM todos WHERE person = auth.parameter('person'){todos}
  items:
    auto_subscribe: true
    query: SELECT {columns} FROM items WHERE list IN ({lists})
  tree:
    auto_subscribe: true
    with:
      child_lists: {child_lists}
    queries:
      - SELECT {columns} FROM notes WHERE list IN (SELECT _id FROM items WHERE list IN child_lists){closed}
      - SELECT {columns} FROM posts WHERE list IN child_lists AND is_open ORDER BY tag DESC LIMIT {kept} BY list
"
        )
    }

    fn needs_open_lists(self) -> bool {
        self.only_open_lists || self.has_closed_lists
    }

    fn admits_list(self, list: &Fields, now: Second) -> bool {
        (list.is_open || !self.needs_open_lists()) && (list.due > now || !self.lists_expire)
    }

    /// While this stays the same, a row has no reason to move from one bucket to another.
    pub fn lineage(self, documents: &Documents, now: Second, key: Key) -> Lineage {
        let tables = match key.0 {
            "notes" => &["items", "lists"][..],
            "items" | "posts" => &["lists"],
            _ => &[],
        };
        let mut child = documents.get(&key);
        let ancestors = tables.iter().map_while(|table| {
            child = documents.get(&(*table, child?.list));
            child.map(|it| match *table {
                "lists" => (it.list, it.person, it.is_open, self.admits_list(it, now)),
                _ => (it.list, 0, true, true),
            })
        });
        ancestors.collect()
    }

    /// Whether going over to `other` changes how the table's stream is matched to a request, which may rebuild it.
    pub fn rebuilds(self, other: Self, table: &str) -> bool {
        table == "items" && self.is_nested != other.is_nested
    }

    /// What `person` may see at the time `now`.
    pub fn select(self, documents: &Documents, now: Second, person: i32) -> Rows {
        let is_valid =
            |seat: &Fields| (seat.is_open || !self.only_open_seats) && (seat.due > now || !self.seats_expire);
        let seats = documents.iter().filter(|(key, seat)| key.0 == "members" && seat.person == person);
        let lists: Vec<i32> = seats.filter(|(_, seat)| is_valid(seat)).map(|(_, seat)| seat.list).collect();
        let list_of = |child: &Fields| documents.get(&("lists", child.list));
        let is_reached = |list: &Fields| lists.contains(&list.list) && self.admits_list(list, now);
        let is_own = |list: &Fields| self.has_closed_lists && list.person == person && !list.is_open;
        let admits = |(table, id): Key, document: &Fields| match table {
            "notices" => true,
            "todos" => {
                let is_in_window = (now - 1..now + WINDOW_SECONDS).contains(&document.due);
                document.person == person
                    && (document.is_open || !self.only_open_todos)
                    && (is_in_window || !self.todos_have_window)
            }
            "items" if self.is_nested => list_of(document).is_some_and(is_reached),
            "items" => lists.contains(&document.list),
            "notes" => {
                let list = documents.get(&("items", document.list)).and_then(list_of);
                list.is_some_and(|list| is_reached(list) || is_own(list))
            }
            "posts" => {
                let rivals =
                    documents.iter().filter(|(key, it)| key.0 == table && it.list == document.list && it.is_open);
                let ahead = rivals.filter(|(key, it)| (it.tag, key.1) > (document.tag, id)).count();
                document.is_open && ahead < self.posts_kept && list_of(document).is_some_and(is_reached)
            }
            _ => false,
        };
        let row = |fields: &Fields| Row { n: fields.n, tag: fields.tag.filter(|_| self.columns != Columns::Bare) };
        let admitted = documents.iter().filter(|(key, fields)| admits(**key, fields));
        admitted.map(|(key, fields)| (*key, row(fields))).collect()
    }
}
