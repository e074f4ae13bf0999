//! Appending live rows again, so that compaction can clear the history before them. No I/O.

use sakia_storage::{
    BucketKey, BucketOp, DocumentKey, Error, Excerpt, LedgerEntry, LedgerRow, LedgerWrites, OpId,
    segment::{Action, Decoded, Op},
};

/// A stored PUT.
#[derive(Clone, Copy)]
pub struct Put<'a> {
    pub bucket: BucketKey,
    pub document: DocumentKey,
    pub op: Op<'a>,
}

/// A PUT in some bucket that has to be read.
pub struct Rival {
    pub bucket: BucketKey,
    pub op: OpId,
}

/// The PUTs of these segments of one bucket.
pub fn puts(bucket: BucketKey, segments: &[Decoded]) -> Result<Vec<Put<'_>>, Error> {
    let mut puts = Vec::new();
    for segment in segments {
        for op in segment.ops(OpId::ZERO, None)? {
            if let Action::Put(row, _) = op.action {
                puts.extend(DocumentKey::from_bytes(row.document).map(|document| Put { bucket, document, op }));
            }
        }
    }
    Ok(puts)
}

/// Keeps the PUTs that still hold their row. Returns those that beat them on devices, and must still do so afterwards.
pub fn keep_live(puts: &mut Vec<Put<'_>>, ledger: &Excerpt) -> Result<Vec<Rival>, Error> {
    let mut rivals = Vec::new();
    for put in std::mem::take(puts) {
        let rows = ledger.rows_of(&put.document);
        let entries = rows.iter().map(LedgerRow::entries).collect::<Result<Vec<_>, _>>()?.concat();
        let Some(own) = entries.iter().find(|entry| entry.op == put.op.id) else { continue };
        puts.push(put);
        let later_copies = entries
            .iter()
            .filter(|entry| entry.op > own.op && entry.table == own.table && entry.id.as_bytes() == own.id.as_bytes());
        if later_copies.clone().any(|entry| entry.hash != own.hash) {
            let rival = |entry: &LedgerEntry<'_>| Rival { bucket: entry.key.as_bucket(), op: entry.op };
            rivals.extend(later_copies.map(rival));
        }
    }
    Ok(rivals)
}

/// Gives the PUTs new ids after `last_op`, in their old order, and the ledger those ids.
pub fn renumber<'a>(
    mut puts: Vec<Put<'a>>,
    ledger: &Excerpt,
    last_op: OpId,
) -> Result<(Vec<BucketOp<'a>>, LedgerWrites), Error> {
    puts.sort_by_key(|put| put.op.id);
    puts.dedup_by_key(|put| put.op.id);
    let new_id = |index: usize| OpId(last_op.next().0 + index as i64);
    let repeat = |(index, put): (usize, &Put<'a>)| BucketOp {
        bucket: put.bucket,
        op: Op { id: new_id(index), ..put.op },
        supersedes: Some(put.op.id),
    };

    let mut changed = Vec::new();
    for row in ledger.rows() {
        let renumbered = row.entries()?.into_iter().map(|entry| {
            let op = puts.binary_search_by_key(&entry.op, |put| put.op.id).map_or(entry.op, new_id);
            LedgerEntry { op, ..entry }
        });
        changed.extend(Some(row.with_entries(renumbered)?).filter(|changed| changed != row));
    }
    Ok((puts.iter().enumerate().map(repeat).collect(), ledger.write(changed)?))
}
