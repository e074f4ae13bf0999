//! The connection that uploads go through. All work has a deadline, since the driver has none.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, SystemTime},
};

use bson::DateTime;
use mongodb::Client;
use sakia_rules::writes::WriteRules;
use sakia_source::Settings;
use tokio::{
    sync::{Mutex, OnceCell, Semaphore},
    time::{Instant, timeout, timeout_at},
};

use super::{
    attempt::Job,
    fault::{Fault, Stop},
    read,
    receipt::{Receipt, Sequence},
    rejections::{self, RuleRefusals},
    session::Session,
    unknown_errors::UnknownErrors,
    upkeep,
};
use crate::{
    admit::admit,
    decide::{Adjustments, Terms},
    limits::READ_BYTES_MAX,
    outcome::{Answer, Outcome},
    refused::Refused,
    request::{Device, Queued},
    writes::Effects,
};

/// A connector gives up after 30 s. So a transaction starts within the first of these, and then has the second.
const START_WITHIN: Duration = Duration::from_secs(7);
const DEADLINE: Duration = Duration::from_secs(20);
const UPKEEP_DEADLINE: Duration = Duration::from_secs(3);
/// Transactions that run at once. One takes a further place for each `PLACE_BYTES` of its text, which bounds memory.
const PLACES: u32 = 64;
const PLACE_BYTES: usize = 256 << 10;
/// The first transaction and then one in so many is followed by upkeep. It is prime, so that devices that take turns
/// all get theirs.
const UPKEEP_EVERY: u32 = 997;

pub struct Uploader {
    settings: Settings,
    client: Mutex<Option<Client>>,
    places: Semaphore,
    memory: Semaphore,
    prepared: OnceCell<()>,
    settled: AtomicU32,
    unknown_errors: UnknownErrors,
}

impl Uploader {
    /// Connects at the first use.
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            client: Mutex::default(),
            places: Semaphore::new(PLACES as usize),
            memory: Semaphore::new(2 * READ_BYTES_MAX),
            prepared: OnceCell::new(),
            settled: AtomicU32::new(0),
            unknown_errors: UnknownErrors::default(),
        }
    }

    /// One outcome for each transaction. The future must not be dropped, or it may leave a transaction open.
    pub async fn upload(
        &self,
        rules: &WriteRules,
        device: Device<'_>,
        transactions: &[Queued],
        now: SystemTime,
    ) -> Vec<Outcome> {
        let started = Instant::now();
        let mut outcomes: Vec<Outcome> = Vec::with_capacity(transactions.len());
        let sequence = Sequence::new(device, transactions);
        for (index, queued) in transactions.iter().enumerate() {
            if outcomes.last().is_some_and(|last| !last.is_success()) {
                outcomes.push(Outcome::NotAttempted);
                continue;
            }
            let places = PLACES.min(1 + (queued.text().len() / PLACE_BYTES) as u32);
            let entered = timeout_at(started + START_WITHIN, self.places.acquire_many(places)).await;
            if entered.is_err() || started.elapsed() > START_WITHIN || queued.had_no_room() {
                outcomes.push(Outcome::Postponed);
                continue;
            }
            let outcome =
                self.settle(rules, device, queued, sequence.from(index), (now + started.elapsed()).into()).await;
            outcomes.push(outcome.unwrap_or_else(|fault| Outcome::Failed { cause: fault.to_string() }));
        }
        outcomes
    }

    /// What a transaction would write. It only reads, so it cannot try unique indexes or validators.
    pub async fn preview(
        &self,
        rules: &WriteRules,
        device: Device<'_>,
        queued: &Queued,
        now: SystemTime,
    ) -> Result<Result<Effects, Refused>, Fault> {
        let transaction = queued.read();
        let steps = match transaction.operations.as_ref().map_err(Clone::clone).and_then(|all| admit(rules, all)) {
            Ok(steps) => steps,
            Err(refused) => return Ok(Err(refused)),
        };
        let terms = self.terms(rules, device, now.into());
        self.within(DEADLINE, async {
            match read::effects(&mut self.session().await?, &self.memory, terms, &Adjustments::default(), &steps).await
            {
                Ok(effects) => Ok(Ok(effects)),
                Err(Stop::Refused(refused)) => Ok(Err(refused)),
                Err(Stop::Fault(fault) | Stop::Write { fault, .. }) => Err(fault),
            }
        })
        .await
    }

    pub async fn refusals(&self, since: SystemTime) -> Result<Vec<RuleRefusals>, Fault> {
        self.within(UPKEEP_DEADLINE, async { rejections::count(&mut self.session().await?, since.into()).await }).await
    }

    async fn settle(
        &self,
        rules: &WriteRules,
        device: Device<'_>,
        queued: &Queued,
        sequence: Sequence,
        at: DateTime,
    ) -> Result<Outcome, Fault> {
        let transaction = queued.read();
        let plan = transaction.operations.as_ref().map_err(Clone::clone).and_then(|all| admit(rules, all));
        if plan.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(Outcome::Settled(Answer::default()));
        }
        let receipt = Receipt::new(device, queued, &transaction, plan.as_deref().unwrap_or_default(), sequence);
        let mut job = Job {
            terms: self.terms(rules, device, at),
            device,
            queued,
            receipt,
            at,
            adjustments: Adjustments::default(),
            memory: &self.memory,
            unknown_errors: &self.unknown_errors,
        };
        let settling = async {
            let mut session = self.session().await?;
            self.prepare(&mut session).await?;
            job.settle(&mut session, plan).await
        };
        let outcome = self.within(DEADLINE, settling).await?;
        if self.settled.fetch_add(1, Ordering::Relaxed).is_multiple_of(UPKEEP_EVERY)
            && let Err(fault) = self.within(UPKEEP_DEADLINE, self.tidy(&job.receipt)).await
        {
            tracing::warn!("cannot remove old receipts of uploads: {fault}");
        }
        Ok(outcome)
    }

    /// A server that answers but refuses the indexes does not stop uploads.
    async fn prepare(&self, session: &mut Session) -> Result<(), Fault> {
        let prepare = async || match upkeep::create_indexes(session).await {
            Err(fault) if fault.code().is_some() => {
                tracing::warn!("receipts and rejections of uploads will not expire: {fault}");
                Ok(())
            }
            result => result,
        };
        self.prepared.get_or_try_init(prepare).await.map(drop)
    }

    /// The indexes go when the database is dropped.
    async fn tidy(&self, receipt: &Receipt) -> Result<(), Fault> {
        let mut session = self.session().await?;
        receipt.prune(&mut session).await?;
        upkeep::create_indexes(&mut session).await
    }

    fn terms<'a>(&'a self, rules: &'a WriteRules, device: Device<'a>, at: DateTime) -> Terms<'a> {
        let now = at.timestamp_millis().div_euclid(1000);
        Terms { rules, claims: device.claims, database: &self.settings.database, now }
    }

    async fn session(&self) -> Result<Session, Fault> {
        Session::start(&self.client().await?, &self.settings.database).await
    }

    async fn client(&self) -> Result<Client, Fault> {
        let mut slot = self.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let mut options = self.settings.client_options().await.map_err(Fault::Settings)?;
        options.app_name = Some(upkeep::APP_NAME.into());
        options.max_pool_size.get_or_insert(PLACES);
        Ok(slot.insert(Client::with_options(options)?).clone())
    }

    /// After a missed deadline the client is discarded, with whatever the dropped future left in it.
    async fn within<T>(&self, deadline: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let Ok(result) = timeout(deadline, Box::pin(work)).await else {
            self.client.lock().await.take();
            return Err(Fault::Deadline(deadline));
        };
        result
    }
}
