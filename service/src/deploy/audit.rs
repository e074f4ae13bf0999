//! Reads the source's documents for an [`Audit`]. Every way to deploy rules goes through [`compile`].
//!
//! A random sample settles most guards. A collection is scanned only for those that it leaves open, and only for so
//! long. What the scan does not reach is still safe, since the evaluator withholds each document that shows a slip.

use std::time::Duration;

use anyhow::{Context, Result};
use sakia_rules::{Audit, Compiled, Diagnostic, Document, Rules};
use sakia_source::{Error, Source};
use tokio::time::{Instant, timeout, timeout_at};

use super::survey::{SAMPLE_DOCUMENTS, in_rules, matching, pages};

/// A deployment needs only Postgres, so it does not wait long for MongoDB.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// How long collections are scanned for a name that seems merely not to be in use yet.
const SEARCH_TIME: Duration = Duration::from_secs(5);
/// How long they are scanned for the one document that would clear a slip, and so let the deployment pass.
const CLEARING_TIME: Duration = Duration::from_secs(60);

/// Compiles rules that are about to be deployed. Their slips are errors too.
pub async fn compile(source: Option<&Source>, text: &str) -> Compiled {
    let mut compiled = sakia_rules::compile(text);
    let Some((source, rules)) = source.zip(compiled.rules.as_ref()) else { return compiled };
    match find_slips(source, rules).await.map(|audit| audit.errors()) {
        Ok(slips) => compiled.refuse(slips),
        Err(error) => compiled.warnings.push(Diagnostic {
            message: format!("the names that hide rows and fields are not checked against MongoDB: {error:#}"),
            hint: None,
            span: 0..0,
            line: 1,
            column: 1,
        }),
    }
    compiled
}

/// It reads nothing if the rules have no guards.
pub async fn find_slips<'r>(source: &Source, rules: &'r Rules) -> Result<Audit<'r>> {
    let mut audit = Audit::new(rules);
    let patterns = audit.patterns();
    if patterns.is_empty() {
        return Ok(audit);
    }
    let now = jiff::Timestamp::now().as_second();
    let found = timeout(ANSWER_WAIT, matching(source, &patterns)).await.context("it does not answer")??;
    for each in &found {
        let collection = in_rules(source, each);
        let look = |document: &bson::RawDocument| audit.look(&collection, &Document::new(document.as_bytes(), now));
        source.sample(&each.namespace, SAMPLE_DOCUMENTS, look).await?;
    }
    let began = Instant::now();
    // A collection that has a slip comes last, since its longer scan would use up the time of the others.
    let (suspects, others): (Vec<_>, Vec<_>) = found.iter().partition(|each| audit.suspects(&in_rules(source, each)));
    for each in others.into_iter().chain(suspects) {
        let collection = in_rules(source, each);
        let deadline = |audit: &Audit| {
            let time = if audit.suspects(&collection) { CLEARING_TIME } else { SEARCH_TIME };
            Some(began + time).filter(|deadline| audit.wants(&collection) && Instant::now() < *deadline)
        };
        if deadline(&audit).is_none() {
            continue;
        }
        let mut scan = pages(source, each).await?;
        while let Some(deadline) = deadline(&audit)
            && let Ok(page) = timeout_at(deadline, scan.next()).await
            && let Some(page) = page?
        {
            page.iter().for_each(|document| audit.look(&collection, &Document::new(document, now)));
        }
    }
    Ok(audit)
}

/// Has the audit count the documents that the rules withhold, and names the collections that were too large to read
/// whole in their share of the time.
pub async fn count_withheld(
    source: &Source,
    rules: &Rules,
    audit: &mut Audit<'_>,
    time: Option<Duration>,
) -> Result<Vec<String>, Error> {
    let now = jiff::Timestamp::now().as_second();
    let found = matching(source, &rules.patterns()).await?;
    let began = Instant::now();
    let mut unfinished = Vec::new();
    for (each, number) in found.iter().zip(1..) {
        let collection = in_rules(source, each);
        let deadline = time.map(|time| began + time * number / found.len() as u32);
        let mut scan = pages(source, each).await?;
        while let Some(page) = scan.next().await? {
            for document in page.iter().map(|bytes| Document::new(bytes, now)) {
                audit.look(&collection, &document);
                audit.count(&collection, &document);
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                unfinished.push(each.namespace.name.clone());
                break;
            }
        }
    }
    Ok(unfinished)
}
