//! Deployments and their views.
//!
//! Anyone requests a deployment. The leader adopts it, which gives it views, and activates it once they are built.

use serde::{Deserialize, Serialize};

use crate::ids::{Version, ViewId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeploymentState {
    Requested,
    Building,
    /// Its rows replace the active ones, and it can no longer be cancelled.
    Switching,
    Active,
    /// It was active once.
    Replaced,
    /// A later request came before it was active.
    Superseded,
    Cancelled,
    /// The leader could not compile it.
    Failed,
}

/// The stored view that one plan of a deployment fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub identity: [u8; 32],
    pub view: ViewId,
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub version: Version,
    pub rules: String,
    /// Who asked for it.
    pub origin: String,
    /// Whether it builds all its views anew.
    pub rebuild: bool,
    /// Cleared once its edits turn out to change most rows.
    pub edits_in_place: bool,
    pub state: DeploymentState,
    /// Empty until it is adopted.
    pub views: Vec<Binding>,
    pub error: Option<String>,
    pub requested_at_ms: i64,
    pub activated_at_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ViewState {
    Building,
    Live,
    Retired,
}

#[derive(Clone, Debug)]
pub struct View {
    pub id: ViewId,
    /// Of the plan that its rows follow.
    pub identity: [u8; 32],
    /// The version of the evaluator that gave them.
    pub evaluator: i32,
    /// What the names of its buckets start with.
    pub name: String,
    pub state: ViewState,
}
