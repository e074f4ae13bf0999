//! Rules tried against the source itself, with no storage and no running service.

use anyhow::Result;
use sakia_rules::{CollectionPattern, Limits, Preview, Request, Rules, Sample};
use sakia_source::{Collection, Pattern, PostImages, Source};

use super::preview::Previewed;

/// How many documents of a collection `check` runs the rules on.
const SAMPLE_DOCUMENTS: usize = 100;

fn in_source(source: &Source, pattern: &CollectionPattern) -> Pattern {
    let database = pattern.database.as_ref().unwrap_or(&source.settings().database).clone();
    Pattern { database, name: pattern.name.clone(), is_prefix: pattern.is_prefix }
}

fn in_rules<'a>(source: &Source, collection: &'a Collection) -> sakia_rules::Collection<'a> {
    let (database, name) = (&collection.namespace.database, &collection.namespace.name);
    sakia_rules::Collection { database, name, is_default_database: *database == source.settings().database }
}

/// Every collection of the databases that the rules name, with documents for those that they read.
pub async fn samples(source: &Source, rules: &Rules) -> Result<Vec<Sample>> {
    let patterns = rules.patterns();
    let whole = |pattern| Pattern { name: String::new(), is_prefix: true, ..in_source(source, pattern) };
    let mut samples = Vec::new();
    for found in source.collections(&patterns.iter().map(whole).collect::<Vec<_>>()).await? {
        let collection = in_rules(source, &found);
        let mut sample = Sample {
            database: collection.database.to_owned(),
            name: collection.name.to_owned(),
            is_default_database: collection.is_default_database,
            lacks_post_images: !found.has_post_images
                && !matches!(source.settings().post_images, PostImages::AutoConfigure),
            ..Sample::default()
        };
        if patterns.iter().any(|pattern| pattern.matches(&collection)) {
            let page = source.scan(&found, None).await?.next().await?.unwrap_or_default();
            sample.documents = page.iter().take(SAMPLE_DOCUMENTS).map(|document| document.to_vec()).collect();
            // The first documents are the oldest, and may predate a field.
            sample.fields = source.fields(&found.namespace).await?.into_keys().collect();
        }
        samples.push(sample);
    }
    Ok(samples)
}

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
