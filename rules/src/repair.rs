//! What `sakia rules fix` can mend, as the planner finds it.

use crate::{collection::CollectionPattern, diagnostic::Span};

/// The YAML quotes around a query, which decide how text is written into it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quotes {
    None,
    Single,
    Double,
}

/// A part of a query, in bytes of the file.
#[derive(Clone, PartialEq)]
pub(crate) struct Site {
    pub span: Span,
    pub quotes: Quotes,
    /// Whether the YAML value starts here, as a condition of a write rule can with a name.
    pub is_first: bool,
}

impl Site {
    pub fn escape(&self, sql: &str) -> String {
        match self.quotes {
            // YAML would take the quotes for its own.
            Quotes::None if self.is_first && sql.starts_with(['"', '\'']) => format!("({sql})"),
            Quotes::None => sql.to_owned(),
            Quotes::Single => sql.replace('\'', "''"),
            Quotes::Double => sql.replace('\\', "\\\\").replace('"', "\\\""),
        }
    }
}

/// An unquoted name with a capital.
#[derive(Clone)]
pub(crate) struct Capital {
    pub site: Site,
    pub written: String,
    pub alias: Alias,
}

/// Whether respelling a name takes an alias too, at this byte of the file.
#[derive(Clone, Copy)]
pub(crate) enum Alias {
    None,
    /// The field is respelled, and the column that it makes keeps its name.
    KeepsName(usize),
    /// The name reads a column of a subquery, so only the column that it makes is respelled.
    GivesName(usize),
}

/// Where the true spelling of a name can be looked up.
#[derive(Clone)]
pub(crate) enum Subject {
    Database,
    Collection(CollectionPattern),
    /// Also a column of the output, since one that has a field's name hides the field.
    Field(CollectionPattern),
    /// A table on the device, or a parameter of the request.
    Other,
}

/// A negation that holds for a token without a claim.
#[derive(Clone)]
pub(crate) struct Loophole {
    pub site: Site,
    /// As SQL.
    pub claim: String,
    /// Whether a `NOT` further out reverses the site.
    pub is_reversed: bool,
}

/// A place that names a field, or a key inside one.
pub(crate) struct Named {
    pub site: Site,
    pub pattern: CollectionPattern,
    pub usage: Usage,
    /// The field that a key is in.
    pub within: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    /// An expression reads the field.
    Value,
    /// Only a name can stand here, as in `EXCEPT`.
    Name,
    /// The site is the text of a JSON path.
    Key,
}

/// Text in place of some bytes of the file.
pub(crate) struct Splice {
    pub span: Span,
    pub text: String,
}
