//! Draws the samples.

use sakia_rules::Rules;
use sakia_source::{Error, Namespace, Pattern, Source};

use super::owners::Owners;
use super::shape::Shape;
use crate::deploy::survey::in_source;

/// Finds a field that one document in forty has, 99 times out of 100.
const SAMPLE_DOCUMENTS: i32 = 200;

/// Every collection of the default database that holds an app's data, by name.
pub async fn sample_database(source: &Source) -> Result<Vec<Shape>, Error> {
    let all = Pattern { database: source.settings().database.clone(), name: String::new(), is_prefix: true };
    let mut shapes = Vec::new();
    for namespace in namespaces(source, &[all]).await? {
        shapes.push(sample(source, &namespace).await?);
    }
    Ok(shapes)
}

/// Someone whom a document names, in a collection that the rules read.
pub async fn some_user(source: &Source, rules: &Rules) -> Result<Option<String>, Error> {
    let patterns: Vec<_> = rules.patterns().iter().map(|pattern| in_source(source, pattern)).collect();
    let mut account = None;
    for namespace in namespaces(source, &patterns).await? {
        let shape = sample(source, &namespace).await?;
        match Owners::of(&shape) {
            Some(Owners::Account(id)) => account = id.example.clone(),
            Some(Owners::One(field) | Owners::Many(field) | Owners::OneAndMany { owner: field, .. }) => {
                return Ok(field.example.clone());
            }
            None => {}
        }
    }
    Ok(account)
}

async fn namespaces(source: &Source, patterns: &[Pattern]) -> Result<Vec<Namespace>, Error> {
    let found = source.collections(patterns).await?.into_iter().map(|collection| collection.namespace);
    let mut namespaces: Vec<_> =
        found.filter(|namespace| !sakia_rules::Collection::is_internal(&namespace.name)).collect();
    namespaces.sort();
    Ok(namespaces)
}

async fn sample(source: &Source, namespace: &Namespace) -> Result<Shape, Error> {
    let mut shape = Shape::new(&namespace.name);
    source.sample(namespace, SAMPLE_DOCUMENTS, |document| shape.add(document)).await?;
    Ok(shape)
}
