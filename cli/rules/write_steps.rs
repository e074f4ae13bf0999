//! What a deployment would do to the write rules, and to older apps.

use sakia::observe::logging::escape;
use sakia_rules::{Rules, Sample};
use serde::Serialize;

use crate::output::print;

#[derive(Serialize)]
pub struct WriteSteps {
    tables: Vec<WriteStep>,
    /// Where the new rules reach further than the streams.
    warnings: Vec<String>,
    /// What the present rules take from apps or send them, and the new ones would not.
    older_apps: Vec<String>,
}

#[derive(Serialize)]
struct WriteStep {
    table: String,
    /// `new`, `changed`, `unchanged` or `removed`.
    change: &'static str,
    allows: Vec<&'static str>,
}

impl WriteSteps {
    pub fn new(old: Option<&Rules>, new: &Rules, samples: &[Sample]) -> Self {
        let [before, after] = [old.and_then(Rules::writes), new.writes()];
        let mut tables = Vec::new();
        for table in after.iter().flat_map(|after| &after.tables) {
            let change = match before.and_then(|before| before.fingerprint(&table.name)) {
                None => "new",
                old if old == after.and_then(|after| after.fingerprint(&table.name)) => "unchanged",
                Some(_) => "changed",
            };
            let allows = table.conditions.iter().map(|(action, _)| action.name()).collect();
            tables.push(WriteStep { table: table.name.clone(), change, allows });
        }
        for table in before.iter().flat_map(|before| &before.tables) {
            if after.is_none_or(|after| after.table(&table.name).is_none()) {
                tables.push(WriteStep { table: table.name.clone(), change: "removed", allows: Vec::new() });
            }
        }
        let older_apps = old.map(|old| old.harms_to_older_apps(new, samples)).unwrap_or_default();
        Self { tables, warnings: new.review_writes(), older_apps }
    }

    pub fn print(&self) {
        if !self.tables.is_empty() {
            print("\nWrite rules:");
        }
        for WriteStep { table, change, allows } in &self.tables {
            let allows = if allows.is_empty() { "nothing".into() } else { allows.join(", ") };
            print(escape(&format!("  {table}: {change}; allows {allows}")));
        }
        self.warnings.iter().for_each(|warning| print(format!("warning: {}.", escape(warning))));
        about_older_apps(&self.older_apps).into_iter().for_each(print);
    }
}

/// `None` if there is nothing to say.
pub fn about_older_apps(harms: &[String]) -> Option<String> {
    let lines: String = harms.iter().map(|harm| format!("\n  {}.", escape(harm))).collect();
    (!harms.is_empty()).then(|| format!("\nFor apps that were made for the present rules:{lines}"))
}
