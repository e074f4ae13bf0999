//! Finds the servers, and the other programs that tests run, on PATH, or installs them from conda-forge.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::cache::{cache, unwritable};
use crate::folder::Folder;
use crate::user::User;

#[derive(Clone, Copy)]
pub struct Package {
    /// The main program first, then the tools that must lie beside it.
    programs: &'static [&'static str],
    /// The argument that makes the main program print its version.
    version_argument: &'static str,
    oldest_major: u32,
    conda_name: &'static str,
    conda_version: &'static str,
    /// A last sentence for when it cannot be had.
    advice: &'static str,
}

const USE_DOCKER: &str = "With Docker, run `docker compose up` instead";
const ONLY_TESTS: &str = "Only the tests need it";

/// conda-forge's 8.0 is a debug build.
pub const MONGO: Package = Package {
    programs: &["mongod"],
    version_argument: "--version",
    oldest_major: 6,
    conda_name: "mongodb",
    conda_version: "7.0",
    advice: USE_DOCKER,
};
pub const MONGOS: Package = Package { programs: &["mongos"], ..MONGO };
pub const POSTGRES: Package = Package {
    programs: &["postgres", "initdb"],
    version_argument: "--version",
    oldest_major: 14,
    conda_name: "postgresql",
    conda_version: "18",
    advice: USE_DOCKER,
};
pub const GIT: Package = Package {
    programs: &["git"],
    version_argument: "--version",
    oldest_major: 2,
    conda_name: "git",
    conda_version: "2",
    advice: ONLY_TESTS,
};
pub const NGINX: Package = Package {
    programs: &["nginx"],
    version_argument: "-v",
    oldest_major: 1,
    conda_name: "nginx",
    conda_version: "1",
    advice: ONLY_TESTS,
};
pub const OPENSSL: Package = Package {
    programs: &["openssl"],
    version_argument: "version",
    oldest_major: 3,
    conda_name: "openssl",
    conda_version: "3",
    advice: ONLY_TESTS,
};

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

impl Package {
    /// The path of the main program.
    pub async fn program(self) -> Result<PathBuf> {
        Ok(self.locate(User::Current).await?.join(self.programs[0]))
    }

    /// The folder with this package's programs, which `user` is able to run.
    pub(crate) async fn locate(self, user: User) -> Result<PathBuf> {
        let found = tokio::task::spawn_blocking(move || {
            let servers = on_path(self.programs[0]).filter_map(|server| server.canonicalize().ok());
            servers.filter_map(|server| Some(server.parent()?.to_owned())).find(|bin| self.suits(bin, user))
        });
        if let Some(bin) = found.await? {
            return Ok(bin);
        }
        let prefix = cache()?.join(format!("{}-{}", self.conda_name, self.conda_version));
        self.install(&prefix).await?;
        let bin = prefix.join("bin");
        ensure!(
            self.suits(&bin, user),
            "{} does not run. Delete {} to install it again. As root, SAKIA_CACHE_DIR must be readable by all users",
            bin.join(self.programs[0]).display(),
            prefix.display()
        );
        Ok(bin)
    }

    fn suits(self, bin: &Path, user: User) -> bool {
        let mut version = user.command(&bin.join(self.programs[0]));
        version.arg(self.version_argument).current_dir("/").stdin(Stdio::null());
        self.programs.iter().all(|program| bin.join(program).is_file())
            && version.output().is_ok_and(|output| {
                // nginx prints its version as an error.
                let printed = [output.stdout, output.stderr].concat();
                output.status.success() && major(&String::from_utf8_lossy(&printed)) >= Some(self.oldest_major)
            })
    }

    async fn install(self, prefix: &Path) -> Result<()> {
        // An environment cannot be moved into place, so a marker tells a whole one from an interrupted one.
        let marker = prefix.join("installed");
        if marker.exists() {
            return Ok(());
        }
        let installer = INSTALLERS.into_iter().flat_map(on_path).next().with_context(|| {
            format!(
                "`{}` of version {} or later is not on PATH. Install it, or install micromamba, mamba or conda, and \
                 it is fetched for you. {}",
                self.programs[0], self.oldest_major, self.advice
            )
        })?;
        let cache = prefix.parent().context("the cache folder has no name")?.to_owned();
        let advice = unwritable(&cache);
        let _lock = tokio::task::spawn_blocking(move || lock(&cache)).await?.context(advice)?;
        if marker.exists() {
            return Ok(());
        }
        if prefix.exists() {
            fs::remove_dir_all(prefix)?;
        }
        let package = format!("{}={}", self.conda_name, self.conda_version);
        eprintln!("Installing {package} from conda-forge into {} (needed only once)", prefix.display());
        let mut create = Command::new("/bin/sh");
        create.args(["-c", r#"umask 022; "$@" </dev/null"#, "sh"]).arg(installer);
        create.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p"]);
        create.arg(prefix).arg(&package);
        Folder::new()?.spawn(&mut create, "log")?.succeed().await.with_context(|| {
            format!("cannot install {package}. Put `{}` on PATH. {}", self.programs[0], self.advice)
        })?;
        Ok(fs::write(marker, "")?)
    }
}

fn lock(cache: &Path) -> std::io::Result<File> {
    let file = File::create(cache.join("lock"))?;
    file.lock()?;
    Ok(file)
}

fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let files = folders.into_iter().filter_map(move |folder| std::path::absolute(folder.join(program)).ok());
    files.filter(|file| file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0))
}

/// The first number in what a program prints as its version.
fn major(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::major;

    #[test]
    fn versions_are_read_as_the_servers_print_them() {
        assert_eq!(major("db version v8.0.23\nBuild Info: {}"), Some(8));
        assert_eq!(major("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)"), Some(15));
        assert_eq!(major("postgres (PostgreSQL) 19beta1"), Some(19));
        assert_eq!(major("nginx version: nginx/1.22.1"), Some(1));
        assert_eq!(major("command not found"), None);
    }
}
