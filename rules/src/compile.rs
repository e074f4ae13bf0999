//! Rule text to [`Rules`].

use crate::{diagnostic::Diagnostic, file, overlap, plan, report::Report, rules::Rules, self_grants};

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
    let (rules, mut report) = plan(text);
    report.warnings.absorb(&mut report.refusals);
    finish(rules, report)
}

pub(crate) fn plan(text: &str) -> (Rules, Report) {
    let mut report = Report::default();
    let file = file::read(text, &mut report);
    let rules = plan::rules(text, &file, &mut report);
    self_grants::check(&rules, file.writes.as_deref().unwrap_or_default(), &mut report.refusals);
    (rules, report)
}

fn finish(rules: Rules, mut report: Report) -> Compiled {
    overlap::check(&rules, &mut report.warnings);
    let errors = report.errors.locate(&rules.text);
    let warnings = report.warnings.locate(&rules.text);
    Compiled { rules: errors.is_empty().then_some(rules), errors, warnings }
}
