//! Rewrites what [`compile`](crate::compile()) refuses because it may leak or lose rows, and nothing else of the file.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    audit::Slip,
    compile::plan,
    diagnostic::{Diagnostic, Note, Notes, Span},
    miss::Meant,
    repair::{Alias, Capital, Loophole, Named, Splice, Subject, Usage},
    report::Report,
    schema::Sample,
    sql::quote,
};

/// Each is meant in lower case, however it is written.
const OWN_NAMES: [&str; 4] = ["id", "_id", "_table_suffix", "user_id"];

pub struct Fixed {
    pub text: String,
    /// The choices that someone should check, placed in the new text.
    pub guesses: Vec<Diagnostic>,
}

/// Each stage needs the one before it: fields are looked up in collections, and a guard repeats a claim's name.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Databases,
    Collections,
    Names,
    Slips,
    Cures,
    Claims,
}

/// A name takes the spelling that the samples have, or else keeps its capitals. A token that lacks a claim is refused.
/// The guard of each slip becomes what the documents suggest.
pub fn fix(text: &str, samples: &[Sample], slips: &[Slip]) -> Fixed {
    let mut draft = Draft { text: text.to_owned(), guesses: Vec::new() };
    let fields: Vec<_> = samples.iter().map(Sample::field_counts).collect();
    for stage in [Stage::Databases, Stage::Collections, Stage::Names, Stage::Slips, Stage::Cures, Stage::Claims] {
        let (_, Report { capitals, loopholes, cures, names, .. }) = plan(&draft.text);
        let mut splices = Vec::new();
        for (capital, subject) in capitals.values().filter(|(_, subject)| stage_of(subject) == stage) {
            let (spelling, guess) = choose(&capital.written, &known_names(subject, samples, &fields));
            splices.extend(respell(capital, &spelling));
            draft.guesses.extend(guess.map(|guess| Note::new(&capital.site.span, guess)));
        }
        for slip in slips.iter().filter(|_| stage == Stage::Slips) {
            for named in slip.places(&names) {
                let Some(splice) = mend(slip, named, &draft.text) else { continue };
                splices.push(splice);
                let guess = format!("`{}` is now `{}`, going by the documents", slip.name, slip.suggestion());
                draft.guesses.push(Note::new(&named.site.span, guess));
            }
        }
        splices.extend(cures.into_values().flatten().filter(|_| stage == Stage::Cures));
        for loophole in loopholes.values().filter(|_| stage == Stage::Claims) {
            splices.extend(guard(loophole));
            let claim = &loophole.claim;
            let note = Note::new(&loophole.site.span, format!("a token without `{claim}` no longer meets this"));
            draft.guesses.push(note.hint(format!("if it should, compare `ifnull({claim}, …)` instead")));
        }
        draft.apply(splices);
    }
    let mut guesses = Notes::default();
    draft.guesses.into_iter().for_each(|guess| guesses.add(guess));
    Fixed { guesses: guesses.locate(&draft.text), text: draft.text }
}

fn stage_of(subject: &Subject) -> Stage {
    match subject {
        Subject::Database => Stage::Databases,
        Subject::Collection(_) => Stage::Collections,
        Subject::Field(_) | Subject::Other => Stage::Names,
    }
}

/// `fields` goes with `samples`.
fn known_names<'s>(subject: &Subject, samples: &'s [Sample], fields: &[BTreeMap<&'s str, usize>]) -> BTreeSet<&'s str> {
    match subject {
        Subject::Database => samples.iter().map(|sample| sample.database.as_str()).collect(),
        Subject::Collection(pattern) => {
            let database = pattern.whole_database();
            let within = samples.iter().filter(|sample| database.matches(&sample.collection()));
            within.map(|sample| sample.name.as_str()).collect()
        }
        Subject::Field(pattern) => {
            let read = samples.iter().zip(fields).filter(|(sample, _)| pattern.matches(&sample.collection()));
            read.flat_map(|(_, fields)| fields.keys().copied()).collect()
        }
        Subject::Other => BTreeSet::new(),
    }
}

/// The spelling, and why it may be wrong.
fn choose(written: &str, known: &BTreeSet<&str>) -> (String, Option<String>) {
    let folded = written.to_lowercase();
    let alike: Vec<_> = known.iter().copied().filter(|name| name.to_lowercase() == folded).collect();
    match alike[..] {
        [only] => (only.to_owned(), None),
        [] if OWN_NAMES.contains(&folded.as_str()) => (folded, None),
        [] => (written.to_owned(), Some(format!("`{written}` now keeps its capitals; it was read as `{folded}`"))),
        _ => (written.to_owned(), Some(format!("`{written}` is kept, but the source has `{}`", alike.join("` and `")))),
    }
}

fn respell(Capital { site, written, alias }: &Capital, spelling: &str) -> Vec<Splice> {
    let name = Splice { span: site.span.clone(), text: site.escape(&quote(spelling)) };
    let alias_at = |at: usize, name: &str| Splice { span: at..at, text: site.escape(&format!(" AS {name}")) };
    match *alias {
        _ if spelling == written.to_lowercase() => vec![name],
        Alias::None => vec![name],
        Alias::KeepsName(at) => vec![name, alias_at(at, written)],
        Alias::GivesName(at) => vec![alias_at(at, &quote(spelling))],
    }
}

/// `None` if the cure takes more than another name in this place.
fn mend(slip: &Slip, Named { site, usage, .. }: &Named, text: &str) -> Option<Splice> {
    let key = |meant: &str| {
        let start = site.span.start + text[site.span.clone()].rfind(&slip.name)?;
        let is_plain = !meant.contains(['\'', '"', '\\', '[']);
        is_plain.then(|| Splice { span: start..start + slip.name.len(), text: meant.to_owned() })
    };
    match (&slip.meant, usage) {
        (Meant::Field(field), Usage::Key) => key(field),
        (Meant::Path, Usage::Key) if !text[site.span.clone()].contains('$') => key(&format!("$.{}", slip.name)),
        (Meant::Field(_), _) | (Meant::Path | Meant::Text, Usage::Value) => {
            Some(Splice { span: site.span.clone(), text: site.escape(&slip.suggestion()) })
        }
        _ => None,
    }
}

fn guard(Loophole { site, claim, is_reversed }: &Loophole) -> [Splice; 2] {
    let opening = if *is_reversed { format!("({claim} IS NULL OR ") } else { format!("({claim} IS NOT NULL AND ") };
    let Span { start, end } = site.span;
    [Splice { span: start..start, text: site.escape(&opening) }, Splice { span: end..end, text: ")".into() }]
}

struct Draft {
    text: String,
    guesses: Vec<Note>,
}

impl Draft {
    fn apply(&mut self, mut splices: Vec<Splice>) {
        splices.sort_by_key(|splice| splice.span.start);
        let mut text = String::with_capacity(self.text.len());
        let mut copied = 0;
        // Where each splice ends, in the old text and in the new.
        let mut ends = BTreeMap::from([(0, 0)]);
        for splice in splices {
            // Of two edits that overlap the first is made, and the next run finds whatever is left.
            if splice.span.start < copied {
                continue;
            }
            text += &self.text[copied..splice.span.start];
            text += &splice.text;
            copied = splice.span.end;
            ends.insert(copied, text.len());
        }
        self.text = text + &self.text[copied..];
        let moved = |at: usize| ends.range(..=at).next_back().map_or(at, |(old, new)| new + (at - old));
        self.guesses.iter_mut().for_each(|guess| guess.span = moved(guess.span.start)..moved(guess.span.end));
    }
}
