//! The views that the writer keeps up to date: those of the active deployment and of the one being built.

use std::{collections::BTreeSet, sync::Arc};

use sakia_rules::{Rules, ViewKind};
use sakia_source::{Namespace, Pattern};
use sakia_storage::{DeploymentState, Lease, NewView, Storage, Version, ViewId, ViewState};

use super::{Error, crash};
use crate::deploy::deployed::compile;

#[derive(Clone)]
pub struct View {
    pub id: ViewId,
    pub rules: Arc<sakia_rules::View>,
    /// Whether clients read it.
    pub is_live: bool,
}

impl View {
    pub fn is_lookup(&self) -> bool {
        matches!(self.rules.kind(), ViewKind::Lookup)
    }
}

pub struct Plan {
    /// In rule order.
    pub views: Vec<View>,
    /// The version of the deployment being built.
    pub building: Option<Version>,
    pub default_database: String,
}

impl Plan {
    /// Adopts a requested deployment first, and retires the views that are no longer needed.
    pub async fn load(storage: &Storage, lease: &mut Lease, default_database: &str) -> Result<Self, Error> {
        let (active, building) = loop {
            let (active, next) = storage.inspect().current_deployments().await?;
            let Some(requested) = next.as_ref().filter(|next| next.state == DeploymentState::Requested) else {
                break (active, next);
            };
            match compile(requested) {
                Ok(rules) => lease.adopt(requested, &new_views(&rules)).await?,
                Err(reason) => lease.reject(requested.version, &reason).await?,
            }
            crash::point("deploy.adopted");
        };

        let stored = storage.inspect().views().await?;
        let (mut views, mut is_outdated): (Vec<View>, bool) = (Vec::new(), false);
        for deployment in active.iter().chain(&building) {
            let rules = compile(deployment).map_err(Error::Rules)?;
            for (rules, &id) in rules.views().iter().zip(&deployment.views) {
                let stored =
                    stored.iter().find(|view| view.id == id).ok_or(sakia_storage::Error::Damaged("view data"))?;
                is_outdated |= stored.identity != rules.identity();
                if views.iter().all(|view| view.id != id) {
                    views.push(View { id, rules: rules.clone(), is_live: stored.state == ViewState::Live });
                }
            }
        }
        if let (true, Some(active), None) = (is_outdated, &active, &building) {
            tracing::info!("this version of sakia evaluates some rules differently, so it deploys them again");
            storage.requests().request_deployment(&active.rules, "upgrade", false).await?;
        }
        let used: Vec<ViewId> = views.iter().map(|view| view.id).collect();
        if stored.iter().any(|view| view.state != ViewState::Retired && !used.contains(&view.id)) {
            lease.retire_other_views(&used).await?;
        }
        Ok(Self { views, building: building.map(|next| next.version), default_database: default_database.to_owned() })
    }

    pub fn view(&self, id: ViewId) -> Option<&View> {
        self.views.iter().find(|view| view.id == id)
    }

    /// The collections to follow, in a fixed order.
    pub fn filter(&self) -> Vec<Pattern> {
        let patterns = self.views.iter().flat_map(|view| view.rules.patterns()).map(|pattern| Pattern {
            database: pattern.database.as_ref().unwrap_or(&self.default_database).clone(),
            name: pattern.name.clone(),
            is_prefix: pattern.is_prefix,
        });
        patterns.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The views that read a collection.
    pub fn readers(&self, namespace: &Namespace) -> impl Iterator<Item = &View> {
        self.views.iter().filter(|view| view.rules.reads(&self.describe(namespace)))
    }

    pub fn describe<'a>(&self, namespace: &'a Namespace) -> sakia_rules::Collection<'a> {
        let Namespace { database, name } = namespace;
        sakia_rules::Collection { database, name, is_default_database: *database == self.default_database }
    }
}

/// The random part keeps a bucket name from ever standing for another history, even after storage is wiped.
fn new_views(rules: &Rules) -> Vec<NewView> {
    let name = |label: &str| {
        let label: String =
            label.chars().take(40).map(|char| if char.is_alphanumeric() { char } else { '_' }).collect();
        format!("{label}#{:016x}", rand::random::<u64>())
    };
    rules.views().iter().map(|view| NewView { identity: view.identity(), name: name(view.label()) }).collect()
}
