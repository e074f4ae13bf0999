//! The writer's task, and the handle by which others send it requests.

use std::{convert::Infallible, future::pending, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use sakia_storage::{
    BucketKey, DocumentKey, Error, Handover, LeadReader, LeadStore, Lease, Position, compact::Rewrite, segment::Decoded,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{
    pipeline::Pipeline,
    request::{Applied, Apply, Comparison, SwitchCost},
};
use crate::faults::Faults;
use crate::metrics::Metrics;
use crate::reporter::Reporter;

pub(super) type Work<'a, T> = BoxFuture<'a, Result<T, Error>>;
type Request = Box<dyn FnOnce(&mut Pipeline) -> Work<'_, ()> + Send>;

/// No method returns the writer's own error. If the writer fails, they wait for ever, and whoever holds the
/// [`WriterTask`] ends the term.
#[derive(Clone)]
pub struct Writer(mpsc::Sender<Request>);

/// Dropping it ends the task.
pub struct WriterTask(AbortOnDropHandle<Result<Infallible, Error>>);

impl WriterTask {
    pub async fn failure(&mut self) -> Error {
        let Err(error) = (&mut self.0).await.expect("the writer does not panic");
        error
    }
}

async fn serve(mut pipeline: Pipeline, mut requests: mpsc::Receiver<Request>) -> Result<Infallible, Error> {
    loop {
        tokio::select! {
            biased;
            outcome = pipeline.until_save_is_due() => {
                outcome?;
                pipeline.save().await?;
            }
            Some(request) = requests.recv() => request(&mut pipeline).await?,
        }
    }
}

impl Writer {
    pub fn spawn(
        lease: Lease,
        handover: Handover,
        store: &LeadStore,
        metrics: Arc<Metrics>,
        faults: Faults,
    ) -> (Self, WriterTask) {
        // Each caller waits for its answer, so the queue holds at most one request of each.
        let (sender, requests) = mpsc::channel(1);
        let pipeline = Pipeline::new(lease, handover, store.clone(), metrics, faults);
        (Self(sender), WriterTask(AbortOnDropHandle::new(tokio::spawn(serve(pipeline, requests)))))
    }

    /// Returns once the documents are diffed, and any commit has started.
    pub async fn apply(&self, apply: Apply) -> Applied {
        self.ask(|pipeline| pipeline.apply(apply).boxed()).await
    }

    /// Reads the ledger for the next [`Self::apply`], in case that has exactly these documents.
    pub async fn read_ahead(&self, documents: Vec<DocumentKey>) {
        self.ask(|pipeline| pipeline.read_ahead(documents).boxed()).await
    }

    /// Stages the documents that the next rules change, and returns what they will cost the switch.
    pub async fn compare(&self, comparison: Comparison) -> SwitchCost {
        self.ask(|pipeline| pipeline.compare(comparison).boxed()).await
    }

    /// Commits the position and the report now, rather than with the next writes.
    pub async fn save(&self) {
        self.ask(|pipeline| pipeline.save().boxed()).await
    }

    /// Replaces runs of segments, and ends the compaction tasks of the `done` buckets.
    pub async fn rewrite(&self, rewrites: Vec<Rewrite>, done: Vec<BucketKey>) {
        self.ask(|pipeline| pipeline.rewrite(rewrites, done).boxed()).await
    }

    /// Appends the live rows of these segments to their bucket again. Its error is that of reading a segment.
    pub async fn repeat(&self, bucket: BucketKey, segments: Vec<Decoded>) -> Result<(), Error> {
        self.ask(move |pipeline| pipeline.repeat(bucket, segments).boxed()).await
    }

    /// Runs a write that adds no op, after every earlier request is stored.
    pub async fn with_lease<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Lease) -> Work<'_, T> + Send + 'static,
    ) -> T {
        self.ask(|pipeline| async { write(pipeline.lend_lease().await?).await }.boxed()).await
    }

    /// Runs a read that sees every earlier request.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut LeadReader) -> Work<'_, T> + Send + 'static,
    ) -> T {
        self.ask(|pipeline| async { read(pipeline.reader().await?).await }.boxed()).await
    }

    /// The position, once every earlier request is stored.
    pub async fn stored_position(&self) -> Position {
        self.ask(|pipeline| pipeline.stored_position().boxed()).await
    }

    /// Frees what it remembers of parents. Most of that served the scans of an earlier plan.
    pub async fn forget_parents(&self) {
        self.ask(|pipeline| {
            pipeline.forget_parents();
            async { Ok(()) }.boxed()
        })
        .await
    }

    /// Changes what the next commit reports to operators.
    pub async fn report(&self, note: impl FnOnce(&mut Reporter) + Send + 'static) {
        self.ask(|pipeline| {
            note(pipeline.reporter());
            async { Ok(()) }.boxed()
        })
        .await
    }

    /// Reaches a failpoint that lies after the commit in flight.
    pub async fn failpoint(&self, faults: &Faults, point: &str) {
        if faults.fails_at(point) {
            self.stored_position().await;
            faults.failpoint(point);
        }
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Pipeline) -> Work<'_, T> + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        let request: Request =
            Box::new(|pipeline| work(pipeline).map(|outcome| outcome.map(|value| drop(reply.send(value)))).boxed());
        // A writer that has failed drops the request, and with it the reply.
        let _ = self.0.send(request).await;
        match answer.await {
            Ok(value) => value,
            Err(_) => pending().await,
        }
    }
}
