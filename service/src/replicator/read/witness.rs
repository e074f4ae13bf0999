//! A witness for a scan, until the stream brings one. Without it, a restart of MongoDB would cost a fresh snapshot.

use sakia_source::{Feed, Identity, Pattern, Source, Time, Witness, find_witness};

/// Sends one result, or none if the identity needs no witness or the search fails.
pub fn search_witness(
    source: Source,
    filter: Vec<Pattern>,
    identity: &Identity,
    position: Time,
) -> Feed<Option<Witness>> {
    let is_needed = identity.needs_witness();
    Feed::spawn(async move |outlet| {
        if is_needed {
            match find_witness(&source, &filter, position).await {
                Ok(witness) => outlet.send(witness).await,
                Err(error) => tracing::debug!("the oplog's last event was not found: {error}"),
            }
        }
        Ok(())
    })
}
