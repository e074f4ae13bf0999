//! One Postgres database, split by who may do what.

use crate::{
    devices::{DeviceStore, RevocationStore},
    error::Error,
    inspect::Inspector,
    lead::LeadStore,
    postgres::{Pool, Settings, schema},
    requests::Requests,
    serve::{Examiner, Fault, OwnCommitSender, Replica, ReplicaSettings, ServeStore},
    verify::Verifications,
};

#[derive(Clone)]
pub struct Storage {
    pool: Pool,
    serve: ServeStore,
    requests: Requests,
    lead: LeadStore,
    inspect: Inspector,
    devices: DeviceStore,
    revocations: RevocationStore,
}

impl Storage {
    /// Fails at once, and with the cause, if Postgres cannot be reached.
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let pool = Pool::connect(settings).await?;
        let own_commits = OwnCommitSender::default();
        Ok(Self {
            serve: ServeStore::new(pool.clone(), own_commits.clone()),
            requests: Requests::new(pool.clone()),
            lead: LeadStore::new(pool.clone(), own_commits),
            inspect: Inspector::new(pool.clone()),
            devices: DeviceStore::new(pool.clone()),
            revocations: RevocationStore::new(pool.clone()),
            pool,
        })
    }

    /// Has serving read from a replica where it can. All else stays on the primary.
    pub fn with_replica(self, settings: Option<&ReplicaSettings>) -> Result<Self, Error> {
        let replica = settings.map(Replica::new).transpose()?;
        Ok(Self { serve: self.serve.with_replica(replica), ..self })
    }

    /// Why a process would bypass this replica now, if it would.
    pub async fn examine_replica(&self, settings: &ReplicaSettings) -> Result<Option<Fault>, Error> {
        Examiner::new(&self.pool, &Replica::new(settings)?).examine().await
    }

    pub fn serve(&self) -> &ServeStore {
        &self.serve
    }

    pub fn requests(&self) -> &Requests {
        &self.requests
    }

    pub fn lead(&self) -> &LeadStore {
        &self.lead
    }

    pub fn inspect(&self) -> &Inspector {
        &self.inspect
    }

    pub fn devices(&self) -> &DeviceStore {
        &self.devices
    }

    pub fn revocations(&self) -> &RevocationStore {
        &self.revocations
    }

    pub fn verifications(&self) -> Verifications {
        Verifications::new(self.pool.clone())
    }

    /// Safe to run from several processes at once.
    pub async fn migrate(&self) -> Result<(), Error> {
        schema::migrate(&self.pool).await
    }

    /// Fails if the schema is too new or too old for this process.
    pub async fn check_schema(&self) -> Result<(), Error> {
        schema::check(&self.pool.fetch_one(|| sqlx::query(schema::VERSIONS)).await?)
    }

    /// Removes everything that sakia has stored.
    pub async fn teardown(&self) -> Result<(), Error> {
        schema::teardown(&self.pool).await
    }
}
