//! A stored deployment, compiled.

use sakia_rules::Rules;
use sakia_storage::{Deployment, Storage, Version, View, ViewKey};

/// The rules that clients are served by.
pub struct Deployed {
    pub version: Version,
    pub rules: Rules,
    /// For each view of the rules.
    pub views: Vec<View>,
}

impl Deployed {
    pub async fn load(storage: &Storage, version: Version) -> anyhow::Result<Self> {
        let missing = || anyhow::anyhow!("version {version} of the sync rules has just been replaced");
        let deployment = storage.inspect().deployment(version).await?.ok_or_else(missing)?;
        let rules = compile(&deployment).map_err(anyhow::Error::msg)?;
        let stored = storage.inspect().views().await?;
        let views =
            deployment.views.iter().map(|id| stored.iter().find(|view| view.id == *id).cloned().ok_or_else(missing));
        Ok(Self { version, rules, views: views.collect::<Result<_, _>>()? })
    }

    pub fn key(&self, view: usize, parameters: &str) -> ViewKey {
        ViewKey::new(self.views[view].id, parameters)
    }

    /// After storage is wiped, a version number can come to mean other views.
    pub fn is_same(&self, other: &Self) -> bool {
        self.version == other.version
            && self.views.iter().map(|view| &view.name).eq(other.views.iter().map(|view| &view.name))
    }
}

/// Rules are checked before they are stored, so this fails only if another version of sakia stored them.
pub fn compile(deployment: &Deployment) -> Result<Rules, String> {
    let compiled = sakia_rules::compile_stored(&deployment.rules);
    let is_adopted = deployment.state != sakia_storage::DeploymentState::Requested;
    compiled.rules.filter(|rules| !is_adopted || rules.views().len() == deployment.views.len()).ok_or_else(|| {
        let reason = compiled.errors.first().map_or_else(|| "its views differ".to_owned(), ToString::to_string);
        format!(
            "this version of sakia cannot run version {} of the sync rules ({reason}). Upgrade sakia",
            deployment.version
        )
    })
}
