//! What signals and panics mean to a running service.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use sakia::auth::Keyring;
use sakia::config::ConfigArgs;
use sakia::observe::logging;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The exit code of a Rust program that panics.
const BUG: u8 = 101;
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(30);

/// The first signal starts an orderly end. Another Ctrl-C, or the deadline, forces it, which loses nothing.
pub fn shutdown_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined2())?;
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, _ = restart.recv() => {} }
        tracing::info!("stopping");
        trigger.cancel();
        let _ = tokio::time::timeout(SHUTDOWN_DEADLINE, interrupt.recv()).await;
        tracing::error!("stopping by force");
        std::process::exit(1);
    });
    Ok(shutdown)
}

/// A panic is a bug. Left alone it would end only its task, and the service would look healthy without that part.
/// Ending loses nothing, since every position is stored with its effects.
pub fn exit_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or("no message");
        tracing::error!("sakia stops because of a bug{place}: {message}. Start it again, and please report this");
        std::process::exit(BUG.into());
    }));
}

pub struct Hangups(Signal);

impl Hangups {
    /// From here on SIGHUP no longer ends the process. One that comes before the service runs is kept.
    pub fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::hangup())?))
    }

    pub async fn reload_on_each(mut self, source: ConfigArgs, keyring: Arc<Keyring>) {
        while self.0.recv().await.is_some() {
            if let Err(error) = tokio::task::block_in_place(|| reload(&source, &keyring)) {
                tracing::error!("the config was not reloaded, so the old settings stay in force: {error:#}");
            }
        }
    }
}

fn reload(source: &ConfigArgs, keyring: &Keyring) -> Result<()> {
    let config = source.load()?;
    keyring.replace(&config).map_err(Error::msg)?;
    if let Some(fault) = config.client_auth.fault() {
        tracing::warn!("{fault}");
    }
    logging::set_level(config.logging.level);
    tracing::info!("reloaded client_auth, api.tokens and the log level; other settings need a restart");
    Ok(())
}
