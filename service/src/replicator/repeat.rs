//! Appending live rows again, so that compaction can clear the history before them.

use sakia_storage::{
    BucketKey, Commit, DocumentKey, Error, LedgerChange, LedgerEntry, LedgerRow, OpId,
    segment::{Action, Op},
};

use super::{diff::BucketOp, writer::Writer};

impl Writer {
    /// Gives new op ids to those of a bucket's PUTs that still hold their row.
    pub async fn repeat(&mut self, bucket: BucketKey, puts: &[Op<'_>]) -> Result<(), Error> {
        self.settle().await?;
        let document = |op: &Op<'_>| match op.action {
            Action::Put(row, _) => DocumentKey::from_bytes(row.document),
            _ => None,
        };
        let ledger = self.ledger(puts.iter().filter_map(document).collect()).await?;

        // A row that beats one of these on devices must still beat it afterwards, so it is appended too.
        let mut live: Vec<(BucketKey, Op<'_>)> = Vec::new();
        let mut winners: Vec<(BucketKey, OpId)> = Vec::new();
        for put in puts {
            let Some(rows) = document(put).and_then(|document| ledger.get(&document)) else { continue };
            let entries = rows.iter().map(LedgerRow::entries).collect::<Result<Vec<_>, _>>()?.concat();
            let Some(own) = entries.iter().find(|entry| entry.op == put.id) else { continue };
            live.push((bucket, *put));
            let is_later_copy = |entry: &&LedgerEntry<'_>| {
                entry.op > own.op && entry.table == own.table && entry.id.as_bytes() == own.id.as_bytes()
            };
            if entries.iter().filter(is_later_copy).any(|entry| entry.hash != own.hash) {
                winners.extend(entries.iter().filter(is_later_copy).map(|entry| (entry.key.as_bucket(), entry.op)));
            }
        }
        let mut copies = Vec::new();
        for (key, id) in winners {
            // A retired view's segments may be gone already.
            let Some(stored) = self.reader.segment_from(key, id).await? else { continue };
            copies.push((key, id, stored.decode()?.only(id)?));
        }
        for (key, id, copy) in &copies {
            live.extend(copy.ops(OpId::ZERO, None)?.into_iter().filter(|op| op.id == *id).map(|op| (*key, op)));
        }
        live.sort_by_key(|(_, op)| op.id);
        live.dedup_by_key(|(_, op)| op.id);

        let first = self.position.last_op.next().0;
        let renumber =
            |old: OpId| live.binary_search_by_key(&old, |(_, op)| op.id).ok().map(|index| OpId(first + index as i64));
        let ops: Vec<BucketOp<'_>> =
            (first..).map(OpId).zip(&live).map(|(id, (key, op))| (*key, Op { id, ..*op }, Some(op.id))).collect();
        let mut commit = Commit { segments: self.append(&ops, |_| true).await?, ..Commit::default() };
        for row in ledger.values().flatten() {
            let mut entries = Vec::new();
            for entry in row.entries()? {
                LedgerEntry { op: renumber(entry.op).unwrap_or(entry.op), ..entry }.write(&mut entries, &row.document);
            }
            if entries != row.entries {
                commit.ledger.push(
                    LedgerChange::Update,
                    (row.document, row.view),
                    row.generation,
                    &entries,
                    row.problem.as_deref(),
                );
            }
        }
        self.position.last_op.0 += ops.len() as i64;
        self.commit(commit).await
    }
}
