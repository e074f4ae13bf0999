//! Brings buckets and lookups back in line with the ledger. No I/O.
//!
//! The ledger holds no row's data. So an entry whose PUT is lost is only marked, with a hash that no data has, and the
//! next diff of its document puts the row again.

use std::collections::BTreeSet;

use sakia_storage::{
    BucketOp, CollectionId, DocumentKey, Error, LedgerEntry, LedgerRow, LookupWrites, OpId,
    segment::{Action, Op, RowId, RowKey},
    verify::StoredRow,
};

use crate::plan::Plan;

const UNKNOWN_DATA: u64 = u64::MAX;

pub enum Flaw {
    /// What this entry of the ledger names is lost or, if it `is_stored`, holds something else.
    Entry { document: DocumentKey, op: OpId, is_stored: bool },
    /// The ledger has no entry for it.
    Stored(StoredRow),
}

impl Flaw {
    /// A lookup's entry names none, so it gets a key that no document has.
    pub fn document(&self) -> DocumentKey {
        match self {
            Self::Entry { document, .. } => *document,
            Self::Stored(row) => row.document.unwrap_or_else(|| DocumentKey::new(CollectionId::default(), &[])),
        }
    }
}

#[derive(Default)]
pub struct Mending<'a> {
    pub last_op: OpId,
    pub ops: Vec<BucketOp<'a>>,
    pub lookups: LookupWrites,
    /// The ledger rows that change.
    pub ledger: Vec<LedgerRow>,
    /// The documents that must be diffed again.
    pub unknown: BTreeSet<DocumentKey>,
}

impl<'a> Mending<'a> {
    /// `ledger` has the present rows of the flaws' documents. An entry that it no longer has needs no mending.
    pub fn new(plan: &Plan, flaws: &[&'a Flaw], ledger: &[LedgerRow], last_op: OpId) -> Result<Self, Error> {
        let mut mending = Self { last_op, ..Self::default() };
        let mut beaten = Vec::new();
        for flaw in flaws {
            if let Flaw::Stored(row) = flaw {
                beaten.extend(mending.withdraw(row, ledger)?);
            }
        }
        for row in ledger {
            let is_lookup = plan.view(row.view).is_some_and(|view| view.is_lookup());
            let mut entries = row.entries()?;
            for entry in &mut entries {
                let is_stored = flaws.iter().find_map(|flaw| match flaw {
                    Flaw::Entry { op, is_stored, .. } if *op == entry.op => Some(*is_stored),
                    _ => None,
                });
                match is_stored {
                    Some(is_stored) if is_lookup => mending.add_again(entry, is_stored),
                    None if !beaten.contains(&entry.op) => {}
                    _ => {
                        entry.hash = UNKNOWN_DATA;
                        mending.unknown.insert(row.document);
                    }
                }
            }
            mending.ledger.extend(Some(row.with_entries(entries)?).filter(|changed| changed != row));
        }
        Ok(mending)
    }

    fn next_op(&mut self) -> OpId {
        self.last_op = self.last_op.next();
        self.last_op
    }

    /// Returns the ledger's PUT of the same row, if the withdrawn one has beaten that on devices.
    fn withdraw(&mut self, row: &'a StoredRow, ledger: &[LedgerRow]) -> Result<Option<OpId>, Error> {
        let id = self.next_op();
        let Some(document) = &row.document else {
            self.lookups.remove(row.key.as_lookup(), row.op, id);
            return Ok(None);
        };
        let mut rightful = None;
        for own in ledger.iter().filter(|own| own.document == *document) {
            let entries = own.entries()?;
            rightful =
                rightful.or(entries.iter().find(|it| it.row() == (row.key, &row.table, &row.id)).map(|it| it.op));
        }
        // A REMOVE would take the rightful version from devices too.
        let remove =
            Action::Remove(RowKey { document: document.as_bytes(), table: &row.table, id: RowId::Text(&row.id) });
        let action = if rightful.is_some() { Action::Move } else { remove };
        self.ops.push(BucketOp { bucket: row.key.as_bucket(), op: Op { id, action }, supersedes: Some(row.op) });
        Ok(rightful.filter(|rightful| *rightful <= row.op))
    }

    /// The ledger has a lookup's whole value.
    fn add_again(&mut self, entry: &mut LedgerEntry<'_>, is_stored: bool) {
        if is_stored {
            let op = self.next_op();
            self.lookups.remove(entry.key.as_lookup(), entry.op, op);
        }
        entry.op = self.next_op();
        self.lookups.add(entry.key.as_lookup(), entry.op, entry.id.as_bytes(), true);
    }
}

#[cfg(test)]
mod tests {
    use sakia_storage::{Generation, ViewId, ViewKey};

    use super::*;

    #[test]
    fn a_stray_put_is_withdrawn_and_a_row_is_put_again_only_if_devices_lack_it() {
        let plan = Plan::sample(&[(1, "SELECT _id AS id FROM todos")], &[]);
        let (document, view) = (DocumentKey::new(CollectionId(1), b"\x02a\0"), ViewId(1));
        let mut entries = Vec::new();
        LedgerEntry { key: ViewKey::new(view, "ann"), table: b"todos", id: RowId::Text(b"a"), hash: 7, op: OpId(5) }
            .write(&mut entries, &document);
        let ledger = [LedgerRow { document, view, generation: Generation(0), entries, problem: None, due: None }];
        let stray = |bucket, op| {
            let (key, table, id) = (ViewKey::new(view, bucket), b"todos".into(), b"a".into());
            Flaw::Stored(StoredRow { key, op: OpId(op), document: Some(document), table, id, data: Vec::new() })
        };
        for (what, flaw, expected, is_put_again) in [
            ("a lost PUT", Flaw::Entry { document, op: OpId(5), is_stored: false }, "", true),
            ("one that has been replaced since", Flaw::Entry { document, op: OpId(4), is_stored: false }, "", false),
            ("a PUT in another bucket", stray("bob", 4), "remove", false),
            ("an older version", stray("ann", 4), "move", false),
            ("a later version", stray("ann", 6), "move", true),
        ] {
            let mending = Mending::new(&plan, &[&flaw], &ledger, OpId(9)).unwrap();
            let name = |one: &BucketOp<'_>| if matches!(one.op.action, Action::Move) { "move" } else { "remove" };
            assert_eq!(mending.ops.iter().map(name).collect::<String>(), expected, "{what}");
            assert_eq!(
                (mending.unknown.len(), mending.ledger.len()),
                (is_put_again.into(), is_put_again.into()),
                "{what}"
            );
        }
    }
}
