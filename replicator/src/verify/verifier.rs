//! The task that serves requests to verify.

use std::{convert::Infallible, future::pending, sync::Arc};

use prometheus_client::registry::Registry;
use sakia_common::trouble::Trouble;
use sakia_source::Demand;
use sakia_storage::{Inbox, verify::VerificationRequest};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    link::{Link, Requests, link},
    run::Run,
};
use crate::context::Context;
use crate::error::Error;
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::writer::Writer;

/// It lasts as long as one session, so its plan never changes.
pub struct Verifier {
    pub requests: Requests,
    _task: AbortOnDropHandle<Infallible>,
}

impl Verifier {
    pub fn spawn(
        context: &Context,
        writer: &Writer,
        plan: &Arc<Plan>,
        inbox: watch::Receiver<Inbox>,
        demand: Demand,
    ) -> Self {
        // The metrics of replication must not count what a verification reads.
        let context = Context { metrics: Arc::new(Metrics::register(&mut Registry::default())), ..context.clone() };
        let (link, requests) = link(demand);
        let task = tokio::spawn(serve(context, writer.clone(), plan.clone(), link, inbox));
        Self { requests, _task: AbortOnDropHandle::new(task) }
    }
}

async fn serve(
    context: Context,
    writer: Writer,
    plan: Arc<Plan>,
    link: Link,
    mut inbox: watch::Receiver<Inbox>,
) -> Infallible {
    // A switch ends its session soon, and before the first one clients have nothing.
    let is_served = !plan.is_switching() && (plan.has_live_views() || plan.building().is_none());
    loop {
        let request = inbox.borrow_and_update().verification;
        let verify = async {
            if let Some(request) = request.filter(|_| is_served) {
                let mut trouble = Trouble::new("verification");
                while let Err(error) = resume(&context, &writer, &plan, &link, request).await {
                    let pause = trouble.pause_after(&error);
                    pause.await;
                }
            }
            pending().await
        };
        tokio::select! {
            () = verify => {}
            is_open = async { inbox.wait_for(|inbox| inbox.verification != request).await.is_ok() } => {
                if !is_open {
                    return pending().await;
                }
            }
        }
        link.watched.lock().clear();
    }
}

/// Goes on from what is saved, to the end.
async fn resume(
    context: &Context,
    writer: &Writer,
    plan: &Arc<Plan>,
    link: &Link,
    request: VerificationRequest,
) -> Result<(), Error> {
    let Some(mut run) = Run::load(context, writer, plan, link, request).await? else { return Ok(()) };
    let outcome = run.finish().await;
    if let Err(error) = &outcome {
        run.save_error(error).await?;
    }
    outcome
}
