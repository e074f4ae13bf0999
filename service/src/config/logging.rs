//! The section `system.logging`, and the variables that override it.

use anyhow::{Context, Result};
use tracing::Level;

use super::environment::Environment;
use super::section::{Section, choose, one_of};
use crate::observe::logging::{Format, Logging};

pub fn read(section: &Section, environment: Environment) -> Result<Logging> {
    let levels = [
        ("error", Level::ERROR),
        ("warn", Level::WARN),
        ("info", Level::INFO),
        ("http", Level::INFO),
        ("verbose", Level::DEBUG),
        ("debug", Level::DEBUG),
        ("silly", Level::TRACE),
    ];
    let formats = [("text", Format::Text), ("json", Format::Json)];
    let is_production = environment("NODE_ENV").is_some_and(|mode| mode == "production");
    Ok(Logging {
        level: overridden(section.choice("level", &levels)?, "PS_LOG_LEVEL", &levels, environment)?
            .unwrap_or(Level::INFO),
        format: overridden(section.choice("format", &formats)?, "PS_LOG_FORMAT", &formats, environment)?
            .unwrap_or(if is_production { Format::Json } else { Format::Text }),
    })
}

fn overridden<T: Copy>(
    value: Option<T>,
    variable: &str,
    choices: &[(&str, T)],
    environment: Environment,
) -> Result<Option<T>> {
    match environment(variable).filter(|word| !word.is_empty()) {
        Some(word) => choose(word.trim(), choices)
            .map(Some)
            .with_context(|| format!("{variable} must be {}, not {word:?}", one_of(choices))),
        None => Ok(value),
    }
}
