//! The findings for a whole database, among which a person chooses.

use super::file;
use super::finding::{Choice, Finding};
use super::readers::Database;
use super::shape::Shape;
use crate::client_names;

pub struct Proposal {
    pub findings: Vec<Finding>,
}

impl Proposal {
    /// Nothing is chosen yet.
    pub fn new(shapes: &[Shape]) -> Self {
        let database = Database::new(shapes);
        let findings = shapes.iter().map(|shape| Finding::new(shape, table_name(shape, shapes), &database));
        Self { findings: findings.collect() }
    }

    /// Takes all the collections, or none of them. The error says which cannot be chosen, and why.
    pub fn choose(&mut self, choice: Choice, collections: &[&str]) -> Result<(), String> {
        for collection in collections {
            let finding = self.find(collection).ok_or_else(|| self.unknown(collection))?;
            finding.allows(choice)?;
        }
        let chosen = self.findings.iter_mut().filter(|finding| collections.contains(&finding.collection.as_str()));
        chosen.for_each(|finding| finding.choices.push(choice));
        Ok(())
    }

    pub fn find(&self, collection: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.collection == collection)
    }

    /// The text of the rule file. What was not chosen is in it as a comment.
    pub fn rules(&self) -> String {
        file::text(&self.findings)
    }

    fn unknown(&self, collection: &str) -> String {
        let likeness = |name: &&String| strsim::jaro_winkler(&name.to_lowercase(), &collection.to_lowercase());
        let names = self.findings.iter().map(|finding| &finding.collection);
        let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = nearest.map(|name| format!("; the nearest is `{name}`")).unwrap_or_default();
        format!("there is no collection `{collection}`{hint}")
    }
}

/// The collection's name, unless SDKs would refuse it or SQLite would take it for another.
fn table_name(shape: &Shape, shapes: &[Shape]) -> String {
    let nearest = |shape: &Shape| client_names::table_for(&shape.collection);
    let name = nearest(shape);
    let earlier = shapes.iter().take_while(|other| other.collection != shape.collection);
    match earlier.filter(|other| nearest(other).eq_ignore_ascii_case(&name)).count() {
        0 => name,
        namesakes => format!("{name}~{}", namesakes + 1),
    }
}
