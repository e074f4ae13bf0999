//! What new rules would do to the apps that were made for the present ones.
//!
//! Such an app stays in use for weeks, and a phone that is offline has writes queued under the old names.

use std::collections::BTreeSet;

use crate::{
    rules::Rules,
    schema::Sample,
    sql::quote,
    value::Format,
    writes::{Streamed, ValueType, WriteColumn, WriteTable},
};

const UNTIL_GONE: &str = "until those apps are gone";

impl Rules {
    /// A sentence, with its cure, for each thing that these rules take or send and `new` would not.
    /// The samples tell which columns `*` sends.
    pub fn harms_to_older_apps(&self, new: &Self, samples: &[Sample]) -> Vec<String> {
        let written = self.writes.iter().flat_map(|writes| &writes.tables).filter(|old| !old.conditions.is_empty());
        let mut harms: Vec<_> = written.flat_map(|old| refused(old, new.write_table(&old.name))).collect();
        for (name, table) in self.client_tables(samples) {
            harms.extend(unsent(self, new, &name, table.columns.into_keys().collect()));
        }
        harms
    }

    fn write_table(&self, name: &str) -> Option<&WriteTable> {
        self.writes()?.table(name)
    }
}

fn refused(old: &WriteTable, new: Option<&WriteTable>) -> Vec<String> {
    let table = &old.name;
    let Some(new) = new else {
        return vec![format!(
            "Writes to the table `{table}` would be refused. Keep its rule {UNTIL_GONE}; `collection` can send them elsewhere"
        )];
    };
    let mut harms = Vec::new();
    for (action, _) in old.conditions.iter().filter(|(action, _)| new.condition(*action).is_none()) {
        harms.push(format!("Each {action} in `{table}` would be refused. Keep its `{action}` rule {UNTIL_GONE}"));
    }
    if !takes_all_of(new.id, old.id) {
        harms.push(format!(
            "New rows of `{table}` need an id of the type {}. Keep `id: {}` {UNTIL_GONE}",
            new.id, old.id
        ));
    }
    for name in taken(old).difference(&taken(new)) {
        harms.push(format!(
            "Writes to the column `{name}` of `{table}` would be refused. Add `was: [{name}]` to the column that \
             replaces it, or `retired: [{name}]` to the table to drop its values"
        ));
    }
    for (name, was) in old.columns.iter().flat_map(|column| column.names().map(move |name| (name, column.value_type))) {
        if let Some(WriteColumn { value_type, .. }) = column(new, name).filter(|now| !takes_all_of(now.value_type, was))
        {
            harms.push(format!(
                "The column `{name}` of `{table}` changes from {was} to {value_type}, which refuses values that do not \
                 suit it. Give the new type a new column, and keep this one {UNTIL_GONE}"
            ));
        }
    }
    for check in
        new.checks.iter().filter(|check| old.checks.iter().all(|own| own.condition.text != check.condition.text))
    {
        harms.push(format!(
            "The new check `{}` of `{table}` also applies to writes that are already queued. Those that fail it are \
             kept for `sakia uploads replay`",
            check.condition.text
        ));
    }
    harms
}

/// The names that a device may send without a refusal.
fn taken(table: &WriteTable) -> BTreeSet<&String> {
    let columns = table.columns.iter().flat_map(WriteColumn::names);
    columns.chain(&table.retired).chain(table.set.iter().map(|set| &set.field)).collect()
}

fn column<'t>(table: &'t WriteTable, name: &str) -> Option<&'t WriteColumn> {
    table.columns.iter().find(|column| column.names().any(|own| own == name))
}

fn takes_all_of(new: ValueType, old: ValueType) -> bool {
    use ValueType::{Decimal, Double, Int, Long, String};
    new == old || new == String || matches!((old, new), (Int, Long | Double | Decimal) | (Long, Decimal))
}

/// `columns` are those that the table is known to have on devices.
fn unsent(old: &Rules, new: &Rules, table: &str, mut columns: BTreeSet<String>) -> Vec<String> {
    let [before, after] = [old, new].map(|rules| Streamed::new(table, &rules.views, Format::default()));
    if before.projections().next().is_some() && after.projections().next().is_none() {
        return vec![format!("Streams would stop sending the table `{table}`. Keep a query for it {UNTIL_GONE}")];
    }
    columns.extend(after.projections().flat_map(|projection| projection.except.iter().cloned()));
    let mut harms = Vec::new();
    for name in columns.iter().filter(|name| before.ever_sends(name)) {
        let written = |rules: &Rules| Some(column(rules.write_table(table)?, name)?.field.clone());
        // `*` would send the field that writes no longer go to.
        let moved_to = written(new).filter(|field| field != name);
        let is_left_behind = moved_to.is_some() && moved_to != written(old) && !after.names(name);
        if is_left_behind || !after.ever_sends(name) {
            let cure = match moved_to {
                Some(field) => format!("Select `{} AS {}`", quote(&field), quote(name)),
                None => "If they need it, keep selecting it".to_owned(),
            };
            harms.push(format!(
                "Streams would stop sending the column `{name}` of `{table}`, so it is NULL in older apps. {cure} {UNTIL_GONE}"
            ));
        }
    }
    harms
}
