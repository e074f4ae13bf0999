//! Collections, and the names in `FROM` that stand for them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Of the collections that sakia keeps for uploads. No wildcard matches them.
pub(crate) const OWN_PREFIX: &str = "_sakia_";

#[derive(Clone, Copy, Debug)]
pub struct Collection<'a> {
    pub database: &'a str,
    pub name: &'a str,
    pub is_default_database: bool,
}

impl Collection<'_> {
    /// Whether MongoDB, sakia or the reference service keeps a collection of this name for itself. No wildcard matches it.
    pub fn is_internal(name: &str) -> bool {
        // The second is Queryable Encryption's, and `$out` builds its result in the third.
        const PREFIXES: [&str; 4] = ["system.", "enxcol_.", "tmp.agg_out.", OWN_PREFIX];
        // Two commands copy into a collection that is named `tmp`, five random characters and then the command.
        let command = name.strip_prefix("tmp").and_then(|rest| rest.get(5..));
        name == "_powersync_checkpoints"
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || command.is_some_and(|command| command.starts_with(".convertToCapped.") || command == ".renameCollection")
    }
}

/// The collections that one table of a query stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CollectionPattern {
    /// `None` is the default database.
    pub database: Option<String>,
    pub name: String,
    pub is_prefix: bool,
}

impl CollectionPattern {
    pub fn matches(&self, collection: &Collection) -> bool {
        let Collection { database, name, is_default_database } = *collection;
        self.names(name) && self.database.as_ref().map_or(is_default_database, |own| own == database)
    }

    /// Every collection of its database.
    pub(crate) fn whole_database(&self) -> Self {
        Self { database: self.database.clone(), name: String::new(), is_prefix: true }
    }

    pub(crate) fn names(&self, name: &str) -> bool {
        match self.is_prefix {
            true => name.starts_with(&self.name) && !Collection::is_internal(name),
            false => name == self.name,
        }
    }

    /// Whether one collection can match both. The rules do not know which database is the default.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        (self.names(&other.name) || other.names(&self.name))
            && self.database.as_ref().zip(other.database.as_ref()).is_none_or(|(own, theirs)| own == theirs)
    }
}

impl fmt::Display for CollectionPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(formatter, "{database}.")?;
        }
        write!(formatter, "{}{}", self.name, if self.is_prefix { "%" } else { "" })
    }
}
