//! Takes one SDK transaction to its outcome: applied with its receipt, or refused with its receipt and its rejection.

use std::collections::BTreeSet;

use bson::{DateTime, RawDocumentBuf};
use tokio::time::Instant;

use super::{
    asking::Call,
    deletions,
    fault::{Fault, Stop},
    id_fields::IdFields,
    lock::Locks,
    read,
    receipt::Receipt,
    recovery::Recovery,
    rejections::{self, Rejection},
    session::MongoSession,
    turns::Memory,
    unknown_errors::UnknownErrors,
    write,
};
use crate::{
    admit::Step,
    decide::{Adjustments, Terms},
    outcome::{Answer, NOT_FOUND, Outcome},
    refused::{Code, Refused},
    request::{Device, Queued},
    writes::{Effects, Updates},
};

/// What a transaction's attempts have learned from MongoDB, and from the hook.
#[derive(Default)]
pub struct Lessons {
    adjustments: Adjustments,
    locks: Locks,
    /// Left by an attempt that ends with [`Fault::HookUnasked`].
    pub call: Option<Call>,
    hook_answer: Option<Result<(), Refused>>,
}

impl Lessons {
    pub fn hear_hook(&mut self, answer: Result<Vec<RawDocumentBuf>, Refused>) {
        self.hook_answer = Some(answer.map(|amendments| self.adjustments.amendments = amendments));
    }
}

pub struct Job<'a> {
    pub terms: Terms<'a>,
    pub device: Device<'a>,
    pub queued: &'a Queued,
    pub receipt: Receipt,
    pub at: DateTime,
    pub lessons: &'a mut Lessons,
    pub memory: Memory<'a>,
    pub unknown_errors: &'a UnknownErrors,
    pub id_fields: &'a IdFields,
    /// Present if it replays kept work.
    pub recovery: Option<&'a Recovery<'a>>,
}

/// What follows an attempt that has committed nothing.
enum Next {
    /// Something has changed, so another attempt can start at once.
    Again,
    Refuse(Refused),
    Fail(Fault),
}

impl Job<'_> {
    /// Each attempt reads and judges afresh. One whose commit has an unknown result is never followed by another.
    /// A fault that takes a wait is left to the caller, who gives the transaction's turn back first.
    pub async fn settle(
        &mut self,
        session: &mut MongoSession,
        mut plan: Result<Vec<Step<'_>>, Refused>,
    ) -> Result<Outcome, Fault> {
        if let Some(Err(refused)) = &self.lessons.hook_answer {
            plan = Err(refused.clone());
        }
        loop {
            if let (Err(refused), Some(_)) = (&plan, self.recovery) {
                // The work is kept already.
                return Ok(Outcome::Settled(Answer::refusing(refused.clone())));
            }
            session.begin().await?;
            let result = match &plan {
                Ok(steps) => self.apply(session, steps).await,
                Err(refused) => self.reject(session, refused).await.map_err(Stop::Fault),
            };
            session.abort().await;
            let next = match result {
                Ok(Some(answer)) => return Ok(Outcome::Settled(answer)),
                Ok(None) => match self.receipt.first_answer(session).await {
                    Ok(Some(answer)) => return Ok(Outcome::Repeated(answer)),
                    Ok(None) => Next::Again,
                    Err(fault) => Next::Fail(fault),
                },
                Err(stop) => self.after(stop, plan.as_deref().unwrap_or_default()),
            };
            match next {
                Next::Again => {}
                Next::Refuse(refused) => plan = Err(refused),
                Next::Fail(fault) => return Err(fault),
            }
        }
    }

    /// `None` if a receipt is in the way.
    async fn apply(&mut self, session: &mut MongoSession, steps: &[Step<'_>]) -> Result<Option<Answer>, Stop> {
        self.lessons.locks.take(session).await?;
        let mut answer = Answer::default();
        if !self.claim(session, &answer).await? {
            return Ok(None);
        }
        let (user, adjustments) = (self.device.user, &self.lessons.adjustments);
        let Effects { writes, dropped } =
            read::effects(session, &mut self.memory, self.id_fields, user, self.terms, adjustments, steps).await?;
        if let Some(recovery) = self.recovery {
            recovery.take(session, self.terms.rules, &writes).await?;
        }
        if self.lessons.hook_answer.is_none() && steps.iter().any(|step| step.table.has_hook) {
            return Err(Fault::HookUnasked.into());
        }
        let sent = write::send(session, &writes).await;
        if let Err(Stop::Write { fault, operation_index }) = &sent
            && let Some(step) = step_at(steps, *operation_index).filter(|_| fault.is_conflict())
        {
            self.lessons.locks.note_conflict(&writes, &step.table.collection);
        }
        sent?;
        deletions::record(session, self.device.user, self.at, steps, &writes).await?;
        if let Some(first) = dropped.first().and_then(|index| step_at(steps, *index)) {
            let refused = Refused { operation_index: Some(0), ..first.refused(Code::NotFound, "missing", NOT_FOUND) };
            let is_kept = self.keep(session, &self.queued.text_of(&dropped), &refused).await?;
            answer = Answer { refused: None, dropped, is_left_to_device: !is_kept };
            self.receipt.amend(session, self.at, &answer).await?;
        }
        session.commit().await?;
        let collections: BTreeSet<_> = writes.iter().map(|write| write.collection.as_str()).collect();
        self.unknown_errors.note_success(collections, Instant::now());
        Ok(Some(answer))
    }

    /// `None` if a receipt is in the way.
    async fn reject(&self, session: &mut MongoSession, refused: &Refused) -> Result<Option<Answer>, Fault> {
        let mut answer = Answer::refusing(refused.clone());
        if !self.claim(session, &answer).await? {
            return Ok(None);
        }
        if !self.keep(session, self.queued.text(), refused).await? {
            answer.is_left_to_device = true;
            self.receipt.amend(session, self.at, &answer).await?;
        }
        session.commit().await?;
        Ok(Some(answer))
    }

    async fn claim(&self, session: &mut MongoSession, answer: &Answer) -> Result<bool, Fault> {
        let is_claimed = self.receipt.claim(session, self.at, answer).await?;
        if is_claimed && self.receipt.overturns_refusal() {
            rejections::withdraw(session, &self.receipt).await?;
        }
        Ok(is_claimed)
    }

    /// Says whether all of `crud` is kept.
    async fn keep(&self, session: &mut MongoSession, crud: &str, refused: &Refused) -> Result<bool, Fault> {
        let Self { ref receipt, device, queued, at, .. } = *self;
        let (transaction_id, is_whole) = (queued.id, queued.is_whole());
        Rejection { receipt, device, transaction_id, crud, is_whole, refused, at }.store(session).await
    }

    /// `steps` is empty if the attempt was to store a refusal.
    fn after(&mut self, stop: Stop, steps: &[Step]) -> Next {
        let (fault, culprit) = match stop {
            Stop::Refused(refused) => return Next::Refuse(refused),
            Stop::Fault(Fault::LockRefused) => return Next::Again,
            Stop::Fault(Fault::ShardKey) => {
                self.lessons.adjustments.updates = Updates::Rewritten;
                return Next::Again;
            }
            Stop::Write { fault, operation_index } => (fault, step_at(steps, operation_index)),
            Stop::Fault(fault) => (fault, None),
        };
        if let Some((step, blamed)) = culprit.zip(fault.blamed_fields())
            && self.lessons.adjustments.clearings.give_way(step, steps, blamed)
        {
            return Next::Again;
        }
        let suspects = culprit.map_or(steps, std::slice::from_ref);
        let Some(first) = suspects.first() else { return Next::Fail(fault) };
        let Some((code, part, why)) = fault.lasting().or_else(|| self.keeps_coming(&fault, suspects)) else {
            return Next::Fail(fault);
        };
        Next::Refuse(match culprit {
            Some(step) => step.refused(code, part, &why),
            None => {
                Refused { operation_index: None, ..first.refused(code, part, &format!("in its transaction, {why}")) }
            }
        })
    }

    /// As [`Fault::lasting`], for an unknown error that has proved to be this transaction's own.
    fn keeps_coming(&self, fault: &Fault, suspects: &[Step]) -> Option<(Code, &'static str, String)> {
        let code = fault.unknown_code()?;
        let collections = suspects.iter().map(|step| step.table.collection.as_str());
        let is_own = self.unknown_errors.note_failure(&self.receipt.to_hex(), collections, Instant::now());
        is_own.then(|| (Code::UnclassifiedError, "mongodb", format!("MongoDB keeps failing it with error {code}")))
    }
}

fn step_at<'s, 'r>(steps: &'s [Step<'r>], operation_index: usize) -> Option<&'s Step<'r>> {
    steps.iter().find(|step| step.index == operation_index)
}
