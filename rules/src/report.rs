//! All that is found wrong with a rule file.

use std::collections::BTreeMap;

use crate::{
    diagnostic::{Note, Notes},
    repair::{Capital, Loophole, Named, Splice, Subject},
};

pub(crate) const FIX: &str = "`sakia rules fix FILE` rewrites the file";

#[derive(Default)]
pub(crate) struct Report {
    pub errors: Notes,
    /// Errors in new rules, and warnings in stored ones.
    pub refusals: Notes,
    pub warnings: Notes,
    /// By their place in the file, since a CTE or a YAML alias is looked at once for each use.
    pub capitals: BTreeMap<usize, (Capital, Subject)>,
    pub loopholes: BTreeMap<(usize, String), Loophole>,
    /// The edits that mend each refusal which has only one cure.
    pub cures: BTreeMap<usize, Vec<Splice>>,
    /// By their place and their text. A slip that only the data shows is reported and mended at these.
    pub names: BTreeMap<(usize, String), Named>,
}

impl Report {
    pub fn refuse_capital(&mut self, capital: Capital, subject: Subject) {
        let written = &capital.written;
        let folded = written.to_lowercase();
        let message = format!("`{written}` has capitals but no quotes: write either `\"{written}\"` or `{folded}`");
        let hint = format!("without quotes it means `{folded}`, which can leak or lose rows; {FIX}");
        self.refusals.add(Note::new(&capital.site.span, message).hint(hint));
        self.capitals.entry(capital.site.span.start).or_insert((capital, subject));
    }

    pub fn refuse_loophole(&mut self, loophole: Loophole) {
        let claim = &loophole.claim;
        let message = format!(
            "a token without the claim would meet this: add `{claim} IS NOT NULL AND` to refuse such a token, \
             or `{claim} IS NULL OR` to admit it"
        );
        let hint = format!("`ifnull({claim}, …)` gives the claim a default; {FIX} to refuse the token");
        self.refusals.add(Note::new(&loophole.site.span, message).hint(hint));
        self.loopholes.insert((loophole.site.span.start, claim.clone()), loophole);
    }
}
