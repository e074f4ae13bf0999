//! Faults that tests ask for. A release build has none.
//!
//! `SAKIA_CRASH_AT=NAME[:N]` kills the process the Nth time that it reaches the failpoint NAME, and `SAKIA_PANIC_AT`
//! panics there, as a bug would. `SAKIA_BREAK` switches off `exact-read` or `fence`.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use rustix::process::{Signal, getpid, kill_process};
use sakia_source::Exactness;

#[derive(Clone, Default)]
pub struct Faults {
    crash: Option<Arc<Crash>>,
    exactness: Exactness,
}

struct Crash {
    point: String,
    times_left: AtomicI64,
    is_panic: bool,
}

impl Faults {
    pub fn from_environment() -> Self {
        let setting = |name| std::env::var(name).ok().filter(|_| cfg!(debug_assertions));
        let is_panic = setting("SAKIA_PANIC_AT").is_some();
        let crash = setting("SAKIA_PANIC_AT").or(setting("SAKIA_CRASH_AT")).and_then(|setting| {
            let (point, times) = setting.split_once(':').unwrap_or((&setting, "1"));
            Some(Arc::new(Crash { point: point.to_owned(), times_left: AtomicI64::new(times.parse().ok()?), is_panic }))
        });
        let exactness = match setting("SAKIA_BREAK").as_deref() {
            Some("exact-read") => Exactness::NoExactRead,
            Some("fence") => Exactness::NoFence,
            _ => Exactness::Exact,
        };
        Self { crash, exactness }
    }

    pub fn exactness(&self) -> Exactness {
        self.exactness
    }

    pub fn fails_at(&self, point: &str) -> bool {
        self.crash.as_ref().is_some_and(|crash| crash.point == point)
    }

    pub fn failpoint(&self, point: &str) {
        let Some(crash) = self.crash.as_ref().filter(|crash| crash.point == point) else { return };
        if crash.times_left.fetch_sub(1, Ordering::Relaxed) == 1 {
            assert!(!crash.is_panic, "panicking at {point}");
            eprintln!("crashing at {point}");
            // Unlike an abort, this leaves no core file.
            let _ = kill_process(getpid(), Signal::KILL);
        }
    }
}
