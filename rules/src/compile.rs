//! Rule text to [`Rules`].

use crate::{diagnostic::Diagnostic, file, overlap, plan, report::Report, rules::Rules};

pub struct Compiled {
    /// `None` exactly when there are errors.
    pub rules: Option<Rules>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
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
    (rules, report)
}

fn finish(rules: Rules, mut report: Report) -> Compiled {
    overlap::check(&rules, &mut report.warnings);
    let errors = report.errors.locate(&rules.text);
    let warnings = report.warnings.locate(&rules.text);
    Compiled { rules: errors.is_empty().then_some(rules), errors, warnings }
}
