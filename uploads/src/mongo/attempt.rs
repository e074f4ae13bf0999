//! Takes one SDK transaction to its outcome: applied with its receipt, or refused with its receipt and its rejection.

use std::time::Duration;

use bson::DateTime;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{
    fault::{Fault, Stop},
    read,
    receipt::{Claim, Receipt},
    rejections::Rejection,
    session::Session,
    upkeep, write,
};
use crate::{
    admit::Step,
    decide::Terms,
    outcome::Outcome,
    refused::Refused,
    request::{Device, Queued},
    writes::Updates,
};

/// No attempt starts later than this after the first.
const RETRY_FOR: Duration = Duration::from_secs(8);
const PAUSE_MAX: Duration = Duration::from_millis(200);
/// A conflict that lasts this long is seldom with a live transaction.
const LONG_CONFLICT: Duration = Duration::from_secs(1);

pub struct Job<'a> {
    pub terms: Terms<'a>,
    pub device: Device<'a>,
    pub queued: &'a Queued,
    pub receipt: Receipt,
    pub at: DateTime,
    pub memory: &'a Semaphore,
}

impl Job<'_> {
    /// Each attempt reads and judges afresh. One whose commit has an unknown result is never followed by another.
    pub async fn settle(
        &self,
        session: &mut Session,
        mut plan: Result<Vec<Step<'_>>, Refused>,
    ) -> Result<Outcome, Fault> {
        let started = Instant::now();
        let mut quiet_until = started + LONG_CONFLICT;
        let mut pause = Duration::from_millis(2);
        let mut terms = self.terms;
        loop {
            session.begin().await?;
            let result = match &plan {
                Ok(steps) => self.apply(session, terms, steps).await,
                Err(refused) => self.reject(session, refused).await.map_err(Stop::Fault),
            };
            session.abort().await;
            let fault = match result {
                Ok(Claim::First) => return Ok(plan.map_or_else(Outcome::Refused, |_| Outcome::Applied)),
                Ok(Claim::Repeat) => match self.receipt.first_refusal(session).await {
                    Ok(refused) => return Ok(Outcome::Repeated(refused)),
                    Err(fault) => fault,
                },
                Err(Stop::Refused(refused)) => {
                    plan = Err(refused);
                    continue;
                }
                Err(Stop::Fault(Fault::ShardKey)) => {
                    terms.updates = Updates::Rewritten;
                    continue;
                }
                Err(Stop::Fault(fault)) => fault,
            };
            if !fault.is_transient() || started.elapsed() > RETRY_FOR {
                return Err(fault);
            }
            if fault.is_conflict() && Instant::now() > quiet_until {
                quiet_until = Instant::now() + LONG_CONFLICT;
                if let Err(fault) = upkeep::end_abandoned(session).await {
                    tracing::debug!("cannot look for abandoned transactions: {fault}");
                }
            }
            sleep(pause.mul_f64(rand::random())).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }

    async fn apply(&self, session: &mut Session, terms: Terms<'_>, steps: &[Step<'_>]) -> Result<Claim, Stop> {
        if let Claim::Repeat = self.receipt.claim(session, self.at, None).await? {
            return Ok(Claim::Repeat);
        }
        let writes =
            read::writes(session, self.memory, terms, steps).await.map_err(|stop| refuse_if_lasting(stop, steps))?;
        write::send(session, steps, &writes).await?;
        session.commit().await.map_err(|fault| refuse_if_lasting(fault.into(), steps))?;
        Ok(Claim::First)
    }

    async fn reject(&self, session: &mut Session, refused: &Refused) -> Result<Claim, Fault> {
        if let Claim::Repeat = self.receipt.claim(session, self.at, Some(refused)).await? {
            return Ok(Claim::Repeat);
        }
        let Self { receipt, device, queued, at, .. } = *self;
        Rejection { receipt, device, queued, refused, at }.store(session).await?;
        session.commit().await?;
        Ok(Claim::First)
    }
}

/// For an error that belongs to no one operation.
fn refuse_if_lasting(stop: Stop, steps: &[Step]) -> Stop {
    match (&stop, steps.first()) {
        (Stop::Fault(fault), Some(first)) if let Some((code, part, why)) = fault.lasting() => {
            Refused { operation_index: None, ..first.refused(code, part, &format!("in its transaction, {why}")) }.into()
        }
        _ => stop,
    }
}
