//! Diagnostics as a compiler prints them: the source line, a caret and a hint.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, Result};
use sakia_rules::{Compiled, Diagnostic, Rules};

use crate::cli::output::note;
use crate::config::read_text;
use crate::logging::escape;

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

fn render_one(
    name: &str,
    text: &str,
    level: Level,
    Diagnostic { message, hint, span, line, .. }: &Diagnostic,
) -> String {
    // Only the first line of the span is shown, and the renderer need not read the rest of the file.
    let start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[span.start..].find('\n').map_or(text.len(), |length| span.start + length);
    let marked = AnnotationKind::Primary.span(span.start - start..span.end.min(end) - start);
    let snippet = Snippet::source(&text[start..end]).line_start(*line).path(name).annotation(marked);
    let help = hint.as_deref().map(|hint| Level::HELP.message(escape(hint)));
    Renderer::plain().render(&[level.primary_title(escape(message)).element(snippet).elements(help)])
}

/// Reads and compiles a file for a command that needs valid rules. Errors go to stderr.
pub fn load(path: &Path) -> Result<Rules> {
    let (name, text) = (path.display().to_string(), read_text(path)?);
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
    fn every_cut_of_a_file_renders_without_control_characters() {
        let text = "config: {edition: 3}\nstreams:\n  \"日\\e\":\n    \"\\e[2J\": 1\n    query: \"SELECT\t'😀\u{1b}' FROM é\"\n";
        for (end, _) in text.char_indices() {
            let rendered = render("sync.yaml", &text[..end], &sakia_rules::compile(&text[..end]));
            assert!(rendered.contains("error") && !rendered.contains('\u{1b}'), "{rendered}");
        }
    }
}
