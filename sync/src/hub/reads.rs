//! Bounds the pages that are being read and decoded, and lets short downloads pass long ones.

use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    Short,
    Long,
}

/// A long download first waits among its own kind, so few are ever ahead of a short one. Neither kind can starve.
pub struct Reads {
    all: Semaphore,
    long: Semaphore,
}

pub struct ReadTurn<'a> {
    _among_long: Option<SemaphorePermit<'a>>,
    _among_all: SemaphorePermit<'a>,
}

impl Reads {
    pub fn new(at_once: usize) -> Self {
        Self { all: Semaphore::new(at_once), long: Semaphore::new(at_once) }
    }

    pub async fn turn(&self, length: Length) -> ReadTurn<'_> {
        let among_long = match length {
            Length::Short => None,
            Length::Long => Some(self.long.acquire().await.expect("it is never closed")),
        };
        ReadTurn { _among_long: among_long, _among_all: self.all.acquire().await.expect("it is never closed") }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_short_download_passes_the_long_ones_that_wait() {
        let reads = Reads::new(1);
        let running = reads.turn(Length::Long).now_or_never().unwrap();
        let [mut long, mut short] = [Length::Long, Length::Short].map(|length| reads.turn(length).boxed());
        assert!((&mut long).now_or_never().is_none() && (&mut short).now_or_never().is_none());
        drop(running);
        assert!((&mut long).now_or_never().is_none());
        assert!(short.now_or_never().is_some());
        assert!(long.now_or_never().is_some());
    }
}
