//! Finding the config and the rules: flags, then variables, then the working directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::dev_storage::DevStorage;
use super::environment::variable;
use super::file::Config;
use super::rules_source::RulesSource;
use super::text::{decode_base64, read_text};

const DEFAULT_PATH: &str = "powersync.yaml";

/// The flags that every command takes.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Config")]
pub struct ConfigArgs {
    /// The config file, YAML or JSON [default: $POWERSYNC_CONFIG_PATH, then powersync.yaml]
    #[arg(short = 'c', long, visible_alias = "config", value_name = "FILE", global = true)]
    config_path: Option<PathBuf>,
    /// The config itself, in base64; also -c64 [default: $POWERSYNC_CONFIG_B64]
    #[arg(long, value_name = "BASE64", global = true)]
    config_base64: Option<String>,
    /// Sync rules in base64, in place of the config's; also -sync64 [default: $POWERSYNC_SYNC_CONFIG_B64]
    #[arg(long, value_name = "BASE64", global = true)]
    sync_base64: Option<String>,
    #[arg(skip)]
    follows_dev: bool,
}

fn setting(name: &str) -> Option<String> {
    variable(name).filter(|value| !value.is_empty())
}

impl ConfigArgs {
    /// Whether the command line names a config, for commands that also work without one.
    pub fn is_given(&self) -> bool {
        self.config_path.is_some() || self.config_base64.is_some()
    }

    /// Has `load` give the storage of a `sakia dev` that runs with the same config, if one does.
    pub fn following_dev(&self) -> Self {
        Self { follows_dev: true, ..self.clone() }
    }

    /// What the config's paths are relative to.
    pub fn folder(&self) -> PathBuf {
        self.path().as_deref().and_then(Path::parent).unwrap_or(Path::new("")).to_owned()
    }

    fn path(&self) -> Option<PathBuf> {
        self.config_path.clone().or_else(|| setting("POWERSYNC_CONFIG_PATH").map(PathBuf::from))
    }

    /// Reads the config, sets up logging as it says, and logs its warnings.
    pub fn load(&self) -> Result<Config> {
        let path = self.path();
        let (name, text) = match (self.config_base64.clone().or_else(|| setting("POWERSYNC_CONFIG_B64")), &path) {
            (Some(encoded), _) => {
                ("the base64 config".into(), decode_base64(&encoded).context("cannot read the base64 config")?)
            }
            (None, Some(path)) => (path.display().to_string(), read_text(path)?),
            (None, None) => {
                ensure!(
                    Path::new(DEFAULT_PATH).exists(),
                    "no config was found: pass -c FILE, set POWERSYNC_CONFIG_PATH, or put {DEFAULT_PATH} in this folder"
                );
                (DEFAULT_PATH.into(), read_text(Path::new(DEFAULT_PATH))?)
            }
        };
        let folder = self.folder();
        let mut config = Config::parse(&text, &folder).with_context(|| name.clone())?;
        let rules = self.sync_base64.clone().or_else(|| setting("POWERSYNC_SYNC_CONFIG_B64"));
        if let Some(encoded) = rules.or_else(|| setting("POWERSYNC_SYNC_RULES_B64")) {
            config.rules = Some(RulesSource::Base64(decode_base64(&encoded).context("cannot read the base64 rules")?));
        }
        crate::observe::logging::configure(config.logging);
        for warning in &config.warnings {
            tracing::warn!("{name}: {warning}");
        }
        if self.follows_dev
            && let Some(storage) = DevStorage::find(&folder, &config.storage)?
            && storage.address() != config.storage.address()
        {
            tracing::warn!("`sakia dev` is running, so this command uses its storage, {}", storage.address());
            (config.storage, config.read_replica) = (storage, None);
        }
        Ok(config)
    }
}
