//! What a document gives a view whose rows also depend on other documents: on its parent, or on the rest of its group.

use std::ops::Range;

use sakia_rules::{Linked, Rank};
use sakia_storage::{ViewId, ViewKey, index::write_link};

use super::filed::{FiledRow, RowSpans, append};

/// How a document relates to others in one view.
#[derive(Default, PartialEq)]
pub(super) struct Relation {
    pub parent: Option<ViewId>,
    /// In a parent view, the link by which children name it.
    pub link: Option<String>,
    pub rank: Option<Rank>,
}

/// The drafts of some documents, as spans of their arena of text.
#[derive(Default)]
pub(super) struct Drafts {
    all: Vec<DraftSpans>,
    rows: Vec<DraftRowSpans>,
}

struct DraftSpans {
    view: ViewId,
    parent: Option<ViewId>,
    at: usize,
    rows: Range<usize>,
    role: Role<Range<usize>>,
}

struct DraftRowSpans {
    parameters: Range<usize>,
    link: Range<usize>,
    row: RowSpans,
}

/// What the document is to others, with its name in the index.
#[derive(Clone, Copy)]
pub enum Role<Name> {
    Child,
    Parent(Name),
    Ranked(Name),
}

/// One document's rows in one view, before they have been placed.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    text: &'a [u8],
    rows: &'a [DraftRowSpans],
    spans: &'a DraftSpans,
    /// The document that holds its `_id`, if its key has only a hash of that. Else it is empty.
    pub long_id: &'a [u8],
}

pub struct DraftRow<'a> {
    /// With a parent, they are only [`Linked::own`].
    pub parameters: &'a str,
    /// The name of that link in the index.
    pub link: &'a [u8],
    /// Its key is that of the link.
    pub row: FiledRow<'a>,
}

impl<'a> Draft<'a> {
    pub fn view(self) -> ViewId {
        self.spans.view
    }

    pub fn parent(self) -> Option<ViewId> {
        self.spans.parent
    }

    /// How many of the document's finished rows come before these.
    pub fn at(self) -> usize {
        self.spans.at
    }

    pub fn role(self) -> Role<&'a [u8]> {
        match &self.spans.role {
            Role::Child => Role::Child,
            Role::Parent(name) => Role::Parent(&self.text[name.clone()]),
            Role::Ranked(name) => Role::Ranked(&self.text[name.clone()]),
        }
    }

    /// For each row, the key of its link to a parent and that link's name. Without a parent there are none.
    pub fn links(self) -> impl ExactSizeIterator<Item = (ViewKey, &'a [u8])> {
        let rows = if self.parent().is_some() { self.rows } else { &[] };
        rows.iter().map(move |spans| (spans.row.key, &self.text[spans.link.clone()]))
    }

    pub fn rows(self) -> impl Iterator<Item = DraftRow<'a>> {
        self.rows.iter().map(move |spans| DraftRow {
            parameters: str::from_utf8(&self.text[spans.parameters.clone()]).expect("it was text"),
            link: &self.text[spans.link.clone()],
            row: spans.row.resolve(self.text),
        })
    }
}

impl Drafts {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Makes room for a draft of one row for each of these documents.
    pub fn with_capacity(documents: usize) -> Self {
        Self { all: Vec::with_capacity(documents), rows: Vec::with_capacity(documents) }
    }

    pub fn get<'a>(&'a self, number: usize, text: &'a [u8], long_id: &'a [u8]) -> Draft<'a> {
        let spans = &self.all[number];
        Draft { text, rows: &self.rows[spans.rows.clone()], spans, long_id }
    }

    /// Adds a draft that has no rows.
    pub fn add_bare_rank(&mut self, text: &mut Vec<u8>, view: ViewId, name: &[u8]) {
        let role = Role::Ranked(append(text, |text| text.extend_from_slice(name)));
        self.all.push(DraftSpans { view, parent: None, at: 0, rows: 0..0, role });
    }

    /// `rows` are the view's, each with its parameters, and `at` is as in [`Draft::at`].
    pub fn add<'r>(
        &mut self,
        text: &mut Vec<u8>,
        view: ViewId,
        relation: &Relation,
        at: usize,
        rows: impl Iterator<Item = (&'r str, RowSpans)>,
    ) {
        let first = self.rows.len();
        for (mut parameters, mut row) in rows {
            let mut link = 0..0;
            if let Some(parent) = relation.parent {
                let linked = Linked::new(parameters);
                link = append(text, |text| write_link(linked.link, text));
                parameters = linked.own();
                row.key = ViewKey::of_link(parent, &text[link.clone()]);
            }
            let parameters = append(text, |text| text.extend_from_slice(parameters.as_bytes()));
            self.rows.push(DraftRowSpans { parameters, link, row });
        }
        let role = match relation {
            Relation { link: Some(link), .. } => Role::Parent(append(text, |text| write_link(link, text))),
            Relation { rank: Some(Rank { group, order }), .. } => {
                Role::Ranked(append(text, |text| text.extend(group.iter().chain(order))))
            }
            _ => Role::Child,
        };
        self.all.push(DraftSpans { view, parent: relation.parent, at, rows: first..self.rows.len(), role });
    }
}
