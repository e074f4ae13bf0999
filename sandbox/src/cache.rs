//! The folder for what is kept between runs: installed servers, and the data of lasting ones.

use std::env;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::user::is_root;

/// Makes it if need be.
pub(crate) fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("SAKIA_CACHE_DIR")
        // Root's home is closed to the user that Postgres runs as.
        .or_else(|| is_root().then(|| "/var/cache/sakia".into()))
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("sakia")))
        .or_else(|| Some(env::home_dir()?.join(".cache/sakia")))
        .context("there is no home folder; set SAKIA_CACHE_DIR to a folder for the private databases")?;
    let folder = std::path::absolute(folder)?;
    if !folder.exists() {
        fs::create_dir_all(&folder)
            .and_then(|()| fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)))
            .with_context(|| unwritable(&folder))?;
    }
    Ok(folder)
}

pub(crate) fn unwritable(folder: &Path) -> String {
    format!("cannot write to {}; set SAKIA_CACHE_DIR to another folder", folder.display())
}

/// A private folder in the cache, which no other process can claim while this value lives.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn new(name: &str) -> Result<Self> {
        let path = cache()?.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(|| unwritable(&path))?;
        let lock = File::open(&path)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("another process is using {}: stop it first", path.display()),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}
