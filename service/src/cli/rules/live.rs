//! Rules tried against the source itself, with no storage and no running service.

use anyhow::Result;
use sakia_rules::{Limits, Preview, Request, Rules};
use sakia_source::Source;

use super::preview::Previewed;
use crate::deploy::survey::{in_rules, in_source};

/// The rows that a request gets. Reads each collection that it needs whole, and keeps only what is the request's.
pub async fn rows(source: &Source, rules: &Rules, request: &Request, limits: Limits) -> Result<Previewed> {
    let (mut preview, mut previewed) = (Preview::new(rules, request, limits), Previewed::default());
    while let Some(patterns) = preview.next_pass()? {
        let wanted: Vec<_> = patterns.iter().map(|pattern| in_source(source, pattern)).collect();
        for found in source.collections(&wanted).await? {
            let collection = in_rules(source, &found);
            if !patterns.iter().any(|pattern| pattern.matches(&collection)) {
                continue;
            }
            let mut scan = source.scan(&found, None).await?;
            while let Some(page) = scan.next().await? {
                page.iter().for_each(|document| previewed.feed(&mut preview, &collection, document));
            }
        }
    }
    Ok(previewed.finish(&preview))
}
