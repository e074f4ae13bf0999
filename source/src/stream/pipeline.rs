//! Which changes a stream asks for, and how it names their collections.

use std::collections::BTreeSet;

use bson::{RawArrayBuf, RawDocumentBuf, cstr, rawdoc};

use crate::{
    Error, Lsn, Pattern, PostImages, Source,
    cursor::{Batch, Cursor},
    timestamp::timestamp,
};

/// After a resume, Atlas Flex names a database by this many hex digits, an underscore and then its real name.
const TENANT_DIGITS: usize = 24;

/// The collections that a stream follows.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    filter: Vec<Pattern>,
    default_database: String,
    databases: BTreeSet<String>,
}

/// The database that an event belongs to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Database<'a> {
    Certain(&'a str),
    /// Either this one under a tenant's prefix, or another database with such a name.
    Possible(&'a str),
}

impl Scope {
    pub fn new(default_database: &str, filter: &[Pattern]) -> Self {
        Self {
            filter: filter.to_vec(),
            default_database: default_database.to_owned(),
            databases: filter.iter().map(|pattern| pattern.database.clone()).collect(),
        }
    }

    /// Whether the stream has to watch the whole deployment.
    fn is_wide(&self) -> bool {
        self.databases.iter().any(|database| *database != self.default_database)
    }

    /// Where the stream's commands run.
    pub fn command_database(&self) -> &str {
        if self.is_wide() { "admin" } else { &self.default_database }
    }

    /// What an event's `ns.db` stands for.
    pub fn database<'a>(&'a self, named: &'a str) -> Database<'a> {
        if !self.is_wide() {
            return Database::Certain(&self.default_database);
        }
        let is_tenant = |prefix: &str| prefix.len() == TENANT_DIGITS && prefix.bytes().all(|it| it.is_ascii_hexdigit());
        match named.split_once('_') {
            Some((prefix, rest))
                if is_tenant(prefix) && self.databases.contains(rest) && !self.databases.contains(named) =>
            {
                Database::Possible(rest)
            }
            _ => Database::Certain(named),
        }
    }

    /// Opens a stream of the followed collections' changes after `from`.
    pub async fn open(
        &self,
        source: &Source,
        from: &Lsn,
        batch_size: i32,
        missed_deadlines: u32,
    ) -> Result<(Cursor, Batch), Error> {
        let command = self.command(from, source.settings().post_images, batch_size);
        Cursor::open(source, self.command_database(), command, missed_deadlines).await.map_err(Error::of_stream)
    }

    fn command(&self, from: &Lsn, post_images: PostImages, batch_size: i32) -> RawDocumentBuf {
        let mut options = self.options(from);
        if post_images != PostImages::Off {
            // "required" would stop the stream for good at one missing post-image.
            options.append(cstr!("fullDocument"), "whenAvailable");
        }
        rawdoc! {
            "aggregate": 1,
            "pipeline": [
                { "$changeStream": options },
                { "$match": { "$or": self.wanted() } },
                // Above all no updateDescription, which can double an event's size, past what the server will send.
                { "$project": {
                    "operationType": 1, "wallTime": 1, "ns": 1, "to": 1, "documentKey": 1, "fullDocument": 1, "txnNumber": 1,
                    "operationDescription.capped": 1,
                } },
            ],
            "cursor": { "batchSize": batch_size },
        }
    }

    /// For a `$changeStream` of the events after `from`, in any collection.
    pub fn options(&self, from: &Lsn) -> RawDocumentBuf {
        let mut options = match from.token() {
            Some(token) => rawdoc! { "resumeAfter": { "_data": token } },
            None => rawdoc! { "startAtOperationTime": timestamp(from.time()) },
        };
        // Without this, `cloneCollectionAsCapped` fills a collection and gives no event at all.
        options.append(cstr!("showExpandedEvents"), true);
        if self.is_wide() {
            options.append(cstr!("allChangesForCluster"), true);
        }
        options
    }

    fn wanted(&self) -> RawArrayBuf {
        let mut wanted = RawArrayBuf::new();
        for pattern in &self.filter {
            let name = if pattern.is_prefix {
                rawdoc! { "$regex": format!("^{}", escape(&pattern.name)) }
            } else {
                rawdoc! { "$eq": pattern.name.as_str() }
            };
            let mut condition = rawdoc! { "ns.coll": name };
            if self.is_wide() {
                let database = format!("^([0-9a-fA-F]{{{TENANT_DIGITS}}}_)?{}$", escape(&pattern.database));
                condition.append(cstr!("ns.db"), rawdoc! { "$regex": database });
            }
            wanted.push(condition);
        }
        // A rename onto a collection names it only in `to`.
        wanted.push(rawdoc! { "operationType": { "$in": ["rename", "invalidate"] } });
        wanted
    }
}

fn escape(text: &str) -> String {
    text.chars().flat_map(|char| char.is_ascii_punctuation().then_some('\\').into_iter().chain([char])).collect()
}

#[cfg(test)]
mod tests {
    use super::{Database::*, *};

    const PREFIXED: &str = "0123456789abcdef01234567_app";

    fn scope(databases: &[&str]) -> Scope {
        let pattern =
            |database: &&str| Pattern { database: (*database).into(), name: "todos".into(), is_prefix: false };
        Scope::new("app", &databases.iter().map(pattern).collect::<Vec<_>>())
    }

    #[test]
    fn a_tenant_s_prefix_is_seen_through_but_never_trusted_among_several_databases() {
        for (databases, named, expected) in [
            (&["app"][..], PREFIXED, Certain("app")),
            (&["app", "other"], "other", Certain("other")),
            (&["app", "other"], PREFIXED, Possible("app")),
            (&["app", PREFIXED], PREFIXED, Certain(PREFIXED)),
            (&["app", "other"], "0123_app", Certain("0123_app")),
        ] {
            assert_eq!(scope(databases).database(named), expected, "{named} among {databases:?}");
        }
    }
}
