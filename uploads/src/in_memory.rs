//! Judges a transaction against documents in memory, as `mongo/` does against MongoDB. It serves `sakia rules test`.

use bson::RawDocument;
use sakia_rules::Collection;

use crate::{
    admit::admit,
    decide::{Adjustments, Decision, Stored, Terms, Version, decide, own_id},
    fields,
    refused::Refused,
    request::Queued,
    writes::Effects,
};

/// Indexes, validators and the hook are not asked, since they live outside the rules.
pub fn judge(terms: Terms, queued: &Queued, documents: &[(Collection, &RawDocument)]) -> Result<Effects, Refused> {
    let rules = terms.rules;
    let operations = queued.read(rules).operations?;
    let steps = admit(rules, &operations)?;

    let mut stored = Stored::default();
    for (collection, raw) in documents.iter().filter(|(collection, _)| collection.is_default_database) {
        let Ok(id) = fields::get(raw, "_id") else { continue };
        if let Some(row) = rules.mapping.id(&id) {
            let version = Version { id, raw: (*raw).to_owned() };
            stored.documents.entry((collection.name.to_owned(), row)).or_default().push(version);
        }
        stored.elsewhere.extend(own_id(raw, rules.mapping).map(|id| (collection.name.to_owned(), id)));
    }
    loop {
        let keys = match decide(terms, &Adjustments::default(), &steps, &stored) {
            Decision::LookUp(keys) => keys,
            Decision::Refuse(refused) => return Err(refused),
            Decision::Write(effects) => return Ok(effects),
        };
        for (index, key) in keys {
            for (collection, raw) in documents {
                stored.add_found(terms, index, (*collection, raw), |own| own == key);
            }
            stored.entries.open((index, key));
        }
    }
}
