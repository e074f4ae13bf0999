//! A witness for a scan, until the stream brings one. Without it, a restart of MongoDB would cost a fresh snapshot.

use std::time::Duration;

use sakia_source::{Feed, Identity, Pattern, Source, Time, Witness, find_witness};
use tokio::{sync::watch, time::timeout};

/// The longest that a search gives way to a scan and its checkpoint.
const PATIENCE: Duration = Duration::from_secs(5);

/// When to search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WitnessNeed {
    Now,
    /// On a busy cluster a search costs each shard about a second, and the stream soon makes it needless.
    AfterScan,
    Never,
}

impl WitnessNeed {
    pub fn of(identity: &Identity, are_rows_awaited: bool) -> Self {
        if !identity.needs_witness() {
            Self::Never
        } else if identity.is_cluster() && are_rows_awaited {
            Self::AfterScan
        } else {
            Self::Now
        }
    }
}

/// Sends one result, or none if the need passes or the search fails.
pub fn search_witness(
    source: Source,
    filter: Vec<Pattern>,
    mut need: watch::Receiver<WitnessNeed>,
    position: Time,
) -> Feed<Option<Witness>> {
    Feed::spawn(async move |outlet| {
        let _ = timeout(PATIENCE, need.wait_for(|need| *need != WitnessNeed::AfterScan)).await;
        let found = tokio::select! {
            biased;
            _ = need.wait_for(|need| *need == WitnessNeed::Never) => return Ok(()),
            found = find_witness(&source, &filter, position) => found,
        };
        match found {
            Ok(witness) => outlet.send(witness).await,
            Err(error) => tracing::debug!("the oplog's last event was not found: {error}"),
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use sakia_source::{Clock, Head};

    use super::*;

    #[test]
    fn only_a_cluster_s_search_waits_and_a_witness_ends_the_need() {
        for (cluster, while_awaited) in [(None, WitnessNeed::Now), (Some([1; 12]), WitnessNeed::AfterScan)] {
            let head = Head { time: Time(1), committed: Time(1), clock: Clock::new(Instant::now(), 0), cluster };
            let mut identity = Identity::new("app", &[], &head);
            identity.note_scan([2; 12]);
            assert_eq!(
                (WitnessNeed::of(&identity, true), WitnessNeed::of(&identity, false)),
                (while_awaited, WitnessNeed::Now)
            );
            identity.note_witness(None);
            assert_eq!(
                (WitnessNeed::of(&identity, true), WitnessNeed::of(&identity, false)),
                (WitnessNeed::Never, WitnessNeed::Never)
            );
        }
    }
}
