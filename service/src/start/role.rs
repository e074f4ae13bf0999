//! What a process does.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Replicate and serve clients
    Unified,
    /// Only serve clients; run any number
    Api,
    /// Only replicate; of several, one leads and the others stand by
    Sync,
}

impl Role {
    pub fn replicates(self) -> bool {
        self != Self::Api
    }

    pub fn serves(self) -> bool {
        self != Self::Sync
    }
}
