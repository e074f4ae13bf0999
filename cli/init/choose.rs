//! Has a person name the collections whose proposed rules go live: by flags, or by answers on a terminal.

use std::io::{IsTerminal, stderr, stdin};

use anyhow::{Context, Result, anyhow};
use sakia::observe::logging::escape;
use sakia::propose::{Choice, Finding, Proposal};

use crate::output::{note, print};

const QUESTIONS: [(Choice, &str); 3] = [
    (Choice::Sync, "Which should sync to the readers shown?"),
    (Choice::Public, "Which should every signed-in user read in full?"),
    (Choice::Write, "Which may the writers shown change?"),
];

#[derive(clap::Args)]
pub struct Named {
    /// Sync these collections, each document to the users that it seems to belong to
    #[arg(long, value_name = "NAMES", requires = "from")]
    sync: Vec<String>,
    /// Sync every document of these collections to every signed-in user
    #[arg(long, value_name = "NAMES", requires = "from")]
    public: Vec<String>,
    /// Sync these collections, and let devices write them
    #[arg(long, value_name = "NAMES", requires = "from")]
    write: Vec<String>,
}

impl Named {
    pub fn choose(&self, proposal: &mut Proposal) -> Result<()> {
        for (index, finding) in proposal.findings.iter().enumerate() {
            print(describe(index + 1, finding));
        }
        print("");
        let flags = [
            ("--sync", Choice::Sync, &self.sync),
            ("--public", Choice::Public, &self.public),
            ("--write", Choice::Write, &self.write),
        ];
        if flags.iter().all(|(_, _, lists)| lists.is_empty()) && stdin().is_terminal() && stderr().is_terminal() {
            note("These are guesses from names. Answer with names or numbers, or with Enter alone for none.");
            return QUESTIONS.into_iter().try_for_each(|(choice, question)| ask(proposal, choice, question));
        }
        for (flag, choice, lists) in flags {
            let names: Vec<_> = lists.iter().flat_map(|list| names_in(list, proposal)).collect();
            proposal.choose(choice, &names).map_err(|why| anyhow!("{flag}: {why}"))?;
        }
        Ok(())
    }
}

/// Asks again until the answer can be taken. A question that no collection could answer is left out.
fn ask(proposal: &mut Proposal, choice: Choice, question: &str) -> Result<()> {
    let is_open = |finding: &&Finding| {
        finding.allows(choice).is_ok()
            && match choice {
                Choice::Sync => true,
                Choice::Public => !finding.is_synced(),
                Choice::Write => finding.is_synced(),
            }
    };
    let open: Vec<_> = proposal.findings.iter().filter(is_open).map(|finding| escape(&finding.collection)).collect();
    if open.is_empty() {
        return Ok(());
    }
    let question = format!("\n{question} ({})", open.join(", "));
    let numbered: Vec<_> = proposal.findings.iter().map(|finding| finding.collection.clone()).collect();
    loop {
        note(&question);
        let answer = stdin().lines().next().context("the questions were not answered")??;
        let names = names_in(&answer, proposal).into_iter().map(|name| {
            let by_number = name.parse().ok().and_then(|number: usize| numbered.get(number.checked_sub(1)?));
            by_number.filter(|_| proposal.find(name).is_none()).map_or(name, String::as_str)
        });
        match proposal.choose(choice, &names.collect::<Vec<_>>()) {
            Ok(()) => return Ok(()),
            Err(why) => note(format!("Try again: {}.", escape(&why))),
        }
    }
}

/// Commas and spaces part the names, unless they are part of one.
fn names_in<'a>(list: &'a str, proposal: &Proposal) -> Vec<&'a str> {
    let is_name = |text: &str| proposal.find(text).is_some();
    if is_name(list) {
        return vec![list];
    }
    let parts = list.split(',').map(str::trim);
    parts.flat_map(|part| if is_name(part) { vec![part] } else { part.split_whitespace().collect() }).collect()
}

fn describe(number: usize, finding: &Finding) -> String {
    let mut facts = vec![
        ("Readers", finding.readers.clone().unwrap_or_else(|why| format!("none proposed, since {why}"))),
        ("Columns", finding.columns.join(", ")),
        ("Left out", finding.left_out.join(", ")),
    ];
    match &finding.writes {
        Ok(rule) => facts.extend([("Writers", rule.condition.clone()), ("They set", rule.columns.join(", "))]),
        Err(why) => facts.push(("Writers", format!("none proposed, since {why}"))),
    }
    facts.extend(finding.caution.map(|caution| ("Take care", caution.to_owned())));
    let lines = facts.iter().filter(|(_, text)| !text.is_empty());
    let lines: String = lines.map(|(label, text)| format!("\n   {label:<10} {}", escape(text))).collect();
    format!("\n{number}. {}{lines}", escape(&finding.collection))
}

/// What is live in the file named `rules`.
pub fn describe_choices(proposal: &Proposal, rules: &str) -> String {
    let live = proposal.findings.iter().filter(|finding| finding.is_synced()).map(|finding| {
        let readers = if finding.is_public() { "synced to every signed-in user" } else { "synced to its readers" };
        let writing = if finding.is_writable() { "writable" } else { "read-only" };
        format!("\n  {}: {readers}, {writing}", escape(&finding.collection))
    });
    match live.collect::<String>().as_str() {
        "" => format!(
            "\nNo collection was named, so nothing syncs yet. Uncomment what you want in {rules}.\nIn a script, name \
             collections with --sync, --public and --write."
        ),
        live => format!("{live}\n\nThe rest is commented out. Read {rules} before real users sign in."),
    }
}
