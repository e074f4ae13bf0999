//! A client's request, as the arguments of a command give it.

use anyhow::{Context, Result};
use sakia::observe::logging::escape;
use sakia_rules::{Rules, Subscription};
use serde_json::{Map, Value};

use crate::output::note;

pub type Object = Map<String, Value>;

pub fn parse_object(text: &str) -> Result<Object, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"expected a JSON object, such as '{{"sub":"ann"}}' ({error})"#))
}

pub fn subscription(rules: &Rules, text: &str) -> Result<Subscription> {
    // A stream's name may hold `=` too.
    let is_stream = |name: &str| rules.streams().iter().any(|stream| stream.name == name);
    let ends = || text.match_indices('=').map(|(at, _)| at).chain([text.len()]);
    let end = ends().rfind(|end| is_stream(&text[..*end])).or_else(|| ends().next()).unwrap_or(text.len());
    let stream = text[..end].to_owned();
    if !is_stream(&stream) {
        note(format!("warning: the rules have no stream `{}`", escape(&stream)));
    }
    let parameters = text.get(end + 1..).map(parse_object).transpose().map_err(anyhow::Error::msg);
    let parameters = parameters.with_context(|| format!("the parameters of --subscribe {stream}"))?;
    Ok(Subscription { stream, parameters, priority: None })
}
