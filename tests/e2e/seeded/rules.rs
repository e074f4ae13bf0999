//! The rules that a seed deploys, and what they select. This shares no code with the service.

use std::collections::BTreeMap;

use super::documents::{Documents, Fields, Key, Second};

pub const SYNCED: [&str; 3] = ["notices", "todos", "items"];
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
}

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
        let mut lists = format!("SELECT list FROM members WHERE person = auth.parameter('person'){seats}");
        if self.is_nested {
            lists = format!("SELECT _id FROM lists WHERE list IN ({lists})");
        }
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
"
        )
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
        let admits = |table: &str, document: &Fields| match table {
            "notices" => true,
            "todos" => {
                let is_in_window = (now - 1..now + WINDOW_SECONDS).contains(&document.due);
                document.person == person
                    && (document.is_open || !self.only_open_todos)
                    && (is_in_window || !self.todos_have_window)
            }
            "items" if self.is_nested => {
                documents.get(&("lists", document.list)).is_some_and(|child| lists.contains(&child.list))
            }
            "items" => lists.contains(&document.list),
            _ => false,
        };
        let row = |fields: &Fields| Row { n: fields.n, tag: fields.tag.filter(|_| self.columns != Columns::Bare) };
        let admitted = documents.iter().filter(|(key, fields)| admits(key.0, fields));
        admitted.map(|(key, fields)| (*key, row(fields))).collect()
    }
}
