//! What commands print. A reader that has gone away, as `head` does, is no error.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use sakia::observe::logging::escape;
use serde::Serialize;

/// A line of the result, to stdout.
pub fn print(line: impl Display) {
    print_exactly(&format!("{line}\n"));
}

/// Adds nothing, so that a file comes back as it went in.
pub fn print_exactly(text: &str) {
    let mut stdout = std::io::stdout();
    if let Err(error) = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        note(format!("error: cannot write the output: {error}"));
        std::process::exit(1);
    }
}

pub fn print_json(value: &impl Serialize) {
    print(serde_json::to_string_pretty(value).expect("reports are plain data"));
}

/// A line for whoever is watching, to stderr.
pub fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Asks a question to which the answer is no unless it is yes.
pub fn is_confirmed(question: &str) -> std::io::Result<bool> {
    note(format!("{question} [y/N]"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub fn print_error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    note(format!("error: {}", message.lines().map(escape).collect::<Vec<_>>().join("\n")));
}

pub fn ago(now_ms: i64, then_ms: i64) -> String {
    format!("{} ago", HumanDuration(Duration::from_millis((now_ms - then_ms).max(0) as u64)))
}

/// The progress of scans.
pub fn share(scanned: u64, estimated: u64) -> String {
    format!(
        "{}% ({} of about {} documents)",
        scanned * 100 / estimated.max(1),
        HumanCount(scanned),
        HumanCount(estimated)
    )
}
