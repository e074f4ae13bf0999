//! What a verification asks of the session: to stand still at a closed time, and to say which documents it has stored.

use std::{future::pending, sync::Arc};

use foldhash::HashSet;
use parking_lot::Mutex;
use sakia_source::{Demand, Time};
use sakia_storage::{CollectionId, DocumentKey, Generation};
use tokio::sync::{mpsc, oneshot};

use crate::rows::{self, Target};
use crate::session::{Event, Session};
use crate::writer::Apply;

/// The session stands still until this is answered or dropped. The stored rows should be the source at `at`.
pub struct Moment {
    pub at: Time,
    /// Rows that fell due at this second or later may be waiting for their turn.
    pub trailing_from: Option<i64>,
    /// The first collection from the id that was asked for on.
    pub collection: Option<(Target, Generation)>,
    answer: oneshot::Sender<Event>,
}

impl Moment {
    /// The session handles the event before any other.
    pub fn answer(self, event: Event) {
        // A session that has ended takes the verification's task with it.
        let _ = self.answer.send(event);
    }
}

struct Request {
    not_before: Time,
    collection: CollectionId,
    reply: oneshot::Sender<Moment>,
}

/// The verification's end.
#[derive(Clone)]
pub struct Link {
    requests: mpsc::Sender<Request>,
    demand: Demand,
    /// The session takes a document out when it stores a version of it.
    pub watched: Arc<Mutex<HashSet<DocumentKey>>>,
}

impl Link {
    /// Waits until the session could publish a checkpoint that is no earlier than `not_before`.
    pub async fn moment(&self, not_before: Time, collection: CollectionId) -> Moment {
        self.demand.want(not_before);
        let (reply, moment) = oneshot::channel();
        let _ = self.requests.send(Request { not_before, collection, reply }).await;
        match moment.await {
            Ok(moment) => moment,
            Err(_) => pending().await,
        }
    }
}

/// The driver's end.
pub struct Requests {
    receiver: mpsc::Receiver<Request>,
    waiting: Option<Request>,
    watched: Arc<Mutex<HashSet<DocumentKey>>>,
}

pub fn link(demand: Demand) -> (Link, Requests) {
    let (requests, receiver) = mpsc::channel(1);
    let link = Link { requests, demand, watched: Arc::default() };
    let watched = link.watched.clone();
    (link, Requests { receiver, waiting: None, watched })
}

impl Requests {
    /// Returns when the verification asks for a moment. Cancel-safe.
    pub async fn arrive(&mut self) {
        match self.receiver.recv().await {
            Some(request) => self.waiting = Some(request),
            None => pending().await,
        }
    }

    /// If a moment is wanted and has come, waits until the verification has used it, and returns its answer.
    pub async fn serve(&mut self, session: &Session) -> Option<Event> {
        let not_before = self.waiting.as_ref()?.not_before;
        let at = session.checkpoint_time().filter(|at| *at >= not_before)?;
        let Request { collection, reply, .. } = self.waiting.take()?;
        let collections = session.collections();
        let collection = collections
            .first_from(collection)
            .map(|id| (collections.target(session.plan(), id), collections.scope(id).0));
        let (answer, answered) = oneshot::channel();
        reply.send(Moment { at, trailing_from: session.rows_trailing_from(), collection, answer }).ok()?;
        answered.await.ok()
    }

    /// Must hear of all that the session hands to the writer.
    pub fn note(&self, apply: &Apply) {
        let Some(documents) = apply.documents.as_ref().filter(|documents| documents.scopes.views.is_none()) else {
            return;
        };
        let mut watched = self.watched.lock();
        if !watched.is_empty() {
            for document in rows::documents(&documents.evaluated) {
                watched.remove(document.key());
            }
        }
    }
}
