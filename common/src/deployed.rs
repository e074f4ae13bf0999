//! A stored deployment, compiled.

use std::sync::Arc;

use sakia_rules::{Compiled, Rules};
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
        let missing = || anyhow::anyhow!("version {version} of the sync rules is not stored");
        let deployment = storage.inspect().deployment(version).await?.ok_or_else(missing)?;
        let rules = compile(&deployment).map_err(anyhow::Error::msg)?;
        let stored = storage.inspect().views().await?;
        let views = bind(&deployment, &rules, &stored).map_err(anyhow::Error::msg)?;
        Ok(Self { version, rules, views })
    }

    pub fn key(&self, view: usize, parameters: &str) -> ViewKey {
        ViewKey::new(self.views[view].id, parameters)
    }

    /// As clients know it.
    pub fn bucket_name(&self, view: usize, parameters: &str) -> String {
        [&self.views[view].name, parameters].concat()
    }
}

/// Gives the plan that the deployment was adopted with. Rules are checked before they are stored, so this fails only if
/// a later release stored them.
pub fn compile(deployment: &Deployment) -> Result<Rules, String> {
    let mut compiled = sakia_rules::compile_stored(&deployment.rules);
    if compiled.rules.as_ref().is_some_and(|rules| lacks_views_of(deployment, rules)) {
        compiled = sakia_rules::compile_unfollowed(&deployment.rules);
    }
    rules_of(deployment, compiled)
}

/// Gives the plan of earlier releases, in which no row follows its parent.
pub fn compile_unfollowed(deployment: &Deployment) -> Result<Rules, String> {
    rules_of(deployment, sakia_rules::compile_unfollowed(&deployment.rules))
}

fn rules_of(deployment: &Deployment, compiled: Compiled) -> Result<Rules, String> {
    let reason = || compiled.errors.first().map(ToString::to_string).unwrap_or_default();
    compiled.rules.ok_or_else(|| cannot_run(deployment, &reason()))
}

/// Whether it was adopted with the plan of earlier releases, and this one would have some of its rows follow their parents.
pub fn has_earlier_plan(deployment: &Deployment) -> bool {
    sakia_rules::compile_stored(&deployment.rules).rules.is_some_and(|rules| lacks_views_of(deployment, &rules))
}

fn lacks_views_of(deployment: &Deployment, rules: &Rules) -> bool {
    let is_bound = |identity| deployment.views.iter().any(|binding| binding.identity == identity);
    !deployment.views.is_empty() && !rules.views().iter().all(|view| is_bound(view.identity()))
}

/// The stored view for each view of an adopted deployment's rules, found by its plan's identity.
pub fn bind(deployment: &Deployment, rules: &Rules, stored: &[View]) -> Result<Vec<View>, String> {
    let bind = |view: &Arc<sakia_rules::View>| {
        let binding = deployment.views.iter().find(|binding| binding.identity == view.identity());
        let id = binding.ok_or_else(|| cannot_run(deployment, "its views differ"))?.view;
        let replaced = || format!("version {} of the sync rules has just been replaced", deployment.version);
        stored.iter().find(|view| view.id == id).cloned().ok_or_else(replaced)
    };
    rules.views().iter().map(bind).collect()
}

fn cannot_run(deployment: &Deployment, reason: &str) -> String {
    format!(
        "this version of sakia cannot run version {} of the sync rules ({reason}). Upgrade sakia",
        deployment.version
    )
}
