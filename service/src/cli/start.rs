//! `sakia start`: the service itself.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sakia_source::Source;
use sakia_storage::Storage;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::signals::{Hangups, shutdown_on_signal};
use super::{FAILED_TO_START, connect, output, rules};
use crate::auth::Keyring;
use crate::config::{Config, ConfigArgs};
use crate::deploy::configured::Configured;
use crate::http::{self, State, probes};
use crate::sync::start_hub;
use crate::{observe::logging, observe::metrics, replicator, uploads};

const CUTS_DEADLINE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// What this process does
    #[arg(short = 'r', long = "runner-type", value_name = "ROLE", env = "PS_RUNNER_TYPE", default_value = "unified")]
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Replicate and serve clients
    Unified,
    /// Only serve clients; run any number
    Api,
    /// Only replicate; of several, one leads and the others stand by
    Sync,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        logging::use_stdout();
        let shutdown = shutdown_on_signal()?;
        let hangups = Hangups::listen()?;
        let start = async {
            let loaded = Arc::new(config.load()?);
            let keyring = Arc::new(Keyring::new(&loaded).map_err(Error::msg)?);
            tokio::spawn(hangups.reload_on_each(config.clone(), keyring.clone()));
            serve(loaded, keyring, self.role, shutdown).await
        };
        let Err(error) = start.await else {
            return Ok(ExitCode::SUCCESS);
        };
        output::print_error(&error);
        Ok(if error.is::<rules::Invalid>() { ExitCode::FAILURE } else { FAILED_TO_START.into() })
    }
}

pub async fn serve(config: Arc<Config>, keyring: Arc<Keyring>, role: Role, shutdown: CancellationToken) -> Result<()> {
    let (replicates, serves) = (role != Role::Api, role != Role::Sync);
    raise_descriptor_limit();
    // All that can be refused without a database comes first, so that a bad start changes nothing.
    if let Some(fault) = config.client_auth.fault().filter(|_| serves) {
        tracing::warn!("{fault}");
    }
    let replicated = if replicates { Some(Source::connect(config.require_source()?)) } else { None };
    let rules = if replicates { configured_rules(&config)? } else { None };
    let listener = (serves || config.probes.http).then(|| listen(&config, "port", config.port)).transpose()?;
    let exporter = config.prometheus_port.map(|port| listen(&config, "telemetry.prometheus_port", port)).transpose()?;

    let process = rand::random();
    let preparation = despite_cuts(|| prepare_storage(&config, replicates, process, rules.as_deref()));
    let Some(prepared) = shutdown.run_until_cancelled(preparation).await else {
        return Ok(());
    };
    let Prepared { storage, configured, is_first_start } = prepared?;
    let metrics = Arc::new(metrics::Metrics::new());
    let hub = serves.then(|| start_hub(storage.clone(), config.limits, metrics.clone()));
    let heartbeat = probes::heartbeat(config.probes.files, storage.clone(), hub.clone());
    // A client of its own, since a request can be abandoned in the middle of a command.
    let inspected = config.source.as_ref().map(Source::connect);
    if serves {
        tokio::spawn(uploads::warn_of_missing_rights(config.clone(), storage.clone()));
    }
    let mut servers = JoinSet::new();
    if let Some(listener) = listener {
        tracing::info!("sakia {} listens on http://{}", env!("CARGO_PKG_VERSION"), listener.local_addr()?);
        let state = State::new(config.clone(), keyring, storage.clone(), hub, inspected.clone());
        match serves {
            true => servers.spawn(http::serve(listener, state, shutdown.clone())),
            false => servers.spawn(http::serve_router(listener, probes::router().with_state(state), shutdown.clone())),
        };
    }
    if let Some(listener) = exporter {
        let router =
            metrics::router(metrics.clone(), inspected.filter(|_| replicates).map(|source| (storage.clone(), source)));
        servers.spawn(http::serve_router(listener, router, shutdown.clone()));
    }

    let replication = async {
        let Some(source) = replicated else {
            shutdown.cancelled().await;
            return Ok(());
        };
        // A source that has never worked is most likely misconfigured. One that has is waited for, while clients are served.
        let read_head = || async { Ok(source.head().await?) };
        if is_first_start && let Some(head) = shutdown.run_until_cancelled(despite_cuts(read_head)).await {
            head.with_context(|| source.settings().address())?;
        }
        let carrying = OptionFuture::from(configured.map(|configured| configured.carry(&shutdown)));
        tokio::join!(replicator::run(storage, source, &config, metrics, shutdown.clone()), carrying);
        anyhow::Ok(())
    };
    let serving = async {
        while let Some(ended) = servers.join_next().await {
            ended.context("a server failed")?;
        }
        Ok(())
    };
    tokio::select! {
        ended = async { tokio::try_join!(replication, serving) } => ended.map(drop),
        () = heartbeat => unreachable!("the heartbeat has no end"),
    }
}

/// A connection that was made and then lost says nothing against the config, so a start tries again for a while.
async fn despite_cuts<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let is_cut = |error: &Error| {
        error.downcast_ref().is_some_and(sakia_storage::Error::is_cut)
            || error.downcast_ref().is_some_and(sakia_source::Error::is_cut)
    };
    let deadline = Instant::now() + CUTS_DEADLINE;
    loop {
        match attempt().await {
            Err(error) if is_cut(&error) && Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}

/// The text of the config's rules, if it has any and they are valid.
fn configured_rules(config: &Config) -> Result<Option<String>> {
    let Some(source) = &config.rules else { return Ok(None) };
    let (name, text) = (source.name(), source.read()?);
    let compiled = sakia_rules::compile(&text);
    if compiled.rules.is_some() {
        compiled.warnings.iter().for_each(|warning| tracing::warn!("{name}: {warning}"));
        return Ok(Some(text));
    }
    if config.exit_on_invalid_rules {
        return Err(rules::Invalid::show(&name, &text, &compiled).into());
    }
    compiled.errors.iter().for_each(|error| tracing::error!("{name}: {error}"));
    tracing::error!("{name} is not deployed, so the stored rules stay in force");
    Ok(None)
}

struct Prepared {
    storage: Storage,
    configured: Option<Configured>,
    /// Whether this process replicates and no checkpoint exists yet.
    is_first_start: bool,
}

async fn prepare_storage(config: &Config, replicates: bool, process: i64, rules: Option<&str>) -> Result<Prepared> {
    let storage = connect(config).await?;
    if !replicates {
        return Ok(Prepared { storage, configured: None, is_first_start: false });
    }
    if config.auto_migrate {
        storage.migrate().await?;
    }
    let (active, next) = storage.inspect().current_deployments().await?;
    if rules.is_none() && active.is_none() && next.is_none() {
        tracing::warn!("there are no sync rules yet: set sync_config.path, or run `sakia rules deploy FILE`");
    }
    let configured = match rules {
        Some(text) => Some(Configured::offer(&storage, process, text).await?),
        None => None,
    };
    Ok(Prepared { storage, configured, is_first_start: active.is_none() })
}

fn listen(config: &Config, key: &str, port: u16) -> Result<TcpListener> {
    http::bind(config.host, port).map_err(|error| {
        let address = SocketAddr::new(config.host, port);
        anyhow::anyhow!("cannot listen on {address}: {error}. Stop what holds it, or change `{key}` or `host`")
    })
}

/// Each client takes a descriptor, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS claims to have no hard limit, yet refuses more than the last of these.
    for wanted in maximum.into_iter().chain([1 << 20, 10_240]) {
        let is_enough = current.is_none_or(|current| current >= wanted);
        if is_enough || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}
