//! Estimates how many buckets users would have under some rules, and says which links make them many.

use std::time::{Duration, Instant};

use sakia_rules::{BucketCounts, Census, Document, Rules};
use sakia_source::{Error, Source};
use serde::Serialize;

use super::survey::{in_rules, matching};

const READING_TIME: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub struct BucketEstimate {
    /// It is `None` if no subquery of a default stream names a user.
    counts: Option<BucketCounts>,
    /// Whether some documents were left unread, so that the counts are too low.
    is_partial: bool,
    /// The most buckets that a connection may have.
    limit: usize,
    /// Why rows do not follow a parent.
    left_links: Vec<String>,
}

impl BucketEstimate {
    pub async fn read(source: &Source, rules: &Rules, limit: usize) -> Result<Self, Error> {
        let mut census = Census::new(rules);
        let (patterns, now) = (census.patterns(), jiff::Timestamp::now().as_second());
        let found = if patterns.is_empty() { Vec::new() } else { matching(source, &patterns).await? };
        let began = Instant::now();
        let mut is_partial = false;
        for (each, number) in found.iter().zip(1..) {
            let mut scan = source.scan(each, None).await?;
            while let Some(page) = scan.next().await? {
                if census.is_full() || began.elapsed() > READING_TIME * number / found.len() as u32 {
                    is_partial = true;
                    break;
                }
                page.iter().for_each(|bytes| census.feed(&in_rules(source, each), &Document::new(bytes, now)));
            }
        }
        let left_links = rules.streams().iter().flat_map(|stream| {
            stream.left_links.iter().map(|link| format!("In the stream `{}`, {link}.", stream.name))
        });
        Ok(Self { counts: census.counts(), is_partial, limit, left_links: left_links.collect() })
    }

    pub fn sentences(&self) -> Vec<String> {
        let limit = self.limit;
        let counts = self.counts.iter().map(|BucketCounts { claim, users, typical, largest, largest_user }| {
            let read = if self.is_partial { " in the documents that there was time to read" } else { "" };
            let past = if *largest > limit { format!(" That is past the limit of {limit}.") } else { String::new() };
            format!(
                "A typical user has {typical} bucket{} in the default streams. Of {users}{read}, the largest, `{claim}` = \
                 {largest_user:.100}, has {largest}.{past}",
                if *typical == 1 { "" } else { "s" }
            )
        });
        counts.chain(self.left_links.iter().cloned()).collect()
    }
}
