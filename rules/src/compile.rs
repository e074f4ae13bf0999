//! Rule text to [`Rules`].

use crate::{
    diagnostic::Diagnostic,
    file, orphans, overlap,
    plan::{self, Joins},
    report::Report,
    rules::Rules,
    self_grants,
};

pub struct Compiled {
    /// `None` exactly when there are errors.
    pub rules: Option<Rules>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl Compiled {
    /// Adds errors that only the data shows.
    pub fn refuse(&mut self, errors: Vec<Diagnostic>) {
        self.errors.extend(errors);
        self.errors.sort_by_key(|error| error.span.start);
        self.rules.take_if(|_| !self.errors.is_empty());
    }

    /// Adds warnings from the data, but none about a name that has an error.
    pub fn warn(&mut self, mut warnings: Vec<Diagnostic>) {
        warnings.retain(|warning| self.errors.iter().all(|error| error.span != warning.span));
        self.warnings.extend(warnings);
        self.warnings.sort_by_key(|warning| warning.span.start);
    }
}

/// For rules that are about to be deployed.
pub fn compile(text: &str) -> Compiled {
    let (rules, mut report) = plan(text);
    report.errors.absorb(&mut report.refusals);
    finish(rules, report)
}

/// For rules that come from storage. What [`compile`] refuses only because it may leak or lose rows is a warning
/// here, since rules that are in force must run until others replace them.
pub fn compile_stored(text: &str) -> Compiled {
    stored(plan(text))
}

/// For stored rules whose views an earlier release has built, in which no row follows its parent.
pub fn compile_unfollowed(text: &str) -> Compiled {
    stored(plan_with(text, Joins::WhenRequested))
}

fn stored((rules, mut report): (Rules, Report)) -> Compiled {
    report.warnings.absorb(&mut report.refusals);
    finish(rules, report)
}

pub(crate) fn plan(text: &str) -> (Rules, Report) {
    plan_with(text, Joins::WhenWritten)
}

fn plan_with(text: &str, joins: Joins) -> (Rules, Report) {
    let mut report = Report::default();
    let file = file::read(text, &mut report);
    let mut rules = plan::rules(text, &file, joins, &mut report);
    let unfollowed = rules.writes.as_ref().and_then(|_| rules.unfollowed());
    let definitions = file.writes.as_deref().unwrap_or_default();
    self_grants::check(unfollowed.as_ref().unwrap_or(&rules), definitions, &mut report.refusals);
    if let Some(mut writes) = rules.writes.take() {
        orphans::link(&mut writes, unfollowed.as_ref().unwrap_or(&rules), definitions, &mut report.refusals);
        rules.writes = Some(writes);
    }
    (rules, report)
}

fn finish(rules: Rules, mut report: Report) -> Compiled {
    overlap::check(&rules, &mut report.warnings);
    let errors = report.errors.locate(&rules.text);
    let warnings = report.warnings.locate(&rules.text);
    Compiled { rules: errors.is_empty().then_some(rules), errors, warnings }
}

impl Rules {
    /// Sentences about write rules that may be meant, but often are not.
    pub fn review_writes(&self) -> Vec<String> {
        let Some(writes) = self.writes() else { return Vec::new() };
        let unfollowed = self.unfollowed();
        let Self { streams, views, .. } = unfollowed.as_ref().unwrap_or(self);
        writes.review(streams, views)
    }

    /// If some rows follow a parent, the plan in which none does. Its resolvers show each join whole.
    fn unfollowed(&self) -> Option<Self> {
        self.views.iter().any(|view| view.depth() > 0).then(|| plan_with(&self.text, Joins::WhenRequested).0)
    }
}
