//! Diagnostics as a compiler prints them: the source line, a caret and a hint.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use anyhow::{Context, Result};
use sakia::config::{Config, read_text};
use sakia::deploy::audit;
use sakia::observe::logging::escape;
use sakia_rules::{Compiled, Diagnostic, Rules};
use sakia_source::Source;

use crate::output::note;

const CONTEXT_BYTES: usize = 500;

/// Errors and warnings in the order of the file. Empty if there are none.
pub fn render(name: &str, text: &str, compiled: &Compiled) -> String {
    render_all(name, text, &compiled.errors, &compiled.warnings)
}

pub fn render_all(name: &str, text: &str, errors: &[Diagnostic], warnings: &[Diagnostic]) -> String {
    let errors = errors.iter().map(|error| (Level::ERROR, error));
    let mut all: Vec<_> = errors.chain(warnings.iter().map(|warning| (Level::WARNING, warning))).collect();
    all.sort_by_key(|(_, diagnostic)| diagnostic.span.start);
    let rendered: Vec<_> =
        all.into_iter().map(|(level, diagnostic)| render_one(name, text, level, diagnostic)).collect();
    rendered.join("\n\n")
}

fn render_one(name: &str, text: &str, level: Level, diagnostic: &Diagnostic) -> String {
    let Diagnostic { message, hint, span, line, column } = diagnostic;
    // Only the first line of the span is shown, and only so much of it, since a whole file may be one line.
    let low = span.start.saturating_sub(CONTEXT_BYTES);
    let high = span.start + CONTEXT_BYTES;
    let low = text.floor_char_boundary(low);
    let high = text.ceil_char_boundary(high);
    let line_start = text[low..span.start].rfind('\n').map(|newline| low + newline + 1);
    let start = line_start.unwrap_or(low);
    let end = text[span.start..high].find('\n').map_or(high, |length| span.start + length);
    let marked = AnnotationKind::Primary.span(span.start - start..span.end.min(end) - start);
    let snippet = Snippet::source(&text[start..end]).line_start(*line).annotation(marked);
    let title = level.primary_title(escape(message));
    let group = match line_start.is_some() || low == 0 {
        true => title.element(snippet.path(name)),
        // The renderer would count columns from the cut.
        false => title.element(Origin::path(name).line(*line).char_column(*column)).element(snippet),
    };
    Renderer::plain().render(&[group.elements(hint.as_deref().map(|hint| Level::HELP.message(escape(hint))))])
}

#[derive(Debug, thiserror::Error)]
#[error("the rules in {0} are not valid, so nothing is deployed")]
pub struct Invalid(String);

/// Compiles rules that are to be deployed, and checks them against the config's source if it has one.
pub async fn compile(config: &Config, name: &str, text: &str) -> Result<Rules> {
    let source = config.source.as_ref().map(Source::connect);
    Ok(accept(name, text, audit::compile(source.as_ref(), text).await)?)
}

/// Prints errors and warnings on the way.
pub fn accept(name: &str, text: &str, compiled: Compiled) -> Result<Rules, Invalid> {
    if !compiled.errors.is_empty() || !compiled.warnings.is_empty() {
        note(render(name, text, &compiled) + "\n");
    }
    compiled.rules.ok_or_else(|| Invalid(name.into()))
}

/// Reads and compiles a file for a command that needs valid rules. Errors go to stderr.
pub fn load(path: &Path) -> Result<Rules> {
    let name = path.display().to_string();
    let text = read_text(path)?;
    let compiled = sakia_rules::compile(&text);
    if compiled.rules.is_none() {
        note(render(&name, &text, &compiled) + "\n");
    }
    compiled.rules.with_context(|| format!("{name} has {}", count(compiled.errors.len(), "error")))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_its_line_a_caret_and_a_hint() {
        let text =
            "config: {edition: 3}\nstreams:\n  é:\n    query: |\n      SELECT 'ü' AS id,\n      uper(a) AS a FROM t\n";
        let expected = "error: unknown function `uper`
 --> sync.yaml:6:7
  |
6 |       uper(a) AS a FROM t
  |       ^^^^
  |
  = help: did you mean `upper`?";
        assert_eq!(render("sync.yaml", text, &sakia_rules::compile(text)), expected);
    }

    #[test]
    fn a_long_line_is_cut_and_keeps_its_column() {
        let text = format!("{{bucket_definitions: {{}},{}oops: 1}}", " ".repeat(5000));
        let rendered = render("sync.yaml", &text, &sakia_rules::compile(&text));
        assert!(rendered.contains("sync.yaml:1:5025") && rendered.len() < 1500, "{rendered}");
    }

    #[test]
    fn every_cut_of_a_file_renders_without_control_characters() {
        let text = "config: {edition: 3}\nstreams:\n  \"日\\e\":\n    \"\\e[2J\": 1\n    query: \"SELECT\t'😀\u{1b}' FROM é\"\n";
        for (end, _) in text.char_indices() {
            let rendered = render("sync.yaml", &text[..end], &sakia_rules::compile(&text[..end]));
            assert!(rendered.contains("error") && !rendered.contains('\u{1b}'), "{rendered}");
        }
    }
}
