//! What an edit of a limit costs a switch. The leader and `rules plan` count it alike.

use sakia_storage::{
    Error, LedgerRow,
    index::{IndexEntry, Zone},
};

use crate::plan::Plan;

/// The most that these ledger rows' groups can cost a switch, which looks at every group of an edited limit.
///
/// A group that is looked at costs about a quarter of a document, and has one kept row at least. Only a full group gains
/// rows, so each of its kept rows stands for a share of those.
pub fn cost_of_edited_limits(plan: &Plan, ledger: &[LedgerRow]) -> Result<u64, Error> {
    let mut cost = 0;
    for (view, present, next) in plan.edited_limits() {
        let mut kept = 0;
        for row in ledger.iter().filter(|row| row.view == view) {
            let entries = IndexEntry::read_all(view, row.index_entries()?)?;
            kept += usize::from(entries.iter().any(|entry| entry.section.zone == Zone::Shown));
        }
        cost += kept / 4 + (kept * present.abs_diff(next)).div_ceil(present);
    }
    Ok(cost as u64)
}
