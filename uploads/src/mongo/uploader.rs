//! The connection that uploads go through. All work has a deadline, since the driver has none.

use std::{
    collections::BTreeSet,
    pin::{Pin, pin},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, SystemTime},
};

use bson::DateTime;
use mongodb::Client;
use sakia_rules::writes::WriteRules;
use sakia_source::Settings;
use tokio::{
    sync::{Mutex, OnceCell, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    asking::{Asker, Call, Hooked},
    attempt::{Job, Lessons},
    baselines,
    erase::{self, Erased, Reach},
    fault::{Fault, Stop},
    id_fields::IdFields,
    indexes::{self, MissingIndex},
    kept::{self, Filter, KeptList, Order},
    read,
    receipt::{Receipt, Sequence},
    recovery::Recovery,
    rejections::{self, RuleRefusals},
    session::MongoSession,
    turns::{LARGE_POOL_BYTES, Memory, PLACES, SMALL_BYTES_MAX, Turn, Turns},
    unknown_errors::UnknownErrors,
    upkeep,
};
use crate::{
    admit::admit,
    decide::{Adjustments, Terms},
    hook::{HookSettings, Question},
    outcome::{Answer, Outcome},
    refused::Refused,
    request::{Device, Operation, Queued},
    writes::Effects,
};

/// A connector gives up after 30 s. So a transaction starts within the first of these, and then has the second.
const START_WITHIN: Duration = Duration::from_secs(7);
pub(super) const DEADLINE: Duration = Duration::from_secs(20);
/// A slow processor spends seconds on the largest transactions, and they must still end. Their receipt then answers a
/// connector that has given up. MongoDB allows a transaction 60 s.
const DEADLINE_OF_LARGEST: Duration = Duration::from_secs(55);
/// A preview cannot wait for memory and start again, so it takes all that it could need.
const READ_AT_WILL: usize = 1 << 30;
/// Erasing may read all receipts.
const ERASE_DEADLINE: Duration = Duration::from_mins(30);
const UPKEEP_DEADLINE: Duration = Duration::from_secs(3);
/// No attempt starts later than this after the first.
const RETRY_FOR: Duration = Duration::from_secs(8);
const PAUSE_MAX: Duration = Duration::from_millis(200);
/// A conflict that lasts this long is seldom with a live transaction.
const LONG_CONFLICT: Duration = Duration::from_secs(1);
/// The first transaction and then one in so many is followed by upkeep. It is prime, so that devices that take turns
/// all get theirs.
const UPKEEP_EVERY: u32 = 997;
/// That are read at once. Each may take a full reply of MongoDB's.
const BASELINES_MAX: usize = 8;

pub struct Uploader {
    settings: Settings,
    client: Mutex<Option<Client>>,
    turns: Turns,
    /// When abandoned transactions were last looked for.
    swept_at: Mutex<Instant>,
    prepared: OnceCell<()>,
    settled: AtomicU32,
    unknown_errors: UnknownErrors,
    id_fields: IdFields,
    asker: Asker,
    baselines: Semaphore,
}

/// One transaction of a request.
#[derive(Clone, Copy)]
struct Work<'a> {
    rules: &'a WriteRules,
    device: Device<'a>,
    queued: &'a Queued,
    /// Of the whole request, in which this transaction has the place `index`.
    sequence: &'a Sequence,
    index: usize,
    /// When the request was taken up, by both clocks.
    started: Instant,
    now: SystemTime,
    recovery: Option<&'a Recovery<'a>>,
}

impl Uploader {
    /// Connects at the first use.
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            client: Mutex::default(),
            turns: Turns::default(),
            swept_at: Mutex::new(Instant::now()),
            prepared: OnceCell::new(),
            settled: AtomicU32::new(0),
            unknown_errors: UnknownErrors::default(),
            id_fields: IdFields::default(),
            asker: Asker::default(),
            baselines: Semaphore::new(BASELINES_MAX),
        }
    }

    pub fn with_hook(self, settings: Option<HookSettings>) -> Self {
        Self { asker: Asker::new(settings), ..self }
    }

    /// One outcome for each transaction. The future must not be dropped, or it may leave a transaction open.
    /// Once `give_up` is ready, whatever has to wait for its turn is postponed instead.
    pub async fn upload(
        &self,
        rules: &WriteRules,
        device: Device<'_>,
        transactions: &[Queued],
        now: SystemTime,
        give_up: impl Future<Output = ()>,
    ) -> Vec<Outcome> {
        let started = Instant::now();
        let mut give_up = pin!(give_up);
        let mut outcomes: Vec<Outcome> = Vec::with_capacity(transactions.len());
        let sequence = &Sequence::new(device, transactions);
        for (index, queued) in transactions.iter().enumerate() {
            let outcome = if outcomes.last().is_some_and(|last| !last.is_success()) {
                Outcome::NotAttempted
            } else if started.elapsed() > START_WITHIN || queued.had_no_room() {
                Outcome::Postponed
            } else {
                let work = Work { rules, device, queued, sequence, index, started, now, recovery: None };
                let settled = self.settle_with_hook(work, give_up.as_mut()).await;
                settled.unwrap_or_else(|fault| Outcome::Failed { cause: fault.to_string() })
            };
            outcomes.push(outcome);
        }
        outcomes
    }

    /// What a transaction would write. It only reads, so it cannot try unique indexes, validators or the hook.
    pub async fn preview(
        &self,
        rules: &WriteRules,
        device: Device<'_>,
        queued: &Queued,
        now: SystemTime,
    ) -> Result<Result<Effects, Refused>, Fault> {
        let transaction = queued.read(rules);
        let steps = match transaction.operations.as_ref().map_err(Clone::clone).and_then(|all| admit(rules, all)) {
            Ok(steps) => steps,
            Err(refused) => return Ok(Err(refused)),
        };
        let terms = self.terms(rules, device, now.into());
        self.within(DEADLINE, async {
            let mut memory = self.turns.memory();
            memory.grow(READ_AT_WILL)?;
            let (mut session, adjustments) = (self.session().await?, Adjustments::default());
            match read::effects(&mut session, &mut memory, &self.id_fields, device.user, terms, &adjustments, &steps)
                .await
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

    /// Deletes a user's receipts and refused work. `client_ids` are those of her devices that the caller knows.
    pub async fn erase(&self, user: &str, client_ids: &[&str], reach: Reach) -> Result<Erased, Fault> {
        let deadline = if reach == Reach::AllDevices { ERASE_DEADLINE } else { DEADLINE };
        self.within(deadline, async { erase::erase(&mut self.session().await?, user, client_ids, reach).await }).await
    }

    pub async fn missing_indexes(&self, rules: &WriteRules) -> Result<BTreeSet<MissingIndex>, Fault> {
        self.within(DEADLINE, async { indexes::missing(&mut self.session().await?, rules).await }).await
    }

    pub async fn kept(&self, filter: &Filter, order: Order, limit: usize) -> Result<KeptList, Fault> {
        self.within(DEADLINE, async { kept::find(&mut self.session().await?, filter, order, limit).await }).await
    }

    pub(super) async fn replay(
        &self,
        rules: &WriteRules,
        device: Device<'_>,
        queued: &Queued,
        recovery: &Recovery<'_>,
    ) -> Result<Answer, Fault> {
        let (sequence, started, now) = (&Sequence::default(), Instant::now(), SystemTime::now());
        let work = Work { rules, device, queued, sequence, index: 0, started, now, recovery: Some(recovery) };
        match self.settle_with_hook(work, pin!(std::future::pending())).await? {
            Outcome::Settled(answer) => Ok(answer),
            _ => Err(Fault::TooManyWaiting),
        }
    }

    /// A transaction that needs the hook runs twice: until the rules have allowed it, and again with the hook's answer.
    /// In between it has no turn, and is in line for no document.
    async fn settle_with_hook(
        &self,
        work: Work<'_>,
        mut give_up: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Outcome, Fault> {
        let mut lessons = Lessons::default();
        let settled = self.settle(work, &mut lessons, give_up.as_mut()).await;
        let Some(call) = lessons.call.take() else { return settled };
        lessons.hear_hook(self.asker.ask(call).await?);
        let work = Work { started: Instant::now(), now: work.now + work.started.elapsed(), ..work };
        self.settle(work, &mut lessons, give_up).await
    }

    /// Makes attempts until one has an outcome. Between them the transaction holds only its text.
    async fn settle(
        &self,
        work: Work<'_>,
        lessons: &mut Lessons,
        mut give_up: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Outcome, Fault> {
        let own_bytes = work.queued.parsed_bytes();
        let mut bytes = own_bytes;
        // A large one would keep its documents from small ones while it waits for memory.
        let rows = if bytes <= SMALL_BYTES_MAX { work.queued.rows() } else { Vec::new() };
        let documents =
            rows.iter().filter_map(|(table, id)| Some((work.rules.table(table)?.collection.as_str(), id.as_str())));
        let mut ticket = self.turns.join(work.device.user, documents)?;
        let deadline = if own_bytes > LARGE_POOL_BYTES { DEADLINE_OF_LARGEST } else { DEADLINE };
        let mut first_attempt = None;
        let mut pause = Duration::from_millis(2);
        loop {
            if bytes > SMALL_BYTES_MAX {
                ticket.start_waiting()?;
            }
            let start_by = first_attempt.map_or(work.started + START_WITHIN, |first| first + RETRY_FOR);
            let (first, result) = {
                let Turn { memory, permits: _held } = tokio::select! {
                    biased;
                    turn = ticket.turn(own_bytes, bytes) => turn,
                    () = &mut give_up => return Ok(Outcome::Postponed),
                    () = sleep_until(start_by) => return Ok(Outcome::Postponed),
                };
                let first = *first_attempt.get_or_insert_with(Instant::now);
                (first, self.attempt(work, memory, lessons, deadline.saturating_sub(first.elapsed())).await)
            };
            match result {
                Err(Fault::Crowded { bytes: needed }) => bytes = needed,
                Err(fault) if fault.is_transient() && first.elapsed() < RETRY_FOR => {
                    ticket.start_waiting()?;
                    if fault.is_conflict() && first.elapsed() > LONG_CONFLICT {
                        self.end_abandoned().await;
                    }
                    sleep(pause.mul_f64(rand::random())).await;
                    pause = PAUSE_MAX.min(pause * 2);
                }
                result => return result,
            }
        }
    }

    async fn attempt(
        &self,
        work: Work<'_>,
        memory: Memory<'_>,
        lessons: &mut Lessons,
        deadline: Duration,
    ) -> Result<Outcome, Fault> {
        let Work { rules, device, queued, recovery, .. } = work;
        let (sequence, at) = (work.sequence.from(work.index), DateTime::from(work.now + work.started.elapsed()));
        let transaction = memory.compute(|| queued.read(rules));
        let plan = transaction.operations.as_ref().map_err(Clone::clone).and_then(|all| admit(rules, all));
        if plan.as_ref().is_ok_and(Vec::is_empty) && recovery.is_none() {
            return Ok(Outcome::Settled(Answer::default()));
        }
        let (operations, steps) =
            (transaction.operations.as_deref().unwrap_or_default(), plan.as_deref().unwrap_or_default());
        let receipt =
            recovery.map_or_else(|| Receipt::new(device, queued, &transaction, steps, sequence), Recovery::receipt);
        let hooked = Hooked::among(steps);
        let mut job = Job {
            terms: self.terms(rules, device, at),
            device,
            queued,
            receipt,
            at: recovery.map_or(at, Recovery::refused_at),
            recovery,
            lessons,
            memory,
            unknown_errors: &self.unknown_errors,
            id_fields: &self.id_fields,
        };
        let settling = async {
            let mut session = self.session().await?;
            self.prepare(&mut session).await?;
            job.settle(&mut session, plan).await
        };
        let settled = self.within(deadline, settling).await;
        if let (Err(Fault::HookUnasked), Some(hooked)) = (&settled, hooked) {
            let id = job.receipt.hook_id() + if recovery.is_some() { "_replay" } else { "" };
            let question = job.memory.compute(|| Question::new(id, device, queued, operations));
            let question = question.map_err(|error| Fault::Hook(format!("cannot be called: {error}")))?;
            job.lessons.call = Some(Call { question, hooked });
        }
        let outcome = settled?;
        if outcome.leaves_kept_work() && recovery.is_none() {
            self.record_baseline(work, &job.receipt, at, operations).await;
        }
        if self.settled.fetch_add(1, Ordering::Relaxed).is_multiple_of(UPKEEP_EVERY)
            && let Err(fault) = self.within(UPKEEP_DEADLINE, self.tidy(&job.receipt)).await
        {
            tracing::warn!("cannot remove old receipts of uploads: {fault}");
        }
        Ok(outcome)
    }

    /// A replay skips work that has no baseline unless it is forced, so a failure here loses nothing.
    async fn record_baseline(&self, work: Work<'_>, receipt: &Receipt, at: DateTime, operations: &[Operation]) {
        let Ok(_turn) = timeout(UPKEEP_DEADLINE, self.baselines.acquire()).await else { return };
        let recording = async {
            baselines::record(&mut self.session().await?, work.rules, work.device.user, receipt, at, operations).await
        };
        if let Err(fault) = self.within(UPKEEP_DEADLINE, recording).await {
            tracing::debug!("cannot record the baseline of a refused upload: {fault}");
        }
    }

    /// One look serves all transactions that are in a conflict.
    async fn end_abandoned(&self) {
        match self.swept_at.try_lock() {
            Ok(mut swept_at) if swept_at.elapsed() > LONG_CONFLICT => *swept_at = Instant::now(),
            _ => return,
        }
        let ending = async { upkeep::end_abandoned(&mut self.session().await?).await };
        if let Err(fault) = self.within(UPKEEP_DEADLINE, ending).await {
            tracing::debug!("cannot look for abandoned transactions: {fault}");
        }
    }

    /// A server that answers but refuses the indexes does not stop uploads.
    async fn prepare(&self, session: &mut MongoSession) -> Result<(), Fault> {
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
        Terms { rules, claims: device.claims, database: &self.settings.database, now_ms: at.timestamp_millis() }
    }

    pub(super) async fn session(&self) -> Result<MongoSession, Fault> {
        MongoSession::start(&self.client().await?, &self.settings.database).await
    }

    async fn client(&self) -> Result<Client, Fault> {
        let mut slot = self.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let mut options = self.settings.client_options().await.map_err(Fault::Settings)?;
        options.app_name = Some(upkeep::APP_NAME.into());
        options.max_pool_size.get_or_insert(PLACES as u32);
        Ok(slot.insert(Client::with_options(options)?).clone())
    }

    /// After a missed deadline the client is discarded, with whatever the dropped future left in it.
    pub(super) async fn within<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let Ok(result) = timeout(deadline, Box::pin(work)).await else {
            self.client.lock().await.take();
            return Err(Fault::Deadline(deadline));
        };
        result
    }
}
