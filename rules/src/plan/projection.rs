//! The columns of a stream or data query, which also decide the table that its rows come from.

use super::{
    planner::{Owner, Planner, Reads},
    scope::{Columns, NamedColumn, Scope},
    split::Slots,
};
use crate::{
    diagnostic::{Note, Span},
    ir::{Column, Mention, Projection, Star},
    repair::{Capital, Subject, Usage},
    sql::{self, Kind, Name, Node, Select, Sql},
};

/// The columns that have been read so far.
struct Selected {
    columns: Vec<Column>,
    star: Option<Star>,
    except: Vec<String>,
    capitals: Vec<Capital>,
    has_alias: bool,
    reads: Reads,
}

impl Planner<'_> {
    /// The root table, its output, and the loops that this reads. `None` after an error.
    pub fn projection(&mut self, scope: &Scope, select: &Select) -> Option<(usize, Projection, Slots)> {
        let sql = scope.sql;
        let mut selected = Selected {
            columns: Vec::new(),
            star: None,
            except: Vec::new(),
            capitals: Vec::new(),
            has_alias: false,
            reads: Reads::Nothing,
        };
        for column in &select.columns {
            match column {
                sql::Column::Value { node, alias } => self.select_value(scope, node, alias.as_ref(), &mut selected)?,
                sql::Column::Star { table, except, span } => {
                    self.select_star(scope, table.as_ref(), except, span, &mut selected)?;
                }
            }
        }
        if self.query.has_failed {
            return None;
        }
        let Selected { mut columns, star, except, capitals, reads, .. } = selected;
        let root = if let Reads::One(Owner::Table(table)) = reads { table } else { 0 };
        let has_id = star.is_some() || columns.iter().any(|column| column.name == "id");
        if self.query.tables.is_empty() || select.from.is_empty() {
            self.error(sql, Note::new(&select.span, "the query reads no collection").hint("add `FROM collection`"));
            return None;
        } else if select.columns.is_empty() || (self.config.edition < 3 && !has_id) {
            self.error(sql, Note::new(&select.span, "the query has no `id` column").hint("add `_id AS id`"));
        }
        let table = &self.query.tables[root];
        for capital in capitals {
            self.report.refuse_capital(capital, Subject::Field(table.pattern.clone()));
        }
        if let Some(capital) = &table.capital_alias {
            self.report.refuse_capital(capital.clone(), Subject::Other);
        }
        if let Some(span) = table.unquoted_alias.as_ref().filter(|_| select.from.len() > 1) {
            let note = Note::new(span, "this alias also names the table on the device");
            self.report.warnings.add(note.hint("put it in \"quotes\" if that is meant, or else remove it"));
        }
        let mut slots = Slots::default();
        columns.iter_mut().for_each(|column| column.value = slots.renumber(&column.value));
        let mut projection = Projection {
            table: table.alias.clone().or_else(|| (!table.pattern.is_prefix).then(|| table.pattern.name.clone())),
            reads_elements: columns.iter().any(|column| column.value.expr.reads_elements()),
            columns,
            star,
            except,
            guards: Vec::new(),
            span: sql.in_file(&select.span),
        };
        projection.guards = projection.find_guards();
        self.check_hiding(sql, select, root, &projection);
        Some((root, projection, slots))
    }

    fn select_value(
        &mut self,
        scope: &Scope,
        node: &Node,
        alias: Option<&Name>,
        selected: &mut Selected,
    ) -> Option<()> {
        if alias.is_none() && !matches!(*node.kind, Kind::Field { .. }) {
            let note = Note::new(&node.span, "this column has no name").hint("add `AS name`");
            if self.config.edition < 3 { _ = self.error(scope.sql, note) } else { self.warn(scope.sql, note) }
        }
        selected.has_alias |= alias.is_some();
        let column = self.named_column(scope, node, alias);
        self.select_columns(scope.sql, &node.span, vec![column], selected)
    }

    fn select_star(
        &mut self,
        scope: &Scope,
        table: Option<&Name>,
        except: &[Name],
        span: &Span,
        selected: &mut Selected,
    ) -> Option<()> {
        let sql = scope.sql;
        let relation = match table {
            Some(table) => self.relation(scope, table),
            None => self.only_relation(scope, span),
        };
        let table = match &relation?.columns {
            Columns::Table(table) => *table,
            Columns::Unknown => return None,
            Columns::Named(named) => {
                let hidden: Vec<_> = except.iter().filter_map(|name| self.find_column(scope, named, name)).collect();
                let kept = named.iter().filter(|column| hidden.iter().all(|hidden| hidden.name != column.name));
                return self.select_columns(sql, span, kept.cloned().collect(), selected);
            }
        };
        for name in except {
            self.spend(1 + name.text.len() / 64, sql, &name.span).then_some(())?;
            let pattern = self.query.tables[table].pattern.clone();
            self.mentions.insert(Mention::new(sql.in_file(&name.span), &pattern, Some(&name.text)));
            self.check_case(sql, name, Subject::Field(pattern));
            self.note_name(sql, &name.span, table, &name.text, Usage::Name);
        }
        if selected.star.is_some() && !(except.is_empty() && selected.except.is_empty()) {
            self.error(sql, Note::new(span, "a second `*` would undo `EXCEPT`").hint("keep one of them"));
        }
        selected.except = except.iter().map(|name| name.text.clone()).collect();
        selected.except.sort_unstable();
        selected.except.dedup();
        selected.star = Some(if self.config.legacy_star { Star::Legacy } else { Star::All });
        selected.columns.iter_mut().for_each(|column| column.is_before_star = true);
        if selected.has_alias && selected.star == Some(Star::All) {
            let note = Note::new(span, "`*` replaces an earlier column wherever a field has the same name");
            self.warn(sql, note.hint("put `*` first, as in `SELECT *, _id AS id`"));
        }
        self.read_from(sql, span, Reads::One(Owner::Table(table)), selected);
        Some(())
    }

    fn select_columns(
        &mut self,
        sql: &Sql,
        span: &Span,
        added: Vec<NamedColumn>,
        selected: &mut Selected,
    ) -> Option<()> {
        let mut reads = Reads::Nothing;
        for NamedColumn { name, value, capital } in added {
            self.spend(value.expr.weight() + selected.columns.len() / 16, sql, span).then_some(())?;
            reads = reads.and(self.reads(&value.expr));
            selected.capitals.extend(capital);
            selected.columns.retain(|column| column.name != name);
            selected.columns.push(Column { name, value, is_before_star: false });
        }
        self.read_from(sql, span, reads, selected);
        Some(())
    }

    fn read_from(&mut self, sql: &Sql, span: &Span, reads: Reads, selected: &mut Selected) {
        match selected.reads.and(reads) {
            all @ (Reads::Nothing | Reads::One(Owner::Table(_))) => selected.reads = all,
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
}
