//! YAML or JSON text to a tree, with `!env` filled in.
//!
//! A scalar stays text until its key says what it is. So `"8080"` is a port, and `0123` a password with its zero.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

const DEPTH_MAX: usize = 32;
/// Counts each use of an alias in full, which stops a small file from expanding to gigabytes.
const NODES_MAX: usize = 100_000;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone)]
pub struct Node {
    pub line: Option<usize>,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    /// Every scalar becomes a JSON string.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Map(entries) => entries.iter().map(|(key, node)| (key, node.to_json())).collect(),
        }
    }

    fn from_json(json: serde_json::Value) -> Self {
        let value = match json {
            serde_json::Value::Null => Value::Null,
            serde_json::Value::String(text) => Value::Scalar(text),
            serde_json::Value::Array(items) => Value::List(items.into_iter().map(Node::from_json).collect()),
            serde_json::Value::Object(entries) => {
                Value::Map(entries.into_iter().map(|(key, json)| (key, Node::from_json(json))).collect())
            }
            other => Value::Scalar(other.to_string()),
        };
        Self { line: None, value }
    }
}

pub fn parse(text: &str, environment: Environment) -> Result<Node> {
    let mut reader =
        Reader { parser: Parser::new_from_str(text), text, environment, anchors: HashMap::new(), nodes: 0 };
    // Nearly all JSON is YAML, which gives line numbers. The rest has surrogate pairs or tabs.
    reader.document().or_else(|error| serde_json::from_str(text).map(Node::from_json).map_err(|_| error))
}

/// For a syntax error. The parser often notices one only on the line after it.
fn cure(text: &str, line: usize) -> &'static str {
    let causes = [
        ("```", "remove the Markdown fence"),
        ("\u{A0}", "replace each no-break space with a plain one"),
        ("\t", "indent with spaces, not tabs"),
        (" // ", "start a comment with #, not //"),
    ];
    let near: String = text.lines().take(line).skip(line.saturating_sub(2)).flat_map(|line| [" ", line]).collect();
    causes.iter().find(|(sign, _)| near.contains(sign)).map_or("check the indentation and quotes", |(_, cure)| cure)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    environment: Environment<'a>,
    /// Each anchored node and its size.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            None => Ok((Event::StreamEnd, 0)),
            Some(Err(error)) => {
                let line = error.marker().line();
                let cure = cure(self.text, line);
                Err(anyhow!("line {line}: this is not valid YAML or JSON ({}): {cure}", error.info()))
            }
        }
    }

    fn document(&mut self) -> Result<Node> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (Event::StreamEnd, _) => return root.context("it is empty"),
                (event, line) => {
                    let node = self.node(event, line, 0)?;
                    if !matches!(node.value, Value::Null) {
                        ensure!(root.is_none(), "line {line}: a second YAML document starts here: remove the `---`");
                        root = Some(node);
                    }
                }
            }
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node> {
        ensure!(depth < DEPTH_MAX, "line {line}: it is nested more than {DEPTH_MAX} deep");
        ensure!(self.nodes < NODES_MAX, "line {line}: it has more than {NODES_MAX} values");
        let before = self.nodes;
        self.nodes += 1;
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let found = self.anchors.get(&anchor);
                let (node, size) = found.with_context(|| format!("line {line}: an alias is inside its own anchor"))?;
                self.nodes += size;
                return Ok(node.clone());
            }
            Event::Scalar(text, style, anchor, tag) => {
                (self.scalar(&text, style, tag.as_deref()).with_context(|| format!("line {line}"))?, anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            _ => bail!("line {line}: a value is missing"),
        };
        let node = Node { line: Some(line), value };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - before));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value> {
        // A look-up takes the first match, so merged entries go last.
        let (mut entries, mut merged) = (Vec::<(String, Node)>::new(), Vec::new());
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), line) => (key.into_owned(), line),
                (_, line) => bail!("line {line}: a key must be plain text: put a value with {{ or [ in quotes"),
            };
            ensure!(
                !key.contains('\u{A0}'),
                "line {line}: it has a no-break space, as text copied from a web page does: use plain spaces"
            );
            let (event, value_line) = self.next()?;
            match self.node(event, value_line, depth + 1)?.value {
                Value::Map(inherited) if key == "<<" => merged.extend(inherited),
                value => {
                    ensure!(
                        entries.iter().all(|(other, _)| *other != key),
                        "line {line}: `{key}` is set twice: keep one"
                    );
                    entries.push((key, Node { line: Some(line), value }));
                }
            }
        }
        entries.extend(merged);
        Ok(Value::Map(entries))
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
        match tag {
            Some(tag) if tag.suffix == "env" => self.variable(text).map(Value::Scalar),
            // The tag is not printed: it may be a password that starts with `!`.
            Some(tag) if !tag.is_yaml_core_schema() => {
                bail!("the only tag is !env: put a value that starts with ! in quotes")
            }
            None if style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") => {
                Ok(Value::Null)
            }
            _ => Ok(Value::Scalar(text.to_owned())),
        }
    }

    fn variable(&self, reference: &str) -> Result<String> {
        let (name, cast) = reference.split_once("::").unwrap_or((reference, "string"));
        ensure!(name.starts_with("PS_"), "!env reads only variables that start with PS_: rename {name}");
        let value = (self.environment)(name).with_context(|| format!("the environment variable {name} is not set"))?;
        let is_valid = match cast {
            "string" => true,
            "number" => value.trim().parse().is_ok_and(f64::is_finite),
            "boolean" => ["true", "false"].iter().any(|word| value.trim().eq_ignore_ascii_case(word)),
            _ => bail!("!env has no cast ::{cast}: use ::string, ::number or ::boolean"),
        };
        ensure!(is_valid, "the environment variable {name} is not a {cast}");
        Ok(value)
    }
}
