//! The files that commands make for a project. None ever replaces another.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use sakia::config::PRIVATE_FOLDER;

/// Writes a file that belongs in git.
pub fn create(path: &Path, text: &str) -> Result<()> {
    create_with_mode(path, text, 0o666)
}

/// Writes a file in the project's [`PRIVATE_FOLDER`], for its owner alone.
pub fn create_secret(project: &Path, name: &str, text: &str) -> Result<()> {
    create_with_mode(&create_private_folder(project)?.join(name), text, 0o600)
}

/// The folder ignores itself, so the project's own `.gitignore` needs no change.
pub fn create_private_folder(project: &Path) -> Result<PathBuf> {
    let folder = project.join(PRIVATE_FOLDER);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.with_context(|| format!("cannot create {}", folder.display()))?;
    let ignore = folder.join(".gitignore");
    if !ignore.exists() {
        create(&ignore, "*\n")?;
    }
    Ok(folder)
}

fn create_with_mode(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// 256 random bits as hex, which is base64url too, and needs no quotes in a URI or a shell.
pub fn fresh_secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}
