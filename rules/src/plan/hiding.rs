//! Refuses what is meant to hide something and cannot, whatever the data. It also notes where each name stands, for the
//! slips that only the data shows.

use super::{
    claims::Sense,
    planner::{ClockUse, Planner},
};
use crate::{
    diagnostic::{Note, Span},
    ir::{Column, Expr, Extract, Form, Projection, Star, path_of},
    repair::{Named, Splice, Usage},
    report::FIX,
    sql::{self, Kind, Node, Operator, Select, Sql, WINDOW_FORM},
    value::{
        Value,
        json::{self, Step},
    },
};

impl Planner<'_> {
    pub fn note_name(&mut self, sql: &Sql, span: &Span, table: usize, name: &str, usage: Usage) {
        self.note_place(sql, span, table, name, usage, None);
    }

    fn note_place(&mut self, sql: &Sql, span: &Span, table: usize, name: &str, usage: Usage, within: Option<String>) {
        let named = Named { site: sql.site(span), pattern: self.query.tables[table].pattern.clone(), usage, within };
        self.report.names.insert((named.site.span.start, name.to_owned()), named);
    }

    /// The table and the field that some JSON is a part of.
    fn field_around(&self, json: &Expr) -> Option<(usize, String)> {
        match json.untrimmed() {
            Expr::Field { table, name } => Some((*table, name.clone())),
            Expr::Element { slot, .. } => self.field_around(&self.query.loops[*slot].0.source.expr),
            Expr::Call(Form::Extract(_), sides) => self.field_around(&sides[0]),
            _ => None,
        }
    }

    /// For a node that reads or removes parts of JSON by paths that are written out.
    pub fn check_paths(&mut self, sql: &Sql, node: &Node, expr: &Expr) {
        let (Kind::Operation(_, operands) | Kind::Call { arguments: operands, .. }) = &*node.kind else { return };
        let (how, source, is_removal) = match expr {
            Expr::Call(Form::Extract(how), sides) => (*how, &sides[0], false),
            _ if let Some(arguments) = expr.arguments_of("json_remove") => (Extract::PATH, &arguments[0], true),
            _ => return,
        };
        let field = self.field_around(source);
        for operand in operands.iter().skip(1) {
            let Kind::Literal(Value::Text(path)) = &*operand.kind else { continue };
            if path.starts_with('$') && (path.contains("..") || (!is_removal && path.contains("[*]"))) {
                let hint = match is_removal {
                    true => "name each level, as in `'$.cards[*].number'`",
                    false => "a path finds one value; `json_each(array)` gives each element",
                };
                self.refuse(sql, Note::new(&operand.span, "this path never finds anything").hint(hint));
            }
            let path = json::removal_path(path);
            for step in json::steps(&path, how).unwrap_or_default() {
                if let (Step::Key(key), Some((table, field))) = (step, &field)
                    && self.spend(1, sql, &operand.span)
                {
                    self.note_place(sql, &operand.span, *table, key, Usage::Key, Some(field.clone()));
                }
            }
        }
    }

    /// Logic has two values, so `a != NULL` and `NOT (a = NULL)` hold for every row.
    pub fn check_null_comparison(&mut self, sql: &Sql, node: &Node, sense: Sense) {
        let Kind::Operation(operator @ (Operator::Equal | Operator::NotEqual), sides) = &*node.kind else { return };
        if !matches!(*sides[1].kind, Kind::Literal(Value::Null)) {
            return;
        }
        let is_negated = *operator == Operator::NotEqual;
        let cure = if is_negated { "IS NOT" } else { "IS" };
        let hint = format!("write `{cure} NULL`");
        if (is_negated && self.config.edition == 3) == (sense == Sense::Reversed) {
            return self.warn(sql, Note::new(&node.span, "this comparison with NULL lets no row through").hint(hint));
        }
        let note = Note::new(&node.span, "this comparison with NULL lets every row through");
        self.refuse(sql, note.hint(format!("{hint}; {FIX}")));
        let span = sql.site(&(sides[0].span.end..sides[1].span.start)).span;
        self.report.cures.insert(span.start, vec![Splice { span, text: format!(" {cure} ") }]);
    }

    /// A modifier that is unknown gives NULL, whose negation holds for every row. `first` is the test's first use.
    pub fn check_negated_modifiers(&mut self, test: &Expr, first: usize) {
        let is_negated = test.arguments_of("NOT").is_some_and(|inner| inner[0].arguments_of("IS").is_none());
        for each in self.query.clock_uses.iter().skip(first).filter(|_| is_negated) {
            if let ClockUse::Modifier(span) = each {
                let note = Note::new(span, "this is always NULL here, so its negation lets every row through");
                self.report.refusals.add(note.hint(WINDOW_FORM));
            }
        }
    }

    pub fn check_hiding(&mut self, sql: &Sql, select: &Select, root: usize, projection: &Projection) {
        for written in &select.columns {
            let sql::Column::Value { node, alias } = written else { continue };
            let Some(alias) = alias else {
                // Another spelling of a bare field would rename a column on the device, so it is no place to mend.
                if let Kind::Field { name, .. } = &*node.kind {
                    self.report.names.remove(&(sql.site(&name.span).span.start, name.text.clone()));
                }
                continue;
            };
            if projection.columns.iter().any(|column| column.name == alias.text && column.value.expr.is_mask()) {
                self.note_name(sql, &alias.span, root, &alias.text, Usage::Name);
            }
        }
        for column in &projection.columns {
            if column.is_before_star && projection.star_covers(column.name.as_bytes()) {
                self.check_before_star(sql, select, column, projection);
            }
        }
        for Column { value, .. } in &projection.columns {
            let source = value.expr.arguments_of("json_remove").and_then(|_| path_of(value.expr.untrimmed(), &[]));
            let is_sent = |field: &&String| {
                projection.star_covers(field.as_bytes()) && projection.columns.iter().all(|other| other.name != **field)
            };
            if let Some(field) = source.iter().flat_map(|path| path.first()).find(is_sent) {
                let note = Note::new(&select.span, format!("`*` also sends the whole field `{field}`"));
                let field = sql::quote(field);
                self.refuse(sql, note.hint(format!("name the column `AS {field}`, or write `* EXCEPT ({field})`")));
            }
        }
    }

    /// `*` puts a field in the place of an earlier column of its name, which undoes a column that hides it.
    fn check_before_star(&mut self, sql: &Sql, select: &Select, column: &Column, projection: &Projection) {
        let Column { name, value, .. } = column;
        let reads_own = value.expr.any(|expr| matches!(expr, Expr::Field { name: field, .. } if field == name));
        let trims =
            |expr: &Expr| matches!(expr, Expr::Call(Form::JsonObject, _)) || expr.arguments_of("json_remove").is_some();
        // Before edition 3 only a NULL gives way.
        let gives_way =
            |mask: &Expr| mask.is_mask() && (projection.star == Some(Star::All) || mask.as_text().is_none());
        let masks = match &value.expr {
            Expr::Call(Form::Case | Form::CaseOf, arguments) => reads_own && arguments.iter().any(gives_way),
            Expr::Call(Form::Function(function), _) if function.name.starts_with("substr") => {
                reads_own && projection.star == Some(Star::All)
            }
            other => gives_way(other),
        };
        let is_named =
            |written: &sql::Column| matches!(written, sql::Column::Value { alias: Some(own), .. } if own.text == *name);
        // It has no place if it comes through the `*` of a subquery.
        let place = select.columns.iter().rposition(is_named);
        let span = place.map_or(select.span.clone(), |place| column_span(sql, &select.columns[place]));
        let note = sql.place(Note::new(&span, format!("`*` would put the whole field `{name}` back")));
        let note = note.hint(format!("put the column after `*`; {FIX}"));
        if reads_own && value.expr.any(trims) {
            self.report.errors.add(note);
        } else if masks {
            self.report.refusals.add(note);
        } else {
            return;
        }
        let next = place.and_then(|place| select.columns.get(place + 1));
        let Some((next, last)) = next.zip(select.columns.last()) else { return };
        let (site, end) = (sql.site(&span), sql.site(&column_span(sql, last)).span.end);
        let moved = Splice { span: end..end, text: site.escape(&format!(", {}", sql.one_line(&span))) };
        // A comment keeps the old column where it is, which does no harm, since the later one replaces it.
        let gap = span.end..column_span(sql, next).start;
        let cut = (sql.text[gap.clone()].trim() == ",").then(|| sql.site(&(span.start..gap.end)).span);
        let cut = cut.map(|span| Splice { span, text: String::new() });
        self.report.cures.insert(site.span.start, cut.into_iter().chain([moved]).collect());
    }
}

/// With its alias, or its list of exceptions.
fn column_span(sql: &Sql, column: &sql::Column) -> Span {
    match column {
        sql::Column::Value { node, alias } => node.span.start..alias.as_ref().map_or(&node.span, |name| &name.span).end,
        sql::Column::Star { except, span, .. } => {
            let closed = |end: usize| sql.text[end..].find(')').map_or(end, |bracket| end + bracket + 1);
            span.start..except.last().map_or(span.end, |name| closed(name.span.end))
        }
    }
}
