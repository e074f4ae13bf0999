//! Getting a command to the right server, also through a load balancer.
//!
//! A cursor lives on one router. Where the URI names the routers, a cursor selects its own by address. Under
//! `loadBalanced=true` they all share one address, and only a TCP connection leads to the same router twice. The driver
//! keeps a connection for its own cursors, but sakia sends each `getMore` itself, to vary its wait and its size. So there
//! each cursor or command borrows a client that has a single connection.
//!
//! A router refuses to read at a cluster time that it has not heard of. One client tells each router the latest time
//! that it has seen, so the borrowed clients have to share theirs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bson::RawDocumentBuf;
use mongodb::{
    Client, ClientSession, ClusterTime,
    action::Action,
    error::Result,
    options::{ClientOptions, SelectionCriteria},
};

/// Replication uses about five clients at once. Any more are closed after use.
const IDLE_CLIENTS_MAX: usize = 16;

/// Where connections come from.
pub(crate) enum Pool {
    Direct(Client),
    Balanced(Arc<Balanced>),
}

pub(crate) struct Balanced {
    options: ClientOptions,
    idle: Mutex<Vec<Client>>,
    cluster_time: Mutex<Option<ClusterTime>>,
}

/// Behind a load balancer, all commands of one `Connection` reach the same router unless that is lost.
pub(crate) struct Connection {
    client: Client,
    /// The pool that gets the client back.
    lender: Option<Arc<Balanced>>,
}

impl Pool {
    pub fn new(mut options: ClientOptions) -> Result<Self> {
        if options.load_balanced != Some(true) {
            return Ok(Self::Direct(Client::with_options(options)?));
        }
        options.max_pool_size = Some(1);
        options.min_pool_size = None;
        // A router closes a connection's cursors with it.
        options.max_idle_time = None;
        Ok(Self::Balanced(Arc::new(Balanced { options, idle: Mutex::default(), cluster_time: Mutex::default() })))
    }

    pub fn connection(&self) -> Result<Connection> {
        Ok(match self {
            Self::Direct(client) => Connection { client: client.clone(), lender: None },
            Self::Balanced(pool) => {
                let idle = lock(&pool.idle).pop();
                let client = idle.map_or_else(|| Client::with_options(pool.options.clone()), Ok)?;
                Connection { client, lender: Some(pool.clone()) }
            }
        })
    }
}

impl Connection {
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn session(&self) -> Result<ClientSession> {
        self.client.start_session().causal_consistency(false).await
    }

    pub async fn run(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf> {
        match self.lender {
            // With no session, a server that has none can still say what it is.
            None => self.client.database(database).run_raw_command(command).as_raw().await,
            Some(_) => self.run_in(&mut self.session().await?, None, database, command).await,
        }
    }

    pub async fn run_in(
        &self,
        session: &mut ClientSession,
        router: Option<SelectionCriteria>,
        database: &str,
        command: RawDocumentBuf,
    ) -> Result<RawDocumentBuf> {
        if let Some(latest) = self.lender.as_ref().and_then(|pool| lock(&pool.cluster_time).clone()) {
            session.advance_cluster_time(&latest);
        }
        let database = self.client.database(database);
        let action = database.run_raw_command(command).optional(router, |it, one| it.selection_criteria(one));
        let reply = action.session(&mut *session).as_raw().await;
        if let Some(pool) = &self.lender {
            let mut latest = lock(&pool.cluster_time);
            *latest = latest.take().max(session.cluster_time().cloned());
        }
        reply
    }

    pub fn is_balanced(&self) -> bool {
        self.lender.is_some()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(mut idle) = self.lender.as_ref().map(|pool| lock(&pool.idle))
            && idle.len() < IDLE_CLIENTS_MAX
        {
            idle.push(self.client.clone());
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
