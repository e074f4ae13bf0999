//! A task that reads a step ahead of whoever takes its results.

use tokio::{sync::mpsc, task::JoinHandle};

use crate::Error;

/// A task and what it sends. It holds one item: a second would add memory, not speed. Dropping it ends the task.
pub struct Feed<T> {
    receiver: mpsc::Receiver<Result<T, Error>>,
    peeked: Option<Result<T, Error>>,
    task: JoinHandle<()>,
}

pub struct Outlet<T>(mpsc::Sender<Result<T, Error>>);

impl<T> Outlet<T> {
    pub async fn send(&self, item: T) {
        // If the receiver is gone, this task is about to be aborted.
        let _ = self.0.send(Ok(item)).await;
    }

    pub async fn until_taken(&self) {
        let _ = self.0.reserve().await;
    }
}

impl<T: Send + 'static> Feed<T> {
    pub fn spawn<F: Future<Output = Result<(), Error>> + Send + 'static>(work: impl FnOnce(Outlet<T>) -> F) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let work = work(Outlet(sender.clone()));
        let task = tokio::spawn(async move {
            match work.await {
                Ok(()) => sender.closed().await,
                Err(error) => drop(sender.send(Err(error)).await),
            }
        });
        Self { receiver, peeked: None, task }
    }

    /// The next item, or the task's error. After the task has ended well, it waits for ever. Cancel-safe.
    pub async fn next(&mut self) -> Result<T, Error> {
        if let Some(peeked) = self.peeked.take() {
            return peeked;
        }
        self.receiver.recv().await.unwrap_or_else(|| Err(Error::Reply("reading ended without a reason".into())))
    }

    /// Waits until [`Self::next`] would not. Cancel-safe.
    pub async fn until_ready(&mut self) {
        self.peeked = Some(self.next().await);
    }

    /// The next item, if it is ready and wanted.
    pub fn next_if(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        self.peeked = self.peeked.take().or_else(|| self.receiver.try_recv().ok());
        self.peeked.take_if(|item| item.as_ref().is_ok_and(&is_wanted))?.ok()
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
