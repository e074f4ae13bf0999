//! Locks the documents that a transaction keeps losing to other writers.
//!
//! A transaction conflicts with any write since its first command. So it never gets through to a document that a back
//! end updates more often than the transaction takes to reach its own write. Its next attempt therefore starts by
//! writing that document, and other writers then wait for it. MongoDB locks nothing for a write that changes nothing,
//! so the command makes a change and takes it back. Only a change stream sees those two updates.

use bson::{Bson, Document, doc};

use super::{fault::Fault, session::MongoSession};
use crate::writes::{Change, Write};

/// A lock is not worth its two change events for a conflict that the next attempt escapes by itself.
const CONFLICTS_BEFORE_LOCKING: usize = 2;
const FIELD: &str = "_sakia_lock";
/// The command names each id twice, and must stay under 16 MiB.
const IDS_MAX: usize = 5000;

#[derive(Default)]
pub struct Locks {
    conflicts: usize,
    /// The collection of the latest conflict comes first. The rules have allowed a write to each of these ids.
    documents: Vec<(String, Vec<Bson>)>,
    way: Way,
}

/// Each is tried only after MongoDB has refused the one before.
#[derive(Clone, Copy, Default, PartialEq)]
enum Way {
    #[default]
    AddField,
    /// For a validator that allows no other fields.
    ReverseFields,
    None,
}

impl Locks {
    /// MongoDB does not say which statement of a command has conflicted, so all of its collection's are suspects.
    pub fn note_conflict(&mut self, writes: &[Write], collection: &str) {
        let is_suspect = |write: &&Write| write.collection == collection && !matches!(write.change, Change::Insert(_));
        let ids: Vec<_> = writes.iter().filter(is_suspect).map(|write| write.id.clone()).take(IDS_MAX).collect();
        if !ids.is_empty() {
            self.conflicts += 1;
            self.documents.retain(|(own, _)| own != collection);
            self.documents.insert(0, (collection.to_owned(), ids));
        }
    }

    /// Must be a transaction's first command. After [`Fault::LockRefused`], the next attempt tries another way.
    pub async fn take(&mut self, session: &mut MongoSession) -> Result<(), Fault> {
        if self.conflicts < CONFLICTS_BEFORE_LOCKING {
            return Ok(());
        }
        let reverse =
            doc! { "$replaceWith": { "$arrayToObject": { "$reverseArray": { "$objectToArray": "$$ROOT" } } } };
        let (changes, next): ([Bson; 2], _) = match self.way {
            Way::AddField => {
                ([doc! { "$set": { FIELD: true } }.into(), doc! { "$unset": { FIELD: 1 } }.into()], Way::ReverseFields)
            }
            Way::ReverseFields => ([vec![reverse.clone()].into(), vec![reverse].into()], Way::None),
            Way::None => return Ok(()),
        };
        for (collection, ids) in &self.documents {
            let statement = |change| doc! { "q": { "_id": { "$in": ids } }, "u": change, "multi": true };
            let updates: Vec<Document> = changes.iter().map(statement).collect();
            match session.run(doc! { "update": collection, "updates": updates }).await {
                Ok(_) => {}
                Err(fault) if fault.is_transient() || fault.code().is_none() => return Err(fault),
                Err(_) => {
                    self.way = next;
                    return Err(Fault::LockRefused);
                }
            }
        }
        Ok(())
    }
}
