//! Deploys a rule file each time that it is saved.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sakia::config::read_text;
use sakia::deploy::audit;
use sakia_source::Source;
use sakia_storage::{DeploymentState, Storage, Version};

use crate::output::{note, print, print_error};
use crate::rules::render;

/// The file is read, not watched, which works whether an editor rewrites it or replaces it, on any file system.
const POLL: Duration = Duration::from_millis(150);

/// The text of the file, or why it cannot be read.
type FileContent = Result<String, String>;

/// Tells a save from the moments in which an editor has emptied, removed or half written the file.
#[derive(Default)]
struct Saves {
    last_read: Option<FileContent>,
    last_save: Option<FileContent>,
}

impl Saves {
    /// Gives a content once, when it has been read twice in a row.
    fn read(&mut self, content: FileContent) -> Option<FileContent> {
        let is_steady = self.last_read.as_ref() == Some(&content);
        self.last_read = Some(content);
        if !is_steady || self.last_save == self.last_read {
            return None;
        }
        self.last_save.clone_from(&self.last_read);
        self.last_save.clone()
    }
}

/// How far the last valid save has come.
enum SaveState {
    Valid(String),
    Requested(Version),
    Settled,
}

pub struct Deployer<'a> {
    storage: &'a Storage,
    source: Option<Source>,
    path: &'a Path,
    saves: Saves,
    progress: SaveState,
    /// This is reported once, however long it lasts.
    last_error: Option<String>,
}

impl<'a> Deployer<'a> {
    /// Returns once the file as it is now has been requested or refused.
    pub async fn start(storage: &'a Storage, source: Option<Source>, path: &'a Path) -> Self {
        let mut deployer =
            Self { storage, source, path, saves: Saves::default(), progress: SaveState::Settled, last_error: None };
        while deployer.saves.last_save.is_none() {
            deployer.step().await;
        }
        deployer
    }

    pub async fn follow(mut self) -> Infallible {
        loop {
            tokio::time::sleep(POLL).await;
            self.step().await;
        }
    }

    async fn step(&mut self) {
        let name = self.path.display().to_string();
        let save = self.saves.read(read_text(self.path).map_err(|error| format!("{error:#}")));
        if let Some(content) = save
            && let Some(text) = check(self.source.as_ref(), &name, content).await
        {
            self.progress = SaveState::Valid(text);
        }
        match advance(self.storage, &name, &mut self.progress).await {
            Ok(()) => self.last_error = None,
            Err(error) if self.last_error == Some(error.to_string()) => {}
            Err(error) => {
                print_error(&error);
                self.last_error = Some(error.to_string());
            }
        }
    }
}

/// Shows what is wrong with a save, and gives its text if it can be deployed.
async fn check(source: Option<&Source>, name: &str, content: FileContent) -> Option<String> {
    match content {
        Err(why) => note(format!("error: {why}")),
        Ok(text) => {
            let compiled = audit::compile(source, &text).await;
            let report = render(name, &text, &compiled);
            if !report.is_empty() {
                note(format!("\n{report}\n"));
            }
            if compiled.rules.is_some() {
                return Some(text);
            }
        }
    }
    note(format!("{name} is not deployed. Mend it and save again; until then, nothing changes for devices."));
    None
}

async fn advance(storage: &Storage, name: &str, progress: &mut SaveState) -> Result<()> {
    match progress {
        SaveState::Valid(text) => {
            let (active, next) = storage.inspect().current_deployments().await?;
            let version = match next.or(active).filter(|newest| newest.rules == *text) {
                Some(same) => same.version,
                None => storage.requests().request_deployment(text, "dev", false).await?,
            };
            *progress = SaveState::Requested(version);
        }
        SaveState::Requested(version) => {
            let deployment = storage.inspect().deployment(*version).await?;
            match deployment.map(|deployment| deployment.state) {
                Some(DeploymentState::Requested | DeploymentState::Building | DeploymentState::Switching) => {
                    return Ok(());
                }
                Some(DeploymentState::Active) => print(format!("{name} is active, as version {version}.")),
                _ => note(format!("Version {version} did not become active: see `sakia rules history`.")),
            }
            *progress = SaveState::Settled;
        }
        SaveState::Settled => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_content_counts_once_when_it_has_come_to_rest() {
        // One letter for each read, with `!` for a missing file, and then the saves.
        let cases = [("a", ""), ("aaaa", "a"), ("aa!bb", "ab"), ("aabaa", "a"), ("aabbaa", "aba"), ("aa!!!aa", "a!a")];
        for (reads, expected) in cases {
            let mut saves = Saves::default();
            let content = |letter: char| if letter == '!' { Err(letter.into()) } else { Ok(letter.into()) };
            let found = reads.chars().filter_map(|letter| saves.read(content(letter)));
            assert_eq!(found.map(|save| save.unwrap_or_else(|why| why)).collect::<String>(), expected, "{reads}");
        }
    }
}
