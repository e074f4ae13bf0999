//! Applies kept work as its user, with the claims of that time, under today's rules.

use std::time::SystemTime;

use sakia_rules::writes::WriteRules;
use serde_json::{Map, Value as Json};

use super::{
    baselines,
    fault::Fault,
    kept::Kept,
    recovery::Recovery,
    uploader::{DEADLINE, Uploader},
};
use crate::{baseline::Written, outcome::Answer, request::Device, writes::Effects};

const NOT_WHOLE: &str = "only its start is kept here, and its device has the rest";

/// What became of one piece of kept work, or would.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replayed {
    Applied,
    /// These many operations still have no document, and stay kept. The others are applied.
    PartlyApplied {
        missing: usize,
    },
    /// No operation has its document.
    Missing,
    Refused(String),
    Skipped(String),
}

/// It must be given the work in the order in which it was refused.
pub struct Replayer<'a> {
    uploader: &'a Uploader,
    rules: &'a WriteRules,
    is_forced: bool,
    written: Written,
}

impl<'a> Replayer<'a> {
    /// A forced one also writes over what has changed since the refusal.
    pub fn new(uploader: &'a Uploader, rules: &'a WriteRules, is_forced: bool) -> Self {
        Self { uploader, rules, is_forced, written: Written::default() }
    }

    /// What [`Self::apply`] would give if this work came first. It only reads.
    pub async fn preview(&self, kept: &Kept) -> Result<Replayed, Fault> {
        let Some(queued) = kept.queued() else { return Ok(Replayed::Skipped(NOT_WHOLE.into())) };
        let claims = kept.claims();
        let answer = match self.uploader.preview(self.rules, device(kept, &claims), &queued, SystemTime::now()).await? {
            Ok(Effects { writes, dropped }) => {
                let recovery = self.recovery(kept).await?;
                let checking = async { recovery.check(&mut self.uploader.session().await?, self.rules, &writes).await };
                self.uploader.within(DEADLINE, checking).await.map(|()| Answer { dropped, ..Answer::default() })
            }
            Err(refused) => Ok(Answer::refusing(refused)),
        };
        replayed(kept, answer)
    }

    pub async fn apply(&mut self, kept: &Kept) -> Result<Replayed, Fault> {
        let Some(queued) = kept.queued() else { return Ok(Replayed::Skipped(NOT_WHOLE.into())) };
        let recovery = self.recovery(kept).await?;
        let answer = self.uploader.replay(self.rules, device(kept, &kept.claims()), &queued, &recovery).await;
        let own = recovery.into_written();
        if answer.as_ref().is_ok_and(|answer| answer.refused.is_none()) {
            self.written.add(own);
        }
        replayed(kept, answer)
    }

    async fn recovery<'k>(&'k self, kept: &'k Kept) -> Result<Recovery<'k>, Fault> {
        let loading = async { baselines::load(&mut self.uploader.session().await?, &kept.id, kept.at).await };
        let baseline = if self.is_forced { None } else { Some(self.uploader.within(DEADLINE, loading).await?) };
        Ok(Recovery::new(kept, baseline, &self.written))
    }
}

fn device<'k>(kept: &'k Kept, claims: &'k Map<String, Json>) -> Device<'k> {
    Device { user: &kept.user_id, claims, client_id: kept.client_id.as_deref(), synced_at: None }
}

fn replayed(kept: &Kept, answer: Result<Answer, Fault>) -> Result<Replayed, Fault> {
    Ok(match answer {
        Ok(Answer { refused: Some(refused), .. }) => Replayed::Refused(refused.message),
        Ok(Answer { dropped, .. }) if dropped.is_empty() => Replayed::Applied,
        Ok(Answer { dropped, .. }) if dropped.len() == kept.rows().len() => Replayed::Missing,
        Ok(Answer { dropped, .. }) => Replayed::PartlyApplied { missing: dropped.len() },
        Err(Fault::Skipped(why)) => Replayed::Skipped(why),
        Err(fault) => return Err(fault),
    })
}
