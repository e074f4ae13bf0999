//! The progress of long work: a bar on a terminal, and plain lines elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::output::note;

const LINE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Progress {
    bar: ProgressBar,
    last_line: Option<(Instant, String)>,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is well formed");
        Self { bar: ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear), last_line: None }
    }

    /// A new stage gets a line at once, and a new detail only now and then.
    pub fn show(&mut self, stage: &str, detail: &str, done: u64, total: u64) {
        let line = format!("{stage}{detail}");
        if !self.bar.is_hidden() {
            self.bar.set_length(total.max(1));
            self.bar.set_position(done);
            self.bar.set_message(line);
            return;
        }
        let is_due = |(at, last): &(Instant, String)| {
            !last.starts_with(stage) || (at.elapsed() > LINE_INTERVAL && *last != line)
        };
        if self.last_line.as_ref().is_none_or(is_due) {
            note(&line);
            self.last_line = Some((Instant::now(), line));
        }
    }
}
