//! What every route has at hand.

use std::sync::Arc;

use sakia_common::trouble::Failures;
use sakia_source::Source;
use sakia_storage::Storage;
use sakia_sync::Hub;
use sakia_sync::refusal::{Kind, Refusal};
use sakia_uploads::Uploader;

use super::limits::{Rates, Slots};
use crate::auth::Keyring;
use crate::config::Config;
use crate::devices::Devices;
use crate::observe::upload_metrics::UploadMetrics;

#[derive(Clone)]
pub struct State {
    pub config: Arc<Config>,
    pub storage: Storage,
    /// Absent in a process that only replicates.
    pub hub: Option<Arc<Hub>>,
    pub source: Option<Source>,
    pub uploader: Option<Arc<Uploader>>,
    pub(super) upload_metrics: UploadMetrics,
    pub(super) keyring: Arc<Keyring>,
    pub(super) devices: Arc<Devices>,
    pub(super) http_slots: Slots,
    pub(super) websocket_slots: Slots,
    pub(super) write_checkpoint_rates: Arc<Rates>,
    pub(super) failed_requests: Failures,
}

impl State {
    pub fn new(
        config: Arc<Config>,
        keyring: Arc<Keyring>,
        storage: Storage,
        hub: Option<Arc<Hub>>,
        source: Option<Source>,
        upload_metrics: UploadMetrics,
    ) -> Self {
        Self {
            keyring,
            uploader: config.uploader().map(Arc::new),
            devices: Arc::default(),
            http_slots: Slots::new(&config.limits),
            websocket_slots: Slots::new(&config.limits),
            write_checkpoint_rates: Arc::default(),
            failed_requests: Failures::new("serving a request"),
            config,
            storage,
            hub,
            source,
            upload_metrics,
        }
    }

    pub(super) fn hub(&self) -> Result<&Arc<Hub>, Refusal> {
        let description = "This process only replicates: connect to one started with `-r api` or `-r unified`";
        self.hub.as_ref().ok_or_else(|| Refusal::new(Kind::NotFound, description))
    }
}
