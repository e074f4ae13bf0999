//! The config's values, with `!env`, `!file` and merge keys resolved.
//!
//! A scalar stays text until its key says what it is. So `"8080"` is a port, and `0123` a password with its zero.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sakia_rules::yaml::{self, Content, Scalar, Yaml};

use super::environment::Environment;
use super::text::read_text;

#[derive(Clone)]
pub struct Node {
    pub line: Option<usize>,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    /// `origin` names the variable or file that the text came from, if the config does not hold it.
    Scalar {
        text: String,
        origin: Option<String>,
    },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Value {
    fn literal(text: String) -> Self {
        Self::Scalar { text, origin: None }
    }

    /// For messages, which must not show what may be a secret.
    pub fn shape(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Scalar { .. } => "a single value",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
        }
    }
}

impl Node {
    /// Every scalar becomes a JSON string.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, .. } => text.as_str().into(),
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Map(entries) => entries.iter().map(|(key, node)| (key, node.to_json())).collect(),
        }
    }

    fn from_json(json: serde_json::Value) -> Self {
        let value = match json {
            serde_json::Value::Null => Value::Null,
            serde_json::Value::String(text) => Value::literal(text),
            serde_json::Value::Array(items) => Value::List(items.into_iter().map(Node::from_json).collect()),
            serde_json::Value::Object(entries) => {
                Value::Map(entries.into_iter().map(|(key, json)| (key, Node::from_json(json))).collect())
            }
            other => Value::literal(other.to_string()),
        };
        Self { line: None, value }
    }
}

/// `folder` is what the paths of `!file` are relative to.
pub fn parse(text: &str, folder: &Path, environment: Environment) -> Result<Node> {
    let error = match yaml::parse_with_tags(text, &["env", "file"]) {
        Ok(root) => return Resolver { folder, environment }.node(&root.context("it is empty")?),
        Err(error) => error,
    };
    // Nearly all JSON is YAML, which gives line numbers. The rest has surrogate pairs or tabs.
    if error.message.starts_with("malformed")
        && let Ok(json) = serde_json::from_str(text)
    {
        return Ok(Node::from_json(json));
    }
    match &error.hint {
        Some(hint) => bail!("{error}: {hint}"),
        None => bail!("{error}"),
    }
}

struct Resolver<'a> {
    folder: &'a Path,
    environment: Environment<'a>,
}

impl Resolver<'_> {
    fn node(&self, yaml: &Yaml) -> Result<Node> {
        let value = match &*yaml.content {
            Content::Scalar(scalar) => self.scalar(scalar).with_context(|| format!("line {}", yaml.line))?,
            Content::List(items) => Value::List(items.iter().map(|item| self.node(item)).collect::<Result<_>>()?),
            Content::Map(pairs) => self.map(pairs)?,
        };
        Ok(Node { line: Some(yaml.line), value })
    }

    fn map(&self, pairs: &[(Yaml, Yaml)]) -> Result<Value> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        for (key, value) in pairs {
            let line = key.line;
            let Content::Scalar(Scalar { text: key, .. }) = &*key.content else {
                bail!("line {line}: a key must be plain text: put a value with {{ or [ in quotes");
            };
            ensure!(
                !key.contains('\u{A0}'),
                "line {line}: it has a no-break space, as text copied from a web page does: use plain spaces"
            );
            // To the YAML library, `a` and `"a"` are two keys.
            ensure!(seen.insert(key), "line {line}: `{key}` is given twice");
            match self.node(value)?.value {
                Value::Map(inherited) if key == "<<" => merged = inherited,
                value => entries.push((key.clone(), Node { line: Some(line), value })),
            }
        }
        entries.extend(merged.into_iter().filter(|(key, _)| !seen.contains(key)));
        Ok(Value::Map(entries))
    }

    fn scalar(&self, scalar: &Scalar) -> Result<Value> {
        match scalar.tag() {
            Some("env") => self.variable(&scalar.text),
            Some(_) => self.file(&scalar.text),
            None if matches!(scalar.plain(), Some("" | "~" | "null" | "Null" | "NULL")) => Ok(Value::Null),
            None => Ok(Value::literal(scalar.text.clone())),
        }
    }

    fn variable(&self, reference: &str) -> Result<Value> {
        let (name, cast) = reference.split_once("::").unwrap_or((reference, "string"));
        ensure!(name.starts_with("PS_"), "!env reads only variables that start with PS_: rename {name}");
        let text = (self.environment)(name).with_context(|| format!("the environment variable {name} is not set"))?;
        let is_valid = match cast {
            "string" => true,
            "number" => text.trim().parse().is_ok_and(f64::is_finite),
            "boolean" => ["true", "false"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)),
            _ => bail!("!env has no cast ::{cast}: use ::string, ::number or ::boolean"),
        };
        ensure!(is_valid, "the environment variable {name} is not a {cast}");
        Ok(Value::Scalar { text, origin: Some(name.to_owned()) })
    }

    fn file(&self, path: &str) -> Result<Value> {
        // Whatever wrote the file most likely ended its line, which is no part of a password.
        let text = read_text(&self.folder.join(path))?.trim_end_matches('\n').to_owned();
        Ok(Value::Scalar { text, origin: Some(path.to_owned()) })
    }
}
