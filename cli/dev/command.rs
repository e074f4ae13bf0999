//! Turns a config into one for development, and runs the service with it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use sakia::auth::{self, Keyring};
use sakia::config::{Config, ConfigArgs, DevStorage, RulesSource, read_text};
use sakia::connect;
use sakia::observe::logging::escape;
use sakia::propose::some_user;
use sakia::{Role, serve};
use sakia_sandbox::Port;
use sakia_source::Source;
use serde_json::{Map, json};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::private_postgres::PrivatePostgres;
use super::saves::Deployer;
use super::secrets::Secrets;
use crate::files::create_private_folder;
use crate::output::{note, print};
use crate::signals::{exit_on_panic, shutdown_on_signal};

const TOKEN_LIFETIME: Duration = Duration::from_hours(12);
const DEFAULT_USER: &str = "ann";

#[derive(clap::Args)]
#[command(after_help = "It reads MongoDB as the config says, and never touches the config's storage.")]
pub struct Args {
    /// The rule file [default: the config's, or else sync.yaml]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Whom the printed token is for [default: someone who owns a synced document]
    #[arg(long)]
    user: Option<String>,
    /// The port on 127.0.0.1 [default: the config's, or else a free one]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Use this database in place of a private Postgres. The rules stored in it are replaced
    #[arg(long, value_name = "URI")]
    postgres: Option<String>,
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let folder = config.folder();
        let mut config = config.load().context("`sakia dev` needs a config, such as `sakia init` writes")?;
        let rules = self.rules_path(&config)?;
        let source = Source::connect(config.require_source()?);
        source.head().await.with_context(|| source.settings().address())?;
        let user = match &self.user {
            Some(user) => user.clone(),
            None => user_with_rows(&source, &rules).await?,
        };

        let mut private = None;
        let uri = match &self.postgres {
            Some(uri) => uri.clone(),
            None => private.insert(PrivatePostgres::start(&rules, &config.storage).await?).uri(),
        };
        let configured = std::mem::replace(&mut config.storage, DevStorage::settings(&uri)?);
        let announce = || create_private_folder(&folder).and_then(|_| DevStorage::announce(&folder, &configured, &uri));
        let _announced =
            announce().inspect_err(|why| note(format!("Other commands will not reach this Postgres: {why:#}")));
        let storage_line = match &private {
            Some(postgres) => format!("private, with its data in {}", postgres.folder().display()),
            None => config.storage.address(),
        };
        config.read_replica = None;
        config.port = self.port.map_or_else(|| free_port(config.port), Ok)?;
        let token = prepare(&mut config, &user, &Secrets::of(&rules)?)?;
        let directions = directions(&config, &rules, &user, &token, &storage_line);

        exit_on_panic();
        let outcome = serve_and_deploy(config, &rules, &directions, shutdown_on_signal()?).await;
        if let Some(postgres) = private {
            postgres.stop().await;
        }
        outcome.map(|()| ExitCode::SUCCESS)
    }

    fn rules_path(&self, config: &Config) -> Result<PathBuf> {
        let path = match (&self.rules, &config.rules) {
            (Some(path), _) | (None, Some(RulesSource::Path(path))) => path.clone(),
            (None, None) => "sync.yaml".into(),
            (None, Some(other)) => {
                bail!("{} cannot be watched: put the rules in a file, and pass --rules FILE", other.name())
            }
        };
        if !path.is_file() {
            bail!("there is no rule file {}: write one, or pass --rules FILE", path.display());
        }
        Ok(path)
    }
}

/// Invalid rules are reported once the service runs.
async fn user_with_rows(source: &Source, rules: &Path) -> Result<String> {
    let mut user = None;
    if let Some(rules) = read_text(rules).ok().and_then(|text| sakia_rules::compile(&text).rules) {
        user = some_user(source, &rules).await.context("cannot sample MongoDB for a user: pass --user")?;
    }
    Ok(user.unwrap_or_else(|| DEFAULT_USER.into()))
}

fn free_port(preferred: u16) -> Result<u16> {
    if preferred != 0 && TcpListener::bind((Ipv4Addr::LOCALHOST, preferred)).is_ok() {
        return Ok(preferred);
    }
    let other = Port::reserve()?.number();
    note(format!("Port {preferred} is taken, so this run uses {other}."));
    Ok(other)
}

/// Makes the config fit for development, and returns a token for the user.
fn prepare(config: &mut Config, user: &str, secrets: &Secrets) -> Result<String> {
    config.host = Ipv4Addr::LOCALHOST.into();
    config.rules = None;
    config.probes.files = false;
    // The config's own may open a real deployment too, so they are never printed.
    config.admin_tokens.insert(0, secrets.admin_token.clone());
    let client_auth = &mut config.client_auth;
    client_auth.keys.insert(0, json!({ "kty": "oct", "alg": "HS256", "kid": "sakia-dev", "k": secrets.key }));
    if client_auth.audience.is_empty() {
        client_auth.audience.push("sakia".into());
    }
    auth::sign(client_auth, user, TOKEN_LIFETIME, Map::new()).map_err(Error::msg)
}

async fn serve_and_deploy(config: Config, rules: &Path, directions: &str, shutdown: CancellationToken) -> Result<()> {
    let keyring = Arc::new(Keyring::new(&config).map_err(Error::msg)?);
    let storage = connect(&config).await?;
    storage.migrate().await?;
    let deployer = Deployer::start(&storage, config.source.as_ref().map(Source::connect), rules).await;
    let address = config.local_address();
    let announce_and_deploy = async {
        until_open(address).await;
        print(directions);
        deployer.follow().await
    };
    tokio::select! {
        // A port that another program holds is open too, so the service gets to fail first.
        biased;
        outcome = serve(Arc::new(config), keyring, Role::Unified, shutdown) => outcome,
        never = announce_and_deploy => match never {},
    }
}

async fn until_open(address: SocketAddr) {
    while TcpStream::connect(address).await.is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn directions(config: &Config, rules: &Path, user: &str, token: &str, storage: &str) -> String {
    let url = format!("http://{}", config.local_address());
    let admin_token = &config.admin_tokens[0];
    let user = escape(user);
    let rules = rules.display();
    format!(
        "
Sync URL     {url}
User         {user}
Token        {token}
Console      {url}/console
Admin token  {admin_token}
Postgres     {storage}

Each save of {rules} is deployed. Ctrl-C stops, and keeps the data.
"
    )
}
