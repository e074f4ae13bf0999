//! A bound on the bytes that a process holds for clients that have not taken them yet.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub type Share = OwnedSemaphorePermit;

pub struct Budget {
    bytes: usize,
    free: Arc<Semaphore>,
    waiting: AtomicUsize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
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

/// The lines keep as much of the share as they need, until the last of them has been sent.
pub fn hold(mut lines: Vec<Vec<u8>>, share: Option<Share>) -> Vec<Bytes> {
    struct Held {
        line: Vec<u8>,
        _share: Option<Share>,
    }
    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.line
        }
    }
    let bytes: usize = lines.iter().map(Vec::len).sum();
    let share = share.and_then(|mut share| share.split(bytes.min(share.num_permits())));
    let last = lines.pop().map(|line| Bytes::from_owner(Held { line, _share: share }));
    lines.into_iter().map(Bytes::from).chain(last).collect()
}
