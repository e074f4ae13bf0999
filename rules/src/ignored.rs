//! The fields of a document that a view never looks at, so that a scan need not fetch them.

use crate::{
    collection::Collection,
    ir::{Condition, Expr, Guard, Query, View, Yields},
    miss::may_stand_for,
};

impl View {
    /// Whether every document gives the same rows, problems and rank with and without this top-level field.
    pub fn ignores(&self, collection: &Collection, field: &str) -> bool {
        field != "_id" && !self.queries.iter().any(|query| query.pattern.matches(collection) && looks_at(query, field))
    }
}

fn looks_at(query: &Query, field: &str) -> bool {
    let is_guarded = |guards: &[Guard]| guards.iter().any(|guard| may_stand_for(&guard.path[0], field));
    let reads = |condition: &Condition| {
        condition.expr.any(|expr| match expr {
            Expr::Field { name, .. } => name == field,
            Expr::Watched(watched) => is_guarded(&watched.guards),
            _ => false,
        })
    };
    let is_yielded = match &query.yields {
        Yields::Results(results) => results.iter().any(reads),
        Yields::Rows(projection) => {
            projection.star_covers(field.as_bytes())
                || is_guarded(&projection.guards)
                || projection.columns.iter().any(|column| reads(&column.value))
        }
    };
    let mut ranks = query.limit.iter().flat_map(|limit| limit.order.iter().map(|(value, _)| value).chain(&limit.group));
    is_yielded || ranks.any(reads) || query.branches.iter().flat_map(|branch| branch.conditions()).any(reads)
}

#[cfg(test)]
mod tests {
    use crate::{Collection, compile};

    #[test]
    fn a_field_is_needed_if_it_is_read_or_sent_or_a_guard_may_have_meant_it() {
        let fields = ["_id", "title", "owner", "tags", "at", "isPrivate", "meta", "secret", "body"];
        for (query, ignored) in [
            ("SELECT title FROM notes WHERE owner = auth.user_id()", "tags at isPrivate meta secret body"),
            ("SELECT * FROM notes", ""),
            ("SELECT * EXCEPT (secret) FROM notes", ""),
            ("SELECT upper(title) AS t FROM notes WHERE auth.user_id() IN tags", "owner at isPrivate meta secret body"),
            ("SELECT _id AS id FROM notes ORDER BY at LIMIT 3 BY owner", "title tags isPrivate meta secret body"),
            (
                "SELECT _id AS id FROM notes WHERE at > datetime('now', '-1 day')",
                "title owner tags isPrivate meta secret body",
            ),
            ("SELECT _id AS id FROM notes WHERE NOT is_private", "title owner tags at meta body"),
            (r#"SELECT _id AS id FROM notes WHERE NOT "meta.hidden""#, "title owner tags at secret body"),
            (
                "SELECT * FROM lists WHERE _id IN (SELECT title FROM notes WHERE owner = auth.user_id())",
                "tags at isPrivate meta secret body",
            ),
        ] {
            let text = format!("config: {{edition: 3}}\nstreams:\n  s:\n    query: {query}\n");
            let rules = compile(&text).rules.expect(query);
            let notes = Collection { database: "app", name: "notes", is_default_database: true };
            let is_ignored = |field: &&str| rules.views().iter().all(|view| view.ignores(&notes, field));
            assert_eq!(Vec::from_iter(fields.into_iter().filter(is_ignored)).join(" "), ignored, "{query}");
        }
    }
}
