//! A verification in hand: what it works with, how it is saved, and how it keeps to its rate.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sakia_source::Time;
use sakia_storage::{
    CollectionId,
    verify::{Notes, Phase, Progress, VerificationRequest, Verifications},
};
use tokio_util::task::AbortOnDropHandle;

use super::{link::Link, names::Names};
use crate::context::Context;
use crate::error::Error;
use crate::plan::Plan;
use crate::writer::Writer;

/// The notes of one save, and of one step of matching.
pub const NOTE_BYTES: usize = 8 << 20;
const SAVE_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub context: Context,
    pub writer: Writer,
    pub plan: Arc<Plan>,
    pub link: Link,
    pub names: Names,
    pub repairs: bool,
    pub progress: Progress,
    pub notes: Notes,
    pub request: VerificationRequest,
    /// How often it has been saved, counting the save in flight.
    pub saves: i64,
    saving: Option<AbortOnDropHandle<Result<bool, sakia_storage::Error>>>,
    saved_at: Instant,
    saved_findings: u64,
    /// When the rate allows the next read.
    rested_at: Instant,
}

impl Run {
    /// `None` if the verification is finished or abandoned.
    pub async fn load(
        context: &Context,
        writer: &Writer,
        plan: &Arc<Plan>,
        link: &Link,
        request: VerificationRequest,
    ) -> Result<Option<Self>, Error> {
        let store = &context.verifications;
        let Some(stored) = store.get(request.id).await?.filter(|one| one.finished_at_ms.is_none()) else {
            return Ok(None);
        };
        // No phase is worth starting while a snapshot holds checkpoints, and it may add collections.
        link.moment(Time::default(), CollectionId::default()).await;
        Ok(Some(Self {
            names: Names::new(plan.clone(), &context.inspector.collections().await?),
            context: context.clone(),
            writer: writer.clone(),
            plan: plan.clone(),
            link: link.clone(),
            repairs: stored.repairs,
            saved_findings: stored.progress.findings.found,
            progress: Progress { error: None, ..stored.progress },
            notes: Notes::default(),
            request,
            saves: stored.saves,
            saving: None,
            saved_at: Instant::now(),
            rested_at: Instant::now(),
        }))
    }

    /// Tells the operator through the progress that is saved, since this run's own may be ahead of its notes. Damage
    /// that stops a read ends the verification.
    pub async fn save_error(mut self, error: &Error) -> Result<(), Error> {
        let _ = self.await_save().await;
        let is_overtaken = matches!(error, Error::Storage(sakia_storage::Error::LeaseLost));
        if let Some(mut stored) = self.store().get(self.request.id).await?.filter(|_| !is_overtaken) {
            stored.progress.error = Some(error.to_string());
            if matches!(error, Error::Storage(sakia_storage::Error::Damaged(_))) {
                stored.progress.phase = Phase::Done;
            }
            self.store().save(self.request.id, stored.saves, &stored.progress, &Notes::default()).await?;
        }
        Ok(())
    }

    pub fn store(&self) -> &Verifications {
        &self.context.verifications
    }

    pub fn is_save_due(&self) -> bool {
        self.notes.bytes() >= NOTE_BYTES
            || self.saved_at.elapsed() >= SAVE_PERIOD
            || self.progress.findings.found > self.saved_findings
    }

    /// The phase has moved on by this many rows, and no suspect is waiting.
    pub async fn end_step(&mut self, rows: u64) -> Result<(), Error> {
        if self.is_save_due() || self.request.rate.is_some() {
            self.save().await?;
        }
        self.keep_pace(rows).await;
        Ok(())
    }

    /// Waits until the rate allows for these rows. Time that was spent waiting for something else earns no burst.
    pub async fn keep_pace(&mut self, rows: u64) {
        if let Some(rate) = self.request.rate {
            let cost = Duration::from_secs_f64(rows as f64 / rate.max(1) as f64);
            self.rested_at = (self.rested_at + cost).max(Instant::now());
            tokio::time::sleep_until(self.rested_at.into()).await;
        }
    }

    /// Starts a save, once the one before it is done.
    pub async fn save(&mut self) -> Result<(), Error> {
        self.await_save().await?;
        let notes = std::mem::take(&mut self.notes);
        self.progress.note_bytes += notes.bytes() as u64;
        self.progress.search_bytes += notes.search_bytes() as u64;
        let (store, id, saves, progress) = (self.store().clone(), self.request.id, self.saves, self.progress.clone());
        let saving = tokio::spawn(async move { store.save(id, saves, &progress, &notes).await });
        self.saving = Some(AbortOnDropHandle::new(saving));
        (self.saves, self.saved_at, self.saved_findings) = (saves + 1, Instant::now(), self.progress.findings.found);
        Ok(())
    }

    pub async fn await_save(&mut self) -> Result<(), Error> {
        if let Some(saving) = self.saving.take() {
            saving.await.expect("a save does not panic")?.then_some(()).ok_or(sakia_storage::Error::LeaseLost)?;
            self.context.faults.failpoint("verify.saved");
        }
        Ok(())
    }
}
