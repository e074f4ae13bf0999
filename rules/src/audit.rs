//! Checks rules against the documents that they will run on. The caller reads those and feeds them in.
//!
//! A guard is a *slip* if no document has its name, and some document shows what was meant instead. A name that is
//! merely not in use yet is none. With `WHERE NOT is_private AND NOT archived`, documents that have `isPrivate` and
//! neither of those two names make `is_private` a slip, and leave `archived` alone.

use std::collections::{BTreeMap, HashSet};

use crate::{
    collection::{Collection, CollectionPattern},
    compile::plan,
    diagnostic::{Diagnostic, Note, Notes, Span},
    eval::{Context, Output},
    ir::{Branch, Expr, Guard, Guarded},
    miss::{Likeness, Meant, Search},
    repair::Named,
    rules::Rules,
    sql::quote,
    value::{Document, Format},
    view::View,
    writes::Check,
};

/// Reasons can differ for each document, as where they say how far some JSON was valid.
const REASONS_MAX: usize = 100;
const DECIMALS: &str = "a decimal is compared as a number, which as text it would have passed";

pub struct Audit<'r> {
    rules: &'r Rules,
    /// The guards whose name no document has had so far.
    unseen: Vec<Unseen<'r>>,
    /// By collection and reason.
    withheld: BTreeMap<(String, String), Withheld>,
}

struct Unseen<'r> {
    pattern: CollectionPattern,
    guard: &'r Guard,
    /// The test that it is in, unless that reads elements.
    test: Option<&'r Expr>,
    format: Format,
    slip: Option<Slip>,
}

struct Withheld {
    documents: usize,
    first_id: String,
    span: Span,
}

/// A name that hides nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Slip {
    pattern: CollectionPattern,
    pub(crate) name: String,
    pub(crate) meant: Meant,
    /// The field that the name is in, if it is a key of one.
    within: Option<String>,
    hides_field: bool,
}

impl<'r> Audit<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        let mut audit = Self { rules, unseen: Vec::new(), withheld: BTreeMap::new() };
        let lookups = rules.writes.iter().flat_map(|writes| &writes.lookups).map(|lookup| lookup.view());
        for view in rules.views.iter().map(AsRef::as_ref).chain(lookups) {
            for query in view.queries() {
                for guard in query.projection().iter().flat_map(|projection| &projection.guards) {
                    audit.add(&query.pattern, guard, None, view.format());
                }
                query.branches.iter().for_each(|branch| audit.add_branch(&query.pattern, branch, view.format()));
            }
        }
        for table in rules.writes.iter().flat_map(|writes| &writes.tables) {
            let pattern = CollectionPattern { database: None, name: table.collection.clone(), is_prefix: false };
            for (_, condition) in &table.conditions {
                condition.branches().for_each(|branch| audit.add_branch(&pattern, branch, condition.format));
            }
            let first_of_checks = audit.unseen.len();
            for Check { condition, .. } in &table.checks {
                condition.branches().for_each(|branch| audit.add_branch(&pattern, branch, condition.format));
            }
            // A field that the table writes is meant, also before any document has it.
            let is_written = |unseen: &mut Unseen| match &unseen.guard.path[..] {
                [field] => table.sets(field) || table.columns.iter().any(|column| column.field == *field),
                _ => false,
            };
            audit.unseen.extract_if(first_of_checks.., is_written).for_each(drop);
        }
        audit
    }

    fn add_branch(&mut self, pattern: &CollectionPattern, branch: &'r Branch, format: Format) {
        for test in branch.tests() {
            test.expr.walk(&mut |expr| {
                let Expr::Watched(watched) = expr else { return };
                let test = (!watched.test.reads_elements()).then_some(&watched.test);
                watched.guards.iter().for_each(|guard| self.add(pattern, guard, test, format));
            });
        }
    }

    fn add(&mut self, pattern: &CollectionPattern, guard: &'r Guard, test: Option<&'r Expr>, format: Format) {
        self.unseen.push(Unseen { pattern: pattern.clone(), guard, test, format, slip: None });
    }

    /// The collections in which documents can still change the [slips](Self::slips).
    pub fn patterns(&self) -> Vec<CollectionPattern> {
        let patterns: HashSet<_> = self.unseen.iter().map(|unseen| &unseen.pattern).collect();
        patterns.into_iter().cloned().collect()
    }

    /// Whether more documents of the collection can change the slips.
    pub fn wants(&self, collection: &Collection) -> bool {
        self.unseen.iter().any(|unseen| unseen.pattern.matches(collection))
    }

    /// Whether a slip has been found there, which one document with the name would clear.
    pub fn suspects(&self, collection: &Collection) -> bool {
        self.unseen.iter().any(|unseen| unseen.slip.is_some() && unseen.pattern.matches(collection))
    }

    /// Looks for the guards' names. A document may come more than once.
    pub fn look(&mut self, collection: &Collection, document: &Document) {
        self.unseen.retain_mut(|unseen| !unseen.pattern.matches(collection) || !unseen.is_in(collection, document));
    }

    /// Counts the document for each reason that it is withheld for. It must come only once.
    pub fn count(&mut self, collection: &Collection, document: &Document) {
        let mut reasons = BTreeMap::new();
        for view in self.rules.views.iter().filter(|view| view.reads(collection)) {
            reasons.extend(reasons_to_withhold(view, collection, document).into_iter().map(|reason| (reason, view)));
        }
        for (reason, view) in reasons {
            let key = (collection.name.to_owned(), reason);
            if self.withheld.len() < REASONS_MAX || self.withheld.contains_key(&key) {
                let span = place_of(self.rules, view, collection);
                let first = || Withheld { documents: 0, first_id: document.describe_id(), span };
                self.withheld.entry(key).or_insert_with(first).documents += 1;
            }
        }
    }

    pub fn slips(&self) -> Vec<Slip> {
        let mut slips = Vec::new();
        for slip in self.unseen.iter().filter_map(|unseen| unseen.slip.as_ref()) {
            if !slips.contains(slip) {
                slips.push(slip.clone());
            }
        }
        slips
    }

    /// One for each place in the file that has a slip.
    pub fn errors(&self) -> Vec<Diagnostic> {
        let slips = self.slips();
        let names = if slips.is_empty() { BTreeMap::new() } else { plan(&self.rules.text).1.names };
        let mut notes = Notes::default();
        for slip in &slips {
            let spans: Vec<_> = slip.places(&names).map(|named| named.site.span.clone()).collect();
            // A name that comes through a subquery's column may have no place of its own.
            spans.iter().chain(spans.is_empty().then_some(&(0..0))).for_each(|span| notes.add(slip.note(span)));
        }
        notes.locate(&self.rules.text)
    }

    /// One for each collection and reason among the documents that were [counted](Self::count).
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let mut notes = Notes::default();
        for ((collection, reason), Withheld { documents, first_id, span }) in &self.withheld {
            let message = match documents {
                1 => format!("1 document of `{collection}` is withheld, namely {first_id}: {reason}"),
                _ => format!("{documents} documents of `{collection}` are withheld, such as {first_id}: {reason}"),
            };
            notes.add(Note::new(span, message));
        }
        notes.locate(&self.rules.text)
    }
}

impl Unseen<'_> {
    /// Whether the document has the name. If not, it may show a slip.
    fn is_in(&mut self, collection: &Collection, document: &Document) -> bool {
        // Once there is a slip, only the name itself is of interest, and the cheaper search finds that as well.
        let mut search =
            Search::new(self.guard, if self.slip.is_some() { Likeness::Misspelt } else { Likeness::Similar });
        search.among(document.fields().iter().copied(), 0);
        if self.slip.is_none() && !search.has_name {
            let context = Context::of_document(collection, document, self.format);
            let is_text = self.test.is_some_and(|test| context.is_text_meant(test, self.guard));
            let miss = if is_text { Some((0, Meant::Text)) } else { search.miss.map(|miss| (miss.step, miss.meant)) };
            self.slip = miss.map(|(step, meant)| Slip {
                pattern: self.pattern.clone(),
                name: self.guard.path[step].clone(),
                meant,
                within: (step > 0).then(|| self.guard.path[0].clone()),
                hides_field: self.guard.subject == Guarded::Field,
            });
        }
        search.has_name
    }
}

fn reasons_to_withhold(view: &View, collection: &Collection, document: &Document) -> Vec<String> {
    let mut output = Output::default();
    view.evaluate(collection, document, &mut output);
    if !output.problems().is_empty() || !document.may_hold_decimal() {
        return output.problems().to_vec();
    }
    let mut lenient = Output::default();
    let mut context = Context::of_document(collection, document, view.format());
    context.is_lenient = true;
    lenient.add_document(&mut context, view.queries().iter().filter(|query| query.pattern.matches(collection)));
    Vec::from_iter((lenient.rows().len() > output.rows().len()).then(|| DECIMALS.to_owned()))
}

/// The view's first query of the collection. A lookup has no query of its own, so it takes the collection's name.
fn place_of(rules: &Rules, view: &View, collection: &Collection) -> Span {
    let query = view.queries().iter().find(|query| query.pattern.matches(collection));
    let mention = || rules.mentions.iter().find(|each| each.field.is_none() && each.pattern.matches(collection));
    match query.and_then(|query| query.projection()) {
        Some(projection) => projection.span.clone(),
        None => mention().map_or(0..0, |mention| mention.start..mention.end),
    }
}

impl Slip {
    pub(crate) fn places<'n>(&self, names: &'n BTreeMap<(usize, String), Named>) -> impl Iterator<Item = &'n Named> {
        let is_place = |(_, name): &(usize, String), named: &Named| {
            *name == self.name && named.pattern == self.pattern && named.within == self.within
        };
        names.iter().filter(move |(key, named)| is_place(key, named)).map(|(_, named)| named)
    }

    /// What to write instead.
    pub(crate) fn suggestion(&self) -> String {
        let text = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let reading = |path: &str| match path.split_once('.') {
            _ if self.within.is_some() => text(&format!("$.{path}")),
            Some((field, keys)) if self.hides_field => {
                format!("json_remove({0}, {1}) AS {0}", quote(field), text(&format!("$.{keys}")))
            }
            Some((field, keys)) if keys.contains('.') => format!("{} ->> {}", quote(field), text(&format!("$.{keys}"))),
            Some((field, key)) => format!("{} ->> {}", quote(field), text(key)),
            None => quote(path),
        };
        match &self.meant {
            Meant::Field(key) if self.within.is_some() => key.clone(),
            Meant::Field(field) => quote(field),
            Meant::Text => text(&self.name),
            Meant::Path => reading(&self.name),
            Meant::Nested(path) => reading(path),
            Meant::Element => format!("value ->> {}", text(&self.name)),
        }
    }

    fn note(&self, span: &Span) -> Note {
        let Self { pattern, name, .. } = self;
        let evidence = match &self.meant {
            Meant::Field(field) => format!("some have `{field}`"),
            Meant::Text => "it is a value of what it is compared with, and text takes single quotes".into(),
            Meant::Path => "a dot in a name does not lead into a field".into(),
            Meant::Nested(path) => format!("some have `{path}`"),
            Meant::Element => "it is in the elements of an array, which take `json_each`".into(),
        };
        let if_meant = match self.hides_field {
            true => "if the other field may be sent, select it by name",
            false => "if the field is only not in use yet, write `ifnull(…, default)` around it",
        };
        let message = format!("`{name}` hides nothing: no document of `{pattern}` has that field, but {evidence}");
        let hint = format!("did you mean `{}`? See `sakia rules fix FILE -c CONFIG`; {if_meant}", self.suggestion());
        Note::new(span, message).hint(hint)
    }
}
