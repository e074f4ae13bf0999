//! Bytes on their way to a client, written without copying and under a deadline.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use prometheus_client::metrics::counter::Counter;
use sakia_sync::{Hub, SMALL_BYTES};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

/// How long a client may take nothing. It resumes where it was, so closing it loses no work.
pub const WRITE_DEADLINE: Duration = Duration::from_secs(60);
/// The same while it holds memory that other clients are waiting for.
const CONTENDED_DEADLINE: Duration = Duration::from_secs(3);
/// The most that one system call takes.
const SLICES_MAX: usize = 1024;

pub struct Outbox {
    sent_bytes: Counter,
    parts: VecDeque<Bytes>,
    blocked_since: Option<Instant>,
    /// Set while many of this hub's lines wait for the client.
    lender: Option<Arc<Hub>>,
}

impl Outbox {
    /// The response's `head` leaves in one write with what follows.
    pub fn new(head: Vec<u8>, sent_bytes: Counter) -> Self {
        let mut outbox = Self { sent_bytes, parts: VecDeque::new(), blocked_since: None, lender: None };
        outbox.push(head);
        outbox
    }

    /// Tells it how many bytes of a hub's lines wait for the client. If they are many, it has less patience.
    pub fn note_waiting(&mut self, bytes: usize, hub: &Arc<Hub>) {
        self.lender = (bytes > SMALL_BYTES).then(|| hub.clone());
    }

    pub fn has_many_waiting(&self) -> bool {
        self.lender.is_some()
    }

    pub fn push(&mut self, part: impl Into<Bytes>) {
        self.parts.extend(Some(part.into()).filter(|part| !part.is_empty()));
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Writes everything, dropping each part as it leaves. Cancelling it loses nothing and keeps the deadline.
    pub async fn flush(&mut self, stream: &TcpStream) -> io::Result<()> {
        while !self.is_empty() {
            match self.write(stream) {
                Ok(()) => self.blocked_since = None,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let since = *self.blocked_since.get_or_insert_with(Instant::now);
                    tokio::select! {
                        biased;
                        writable = stream.writable() => writable?,
                        () = patience(since, self.lender.as_deref()) => return Err(io::ErrorKind::TimedOut.into()),
                    }
                }
                Err(error) => return Err(error),
            }
        }
        self.parts.shrink_to(8);
        Ok(())
    }

    fn write(&mut self, stream: &TcpStream) -> io::Result<()> {
        let slices: Vec<_> = self.parts.iter().take(SLICES_MAX).map(|part| IoSlice::new(part)).collect();
        let mut written = stream.try_write_vectored(&slices)?;
        self.sent_bytes.inc_by(written as u64);
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= written) {
            written -= part.len();
        }
        if let Some(part) = self.parts.front_mut() {
            part.advance(written);
        }
        Ok(())
    }
}

/// Ends when a client that has taken nothing since `since` is to be closed.
pub async fn patience(since: Instant, lender: Option<&Hub>) {
    let deadline = since + WRITE_DEADLINE;
    let mut check_at = if lender.is_some() { since + CONTENDED_DEADLINE } else { deadline };
    loop {
        sleep_until(check_at).await;
        if check_at >= deadline || lender.is_some_and(Hub::budget_is_contended) {
            return;
        }
        check_at = Instant::now() + Duration::from_secs(1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_client_has_until_the_deadline_to_take_something() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (server, mut outbox) = (listener.accept().await.unwrap().0, Outbox::new(Vec::new(), Counter::default()));
        let (line, long_ago) = (Bytes::from(vec![7; 1 << 20]), Instant::now() - WRITE_DEADLINE);

        outbox.push(line.clone());
        let mut received = vec![0; line.len()];
        tokio::try_join!(outbox.flush(&server), client.read_exact(&mut received)).unwrap();
        assert!(received == line && outbox.blocked_since.is_none());

        (0..1000).for_each(|_| outbox.push(line.clone()));
        assert!(outbox.flush(&server).now_or_never().is_none(), "it waits at first");
        // Each write that the kernel still takes starts the clock again.
        let error = loop {
            outbox.blocked_since = Some(long_ago);
            if let Ok(flushed) = tokio::time::timeout(Duration::from_millis(20), outbox.flush(&server)).await {
                break flushed.unwrap_err();
            }
        };
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
