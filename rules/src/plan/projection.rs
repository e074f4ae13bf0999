//! The columns of a stream or data query, which also decide the table that its rows come from.

use super::{
    planner::{Owner, Planner, Reads},
    scope::{Columns, Scope, column_name},
    split::Slots,
};
use crate::{
    diagnostic::Note,
    ir::{Column, Projection, Star},
    sql::{self, Kind, Select},
};

impl Planner<'_> {
    /// The root table, its output, and the loops that this reads. `None` after an error.
    pub fn projection(&mut self, scope: &Scope, select: &Select) -> Option<(usize, Projection, Slots)> {
        let (sql, is_legacy) = (scope.sql, self.config.edition < 3);
        let (mut columns, mut star, mut all_read) = (Vec::<Column>::new(), None, Reads::Nothing);
        let mut has_alias = false;
        for column in &select.columns {
            let (mut added, mut reads) = (Vec::new(), Reads::Nothing);
            let span = match column {
                sql::Column::Value { node, alias } => {
                    if alias.is_none() && !matches!(*node.kind, Kind::Field { .. }) {
                        let note = Note::new(&node.span, "this column has no name").hint("add `AS name`");
                        if is_legacy { _ = self.error(sql, note) } else { self.warn(sql, note) }
                    }
                    has_alias |= alias.is_some();
                    added.push((column_name(sql, node, alias.as_ref()), self.worded(scope, node)));
                    &node.span
                }
                sql::Column::Star { table, except, span } => {
                    if let Some(name) = except.first() {
                        self.error(sql, Note::new(&name.span, "`EXCEPT` is not supported in sync rules"));
                    }
                    let relation = match table {
                        Some(table) => self.relation(scope, table),
                        None => self.only_relation(scope, span),
                    };
                    match &relation?.columns {
                        Columns::Named(named) => added.clone_from(named),
                        Columns::Unknown => return None,
                        Columns::Table(table) => {
                            reads = Reads::One(Owner::Table(*table));
                            star = Some(if self.config.legacy_star { Star::Legacy } else { Star::All });
                            columns.iter_mut().for_each(|column| column.is_before_star = true);
                        }
                    }
                    if has_alias && star == Some(Star::All) {
                        let note = Note::new(span, "`*` replaces an earlier column wherever a field has the same name");
                        self.warn(sql, note.hint("put `*` first, as in `SELECT *, _id AS id`"));
                    }
                    span
                }
            };
            for (name, value) in added {
                if !self.spend(value.expr.weight() + columns.len() / 16, sql, span) {
                    return None;
                }
                reads = reads.and(self.reads(&value.expr));
                columns.retain(|column| column.name != name);
                columns.push(Column { name, value, is_before_star: false });
            }
            match all_read.and(reads) {
                read @ (Reads::Nothing | Reads::One(Owner::Table(_))) => all_read = read,
                _ if matches!(reads, Reads::One(Owner::Table(_))) => {
                    let note = Note::new(span, "all columns must come from one collection");
                    self.error(sql, note.hint("sync each collection with its own query, and join them on the device"));
                }
                _ => {
                    let note = Note::new(span, "a column can read only one collection, and not the request or bucket");
                    self.error(sql, note.hint("a row is the same for every client that gets it"));
                }
            }
        }
        if self.query.has_failed {
            return None;
        }
        let root = if let Reads::One(Owner::Table(table)) = all_read { table } else { 0 };
        let has_id = star.is_some() || columns.iter().any(|column| column.name == "id");
        let no_id = Note::new(&select.span, "the query has no `id` column").hint("add `_id AS id`");
        if self.query.tables.is_empty() || select.from.is_empty() {
            self.error(sql, Note::new(&select.span, "the query reads no collection").hint("add `FROM collection`"));
            return None;
        } else if select.columns.is_empty() || (is_legacy && !has_id) {
            self.error(sql, no_id);
        } else if !has_id {
            self.warn(sql, no_id);
        }
        let table = &self.query.tables[root];
        if let Some(span) = table.unquoted_alias.as_ref().filter(|_| select.from.len() > 1) {
            let note = Note::new(span, "this alias also names the table on the device");
            self.report.warnings.add(note.hint("put it in \"quotes\" if that is meant, or else remove it"));
        }
        let mut slots = Slots::default();
        columns.iter_mut().for_each(|column| column.value = slots.renumber(&column.value));
        let name = table.alias.clone().or_else(|| (!table.pattern.is_prefix).then(|| table.pattern.name.clone()));
        let reads_elements = columns.iter().any(|column| column.value.expr.reads_elements());
        Some((
            root,
            Projection {
                table: name,
                columns,
                star,
                except: Vec::new(),
                reads_elements,
                span: sql.in_file(&select.span),
            },
            slots,
        ))
    }
}
