//! A look at the events whose time is not closed yet.
//!
//! Closing the time of a lone write takes a round trip. The reads that the write needs can use that same round trip if
//! they know of it. Nothing is stored from a preview, and whoever reads for one checks that the run is what it showed.

use std::future::pending;

use bytes::Bytes;
use tokio::sync::watch;

use super::event::Event;
use crate::Namespace;

/// With more events, one round trip is a small part of the work.
const EVENTS_MAX: usize = 32;

/// The stream's end of a [`Preview`].
#[derive(Default)]
pub(crate) struct PreviewSender(watch::Sender<Vec<Event>>);

#[derive(Clone)]
pub struct Preview(watch::Receiver<Vec<Event>>);

impl PreviewSender {
    pub fn subscribe(&self) -> Preview {
        Preview(self.0.subscribe())
    }

    /// Replaces what was shown before, so that a reader who comes late does nothing in vain.
    pub fn show(&self, events: &[Event]) {
        let is_worth_it = events.len() <= EVENTS_MAX && events.iter().all(|event| event.key().is_some());
        self.0.send_if_modified(|shown| {
            *shown = if is_worth_it { events.to_vec() } else { Vec::new() };
            !shown.is_empty()
        });
    }
}

impl Preview {
    /// The documents that the next changes will most likely be of, each as its collection and a document that holds its
    /// `_id`. Cancel-safe.
    pub async fn next_documents(&mut self) -> Vec<(Namespace, Bytes)> {
        let events = self.next().await;
        events.iter().filter_map(|event| Some(((*event.namespace).clone(), event.key()?.clone()))).collect()
    }

    /// One event at least, and all of one time. Cancel-safe.
    pub(crate) async fn next(&mut self) -> Vec<Event> {
        while self.0.changed().await.is_ok() {
            let events = self.0.borrow_and_update().clone();
            if !events.is_empty() {
                return events;
            }
        }
        pending().await
    }
}
