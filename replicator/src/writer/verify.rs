//! The requests that a verification sends to the writer. Those that only read give their errors back.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::FutureExt;
use sakia_storage::{DocumentKey, Error, LedgerRow, OpId, index::Indexed};

use super::{mend::Flaw, request::Rehearsed, task::Writer};
use crate::plan::Plan;
use crate::rows::Evaluated;

impl Writer {
    /// Gives the documents back, with those of them whose diff would change the ledger.
    pub async fn rehearse(
        &self,
        plan: Arc<Plan>,
        evaluated: Vec<Evaluated>,
    ) -> Result<(Vec<Evaluated>, Vec<Rehearsed>), Error> {
        self.ask(|pipeline| {
            async move { Ok(pipeline.rehearse(&plan, &evaluated).await.map(|rehearsed| (evaluated, rehearsed))) }
                .boxed()
        })
        .await
    }

    pub async fn ledger_rows(&self, documents: BTreeSet<DocumentKey>) -> Result<Vec<LedgerRow>, Error> {
        self.ask(|pipeline| pipeline.ledger_rows(documents).map(Ok).boxed()).await
    }

    /// The whole ledger's next rows, and where it goes on if it does.
    pub async fn ledger_page(&self, after: Vec<u8>) -> Result<(Vec<LedgerRow>, Option<Vec<u8>>), Error> {
        self.read(|reader| async move { Ok(reader.ledger_page(&after).await) }.boxed()).await
    }

    /// What these parents hand down by the ledger, wherever the index says something else.
    pub async fn wrong_parents(
        &self,
        plan: Arc<Plan>,
        documents: BTreeSet<DocumentKey>,
    ) -> Result<Vec<Indexed>, Error> {
        self.ask(|pipeline| async move { Ok(pipeline.wrong_parents(&plan, documents).await) }.boxed()).await
    }

    pub async fn mend_parents(&self, plan: Arc<Plan>, documents: BTreeSet<DocumentKey>) {
        self.ask(|pipeline| async move { pipeline.mend_parents(&plan, documents).await }.boxed()).await
    }

    /// The last op, once every earlier request is stored.
    pub async fn last_op(&self) -> OpId {
        self.ask(|pipeline| pipeline.last_op().boxed()).await
    }

    /// Has the next ops follow what storage holds, which may have lost the segments that the writer remembers.
    pub async fn forget_heads(&self) {
        self.ask(|pipeline| pipeline.forget_heads().boxed()).await
    }

    /// Returns the documents that must be diffed again to finish the repair.
    pub async fn mend(&self, plan: Arc<Plan>, flaws: Vec<Flaw>) -> BTreeSet<DocumentKey> {
        self.ask(|pipeline| async move { pipeline.mend(&plan, &flaws).await }.boxed()).await
    }
}
