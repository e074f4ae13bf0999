use parking_lot::Mutex;

use crate::service::Service;
use crate::wait::{self, Condition};

/// What makes waiting pointless: a process that died, or a client that saw the protocol broken.
#[derive(Default)]
pub(crate) struct Health {
    pub services: Mutex<Vec<Service>>,
    pub violation: Mutex<Option<String>>,
}

impl Health {
    pub fn assert(&self) {
        if let Some(violation) = self.violation.lock().clone() {
            panic!("{violation}");
        }
        self.services.lock().clone().iter().for_each(Service::assert_alive);
    }

    pub async fn until<C: Condition>(&self, what: &str, condition: impl AsyncFnMut() -> C) -> C::Value {
        wait::until(what, condition, || self.assert()).await
    }
}
