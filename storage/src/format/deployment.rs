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
    Active,
    /// It was active once.
    Replaced,
    /// A later request came before it was active.
    Superseded,
    Cancelled,
    /// The leader could not compile it.
    Failed,
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub version: Version,
    pub rules: String,
    /// Who asked for it.
    pub origin: String,
    /// Whether it builds all its views anew.
    pub rebuild: bool,
    pub state: DeploymentState,
    /// The stored view for each view of the compiled rules, in their order. Empty until it is adopted.
    pub views: Vec<ViewId>,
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
    pub identity: [u8; 32],
    /// What the names of its buckets start with.
    pub name: String,
    pub state: ViewState,
}
