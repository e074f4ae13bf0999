//! What commands print. A reader that has gone away, as `head` does, is no error.

use std::fmt::Display;
use std::io::Write;

use serde::Serialize;

/// A line of the result, to stdout.
pub fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn print_json(value: &impl Serialize) {
    print(serde_json::to_string_pretty(value).expect("reports are plain data"));
}

/// A line for whoever is watching, to stderr.
pub fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

pub fn print_error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    note(format!("error: {}", message.lines().map(crate::logging::escape).collect::<Vec<_>>().join("\n")));
}
