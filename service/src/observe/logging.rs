//! One line for each event, as text or JSON. Documents and tokens reach the log, so no value can start a new line
//! or steer a terminal.

use std::borrow::Cow;
use std::fmt::{Debug, Write as _};
use std::io::Write as _;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry, reload};

static USES_STDOUT: AtomicBool = AtomicBool::new(false);
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logging {
    pub level: Level,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// The service logs to stdout. Other commands keep that for their result, and log to stderr.
pub fn use_stdout() {
    USES_STDOUT.store(true, Ordering::Relaxed);
}

/// The first call decides. Until then nothing is logged.
pub fn configure(logging: Logging) {
    FILTER.get_or_init(|| {
        let (filter, handle) = reload::Layer::new(targets(logging.level));
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(logging.format)).ok();
        handle
    });
}

pub fn set_level(level: Level) {
    if let Some(filter) = FILTER.get() {
        filter.reload(targets(level)).ok();
    }
}

fn targets(level: Level) -> Targets {
    // What goes wrong in a library comes back as an error, which is logged once, with its context.
    Targets::new().with_default(Level::ERROR).with_target("sakia", level)
}

/// Spells out control characters, and those that reorder text.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

impl<S: Subscriber> Layer<S> for Format {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = EventFields::default();
        event.record(&mut fields);
        let line = self.line(jiff::Timestamp::now(), *event.metadata().level(), fields.0);
        // A closed log pipe must not stop the service.
        let _ = match USES_STDOUT.load(Ordering::Relaxed) {
            true => std::io::stdout().write_all(line.as_bytes()),
            false => std::io::stderr().write_all(line.as_bytes()),
        };
    }
}

impl Format {
    fn line(self, time: jiff::Timestamp, level: Level, mut fields: Map<String, Value>) -> String {
        let (time, level) = (format!("{time:.3}"), level.as_str().to_ascii_lowercase());
        if self == Format::Json {
            fields.extend([("level".into(), level.into()), ("timestamp".into(), time.into())]);
            return format!("{}\n", Value::Object(fields));
        }
        let message = fields.shift_remove("message").unwrap_or_default();
        let mut line = format!("{time} {level:5} {}", message.as_str().unwrap_or_default());
        for (name, value) in fields {
            let _ = write!(line, " {name}={value}");
        }
        format!("{}\n", escape(&line))
    }
}

#[derive(Default)]
struct EventFields(Map<String, Value>);

impl Visit for EventFields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name().into(), format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name().into(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(format: Format) -> String {
        let fields = json!({ "message": "skipped a\nerror \u{1b}[2J", "id": "x\u{202E}", "count": 2 });
        format.line(jiff::Timestamp::UNIX_EPOCH, Level::WARN, fields.as_object().unwrap().clone())
    }

    #[test]
    fn text_cannot_forge_a_line_or_steer_a_terminal() {
        let expected = r#"1970-01-01T00:00:00.000Z warn  skipped a\nerror \u{1b}[2J id="x\u{202e}" count=2"#;
        assert_eq!(line(Format::Text), format!("{expected}\n"));
    }

    #[test]
    fn json_is_one_line_with_level_message_and_timestamp() {
        let line = line(Format::Json);
        assert_eq!(line.lines().count(), 1);
        let parsed: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(parsed["level"], "warn");
        assert_eq!(parsed["message"], "skipped a\nerror \u{1b}[2J");
        assert_eq!(parsed["timestamp"], "1970-01-01T00:00:00.000Z");
        assert_eq!(parsed["count"], 2);
    }
}
