use serde::{Deserialize, Serialize};

use super::oplog::{Testimony, testify};
use crate::{Break, Collection, Error, Head, Lsn, Pattern, Source, Witness};

/// Whose history a position belongs to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    database: String,
    /// The filter of the stream that gave the position. Under another filter its token may look foreign.
    filter: Vec<Pattern>,
    witness: Option<Witness>,
    /// The server process that was scanned, until a witness vouches for the history that the scan saw.
    scanned_on: Option<[u8; 12]>,
    /// The id of a sharded cluster.
    cluster: Option<[u8; 12]>,
}

impl Identity {
    pub fn new(database: &str, filter: &[Pattern], head: &Head) -> Self {
        Self {
            database: database.to_owned(),
            filter: filter.to_vec(),
            witness: None,
            scanned_on: None,
            cluster: head.cluster,
        }
    }

    pub fn filter(&self) -> &[Pattern] {
        &self.filter
    }

    /// For when a stream with this filter has moved the position.
    pub fn note_filter(&mut self, filter: &[Pattern]) {
        if self.filter != filter {
            self.filter = filter.to_vec();
        }
    }

    /// A scan sees writes that may be later than the witness.
    pub fn note_scan(&mut self, process: [u8; 12]) {
        self.scanned_on = Some(process);
    }

    pub fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn needs_witness(&self) -> bool {
        self.scanned_on.is_some()
    }

    /// `None` says that there has never been an event, so that no copy can differ.
    pub fn note_witness(&mut self, witness: Option<Witness>) {
        self.witness = witness;
        self.scanned_on = None;
    }

    /// Fails with a [`Break`] unless `position` is a place in this source's history.
    pub async fn verify(
        &self,
        source: &Source,
        position: &Lsn,
        stored_uuids: &[&str],
        collections: &[Collection],
        missed_deadlines: u32,
    ) -> Result<(), Error> {
        let database = &source.settings().database;
        if self.database != *database {
            return Err(Break::OtherDatabase { stored: self.database.clone(), now: database.clone() }.into());
        }
        let head = source.head().await?;
        if self.cluster != head.cluster {
            return Err(Break::OtherCluster.into());
        }
        // An epoch starts just after the last write.
        if position.time() > head.time.next() {
            return Err(Break::Foreign("it is later than the source's last write").into());
        }
        if position.time() > head.committed.next() {
            return Err(Error::Behind);
        }
        if let Some(process) = self.scanned_on
            && process != source.process().await?
        {
            return Err(Break::Unproven.into());
        }
        let testimony = match &self.witness {
            Some(witness) => testify(witness, source, missed_deadlines).await?,
            None => Testimony::Unknown,
        };
        let has_kept_uuid = collections.iter().any(|found| stored_uuids.contains(&found.uuid.as_str()));
        match testimony {
            Testimony::Same => Ok(()),
            Testimony::Other => Err(Break::Foreign("the last event that sakia saw is not in the oplog").into()),
            Testimony::Unknown if has_kept_uuid || stored_uuids.is_empty() => Ok(()),
            Testimony::Unknown => Err(Break::Foreign("no collection has the UUID that it had").into()),
        }
    }
}
