//! A bound on the bytes that a process holds for clients that have not taken them yet.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::protocol::compress::WireLine;

/// So much is no burden, however long a client keeps it waiting. A client that keeps more waiting is soon closed.
pub const SMALL_BYTES: usize = 64 << 10;

pub type Share = OwnedSemaphorePermit;

pub struct Budgets {
    /// For pages of downloads. When it runs out, pages get small, so nobody waits for a client that has stalled.
    pub pages: Budget,
    /// For rows that are larger than a page.
    pub large_rows: Budget,
    /// For the shared lines of large tails.
    pub tails: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { pages: Budget::new(48 << 20), large_rows: Budget::new(64 << 20), tails: Budget::new(48 << 20) }
    }
}

pub struct Budget {
    bytes: usize,
    free: Arc<Semaphore>,
    waiting: AtomicUsize,
}

impl Budget {
    fn new(bytes: usize) -> Self {
        Self { bytes, free: Arc::new(Semaphore::new(bytes)), waiting: AtomicUsize::new(0) }
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        self.free.clone().try_acquire_many_owned(bytes.min(self.bytes) as u32).ok()
    }

    pub async fn take(&self, bytes: usize) -> Share {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        self.free.clone().acquire_many_owned(bytes.min(self.bytes) as u32).await.expect("it is never closed")
    }

    pub fn is_contended(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

struct HeldLine {
    line: Bytes,
    _share: Option<Share>,
}

impl AsRef<[u8]> for HeldLine {
    fn as_ref(&self) -> &[u8] {
        &self.line
    }
}

/// Each line keeps its part of the share until it has been sent. The last [`SMALL_BYTES`] keep none, since a paused
/// client may sit on those for good.
pub fn hold(mut lines: Vec<WireLine>, share: Option<Share>) -> Vec<WireLine> {
    let Some(mut share) = share else { return lines };
    let mut unsent: usize = lines.iter().map(WireLine::size).sum();
    for line in &mut lines {
        if unsent > SMALL_BYTES {
            let part = share.split(line.size().min(share.num_permits()));
            line.bytes = Bytes::from_owner(HeldLine { line: std::mem::take(&mut line.bytes), _share: part });
        }
        unsent -= line.size();
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_has_little_left_to_take_holds_nothing() {
        let budget = Budget::new(1 << 20);
        let held = || budget.bytes - budget.free.available_permits();
        let lines = [300_000, SMALL_BYTES, 10].map(|size| Bytes::from(vec![0; size]).into());
        let mut lines = hold(lines.into(), budget.try_take(1 << 20));
        for expected in [300_000 + SMALL_BYTES, SMALL_BYTES, 0] {
            assert_eq!(held(), expected);
            lines.remove(0);
        }
    }
}
