//! Puts the operations of an older app into today's columns, before anything judges them.

use sakia_rules::writes::{WriteColumn, WriteRules};

use crate::{
    request::{Operation, Queued, Transaction, Verb},
    value,
};

impl Queued {
    /// Its operations come in today's columns, and its digest is of what was sent.
    pub(crate) fn read(&self, rules: &WriteRules) -> Transaction {
        let mut transaction = self.read_as_sent();
        transaction.operations.iter_mut().flatten().for_each(|operation| translate(rules, operation));
        transaction
    }
}

fn translate(rules: &WriteRules, operation: &mut Operation) {
    let Some(table) = rules.table(&operation.table) else { return };
    for name in &table.retired {
        operation.data.shift_remove(name);
    }
    table.columns.iter().filter(|column| !column.was.is_empty()).for_each(|column| rename(column, operation));
}

/// An app may send a column under several of its names, as when it saves a whole row. The value that counts is the one
/// that its user has set, or else cleared. Among equals it is today's.
fn rename(column: &WriteColumn, operation: &mut Operation) {
    let Operation { verb, data, previous, .. } = operation;
    let sent = column.names().filter_map(|name| Some((name, data.shift_remove(name)?))).collect::<Vec<_>>();
    let chosen = sent.into_iter().min_by_key(|(name, sent)| {
        let is_as_before =
            previous.get(*name).is_some_and(|old| value::is_unchanged(old, sent, Some(column.value_type)));
        (is_as_before, sent.is_null())
    });
    let Some((name, sent)) = chosen else { return };
    if *name != column.name {
        let old = previous.get(name).cloned();
        // Streams may have stopped sending the old name, so this null need not be the user's.
        if *verb == Verb::Put && sent.is_null() && old.is_none() {
            return;
        }
        match old {
            Some(old) => previous.insert(column.name.clone(), old),
            None => previous.shift_remove(&column.name),
        };
    }
    data.insert(column.name.clone(), sent);
}
