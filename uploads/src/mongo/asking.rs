//! What the hook's answer, or its failure, means for a transaction.

use std::collections::BTreeSet;

use bson::RawDocumentBuf;
use tokio::time::Instant;

use super::{fault::Fault, unknown_errors::UnknownErrors};
use crate::{
    admit::Step,
    hook::{Hook, HookSettings, Question, Verdict},
    refused::{Code, Refused},
};

/// All that a transaction holds while it waits for the hook, besides its text.
pub struct Call {
    pub question: Question,
    pub hooked: Hooked,
}

/// The operations of a transaction that need the hook.
pub struct Hooked {
    tables: BTreeSet<String>,
    /// What the transaction gets if the hook keeps failing it.
    failure: Refused,
}

impl Hooked {
    pub fn among(steps: &[Step]) -> Option<Self> {
        let hooked: Vec<_> = steps.iter().filter(|step| step.table.has_hook).collect();
        let mut failure = hooked.first()?.refused(Code::UnclassifiedError, "hook", "the hook keeps failing for it");
        // The hook does not say which operation it means.
        failure.operation_index.take_if(|_| hooked.len() > 1);
        Some(Self { tables: hooked.iter().map(|step| step.table.name.clone()).collect(), failure })
    }
}

#[derive(Default)]
pub struct Asker {
    hook: Option<Hook>,
    /// By table, and apart from MongoDB's, since uploads that need no hook show nothing about it.
    errors: UnknownErrors,
}

impl Asker {
    pub fn new(settings: Option<HookSettings>) -> Self {
        Self { hook: settings.map(Hook::new), ..Self::default() }
    }

    /// Gives the amendments or the refusal. A failure becomes a refusal only as an unknown error of MongoDB's does, so
    /// an outage of the hook drains no queue.
    pub async fn ask(&self, Call { question, hooked }: Call) -> Result<Result<Vec<RawDocumentBuf>, Refused>, Fault> {
        let hook =
            self.hook.as_ref().ok_or_else(|| Fault::Hook("is not set: give uploads.hook in the config".into()))?;
        let _waiting =
            hook.admit(&question).ok_or_else(|| Fault::Hook("has too many uploads waiting for it".into()))?;
        let (id, tables) = (question.id.clone(), hooked.tables.iter().map(String::as_str));
        match hook.ask(question).await {
            Ok(Verdict::Accept(amendments)) => {
                self.errors.note_success(tables, Instant::now());
                Ok(Ok(amendments))
            }
            Ok(Verdict::Refuse(message)) => {
                Ok(Err(Refused { error_code: Code::InvalidData, message, ..hooked.failure }))
            }
            Err(cause) if !self.errors.note_failure(&id, tables, Instant::now()) => Err(Fault::Hook(cause)),
            Err(_) => Ok(Err(hooked.failure)),
        }
    }
}
