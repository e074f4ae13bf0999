//! Named crash points for tests. In a debug build, `SAKIA_CRASH_AT=NAME[:N]` kills the process the Nth time that it
//! passes NAME.

use std::sync::{
    LazyLock,
    atomic::{AtomicI64, Ordering},
};

use rustix::process::{Signal, getpid, kill_process};

use super::writer::Writer;

static ARMED: LazyLock<Option<(String, AtomicI64)>> = LazyLock::new(|| {
    let setting = std::env::var("SAKIA_CRASH_AT").ok()?;
    let (name, times) = setting.split_once(':').unwrap_or((&setting, "1"));
    Some((name.to_owned(), AtomicI64::new(times.parse().ok()?)))
});

/// A point that lies after the commit in flight.
pub async fn after(writer: &mut Writer, name: &str) -> Result<(), sakia_storage::Error> {
    if cfg!(debug_assertions) && ARMED.as_ref().is_some_and(|(armed, _)| armed == name) {
        writer.settle().await?;
        point(name);
    }
    Ok(())
}

pub fn point(name: &str) {
    if cfg!(debug_assertions)
        && let Some((armed, times)) = &*ARMED
        && armed == name
        && times.fetch_sub(1, Ordering::Relaxed) == 1
    {
        eprintln!("crashing at {name}");
        // Unlike an abort, this leaves no core file.
        let _ = kill_process(getpid(), Signal::KILL);
    }
}
