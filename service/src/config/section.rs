//! Typed reads of one map of the config.
//!
//! The keys that are asked for are the known keys, so no second list can drift. A message names the key, its line,
//! what was expected and what came. It repeats a value only where the key takes no secret and the file spells it out.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use super::tree::{Node, Value};

/// A year, which keeps sums of times far from overflow.
const SECONDS_MAX: f64 = 365.0 * 86_400.0;
/// Longer than any number or choice. More than this is text that has strayed from another key.
const SHOWN_BYTES_MAX: usize = 40;

/// When dropped, it warns of each key that nobody asked for.
pub struct Section<'a> {
    /// Empty, or ends in a dot.
    prefix: String,
    entries: &'a [(String, Node)],
    known: RefCell<Vec<&'static str>>,
    warnings: &'a RefCell<Vec<String>>,
}

impl<'a> Section<'a> {
    pub fn root(node: &'a Node, warnings: &'a RefCell<Vec<String>>) -> Result<Self> {
        match &node.value {
            Value::Map(entries) => Ok(Self { prefix: String::new(), entries, known: RefCell::default(), warnings }),
            other => {
                Err(anyhow!("it must be a map of keys such as `storage:` and `replication:`, not {}", other.shape()))
            }
        }
    }

    fn child(&self, name: &str, entries: &'a [(String, Node)]) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), entries, known: RefCell::default(), warnings: self.warnings }
    }

    fn find(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    fn describe(&self, key: &str, message: impl Display) -> String {
        let line = self.find(key).and_then(|node| node.line).map(|line| format!("line {line}: ")).unwrap_or_default();
        format!("{line}{}{key} {message}", self.prefix)
    }

    pub fn error(&self, key: &str, message: impl Display) -> Error {
        anyhow!(self.describe(key, message))
    }

    pub fn warn(&self, key: &str, message: impl Display) {
        self.warnings.borrow_mut().push(self.describe(key, message));
    }

    /// A key with no value counts as absent.
    fn get(&self, key: &'static str) -> Option<&'a Node> {
        self.known.borrow_mut().push(key);
        self.find(key).filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn has(&self, key: &'static str) -> bool {
        self.get(key).is_some()
    }

    /// Fails on a key that is most likely this one misspelt. It is for a key whose absence lets more clients in.
    pub fn refuse_misspelt(&self, key: &str) -> Result<()> {
        let is_misspelt = |own: &str| own != key && strsim::jaro_winkler(&own.to_lowercase(), key) > 0.85;
        match self.entries.iter().find(|(own, _)| !own.contains(':') && is_misspelt(own)) {
            Some((own, _)) => {
                Err(self.error(own, format!("is not a known key, and would check nothing: write `{key}`")))
            }
            None => Ok(()),
        }
    }

    /// Keys of the reference service that have nothing to act on here.
    pub fn accept(&self, keys: &[&'static str]) {
        self.known.borrow_mut().extend(keys);
    }

    /// An absent section reads as an empty one.
    pub fn section(&self, key: &'static str) -> Result<Self> {
        match self.get(key).map(|node| &node.value) {
            None => Ok(self.child(key, &[])),
            Some(Value::Map(entries)) => Ok(self.child(key, entries)),
            Some(other) => {
                Err(self.error(key, format!("must be a map, not {}: indent its keys below it", other.shape())))
            }
        }
    }

    pub fn maps(&self, key: &'static str) -> Result<&'a [Node]> {
        match self.get(key).map(|node| &node.value) {
            None => Ok(&[]),
            Some(Value::List(items)) if items.iter().all(|item| matches!(item.value, Value::Map(_))) => Ok(items),
            Some(Value::List(_)) => Err(self.error(key, "must be a list of maps, and has an entry that is no map")),
            Some(other) => {
                Err(self.error(key, format!("must be a list of maps, not {}: start each with `- `", other.shape())))
            }
        }
    }

    /// The only map of a list, if it has any.
    pub fn only(&self, key: &'static str) -> Result<Option<Self>> {
        match self.maps(key)? {
            [] => Ok(None),
            [Node { value: Value::Map(entries), .. }] => Ok(Some(self.child(&format!("{key}[0]"), entries))),
            _ => Err(self.error(key, "has several entries, and sakia supports one: run a service for each")),
        }
    }

    /// Empty text counts as absent, since that is how a variable is left out in a compose file.
    pub fn text(&self, key: &'static str) -> Result<Option<String>> {
        match self.get(key).map(|node| &node.value) {
            None => Ok(None),
            Some(Value::Scalar { text, .. }) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(other) => Err(self.error(key, format!("must be a single value, not {}", other.shape()))),
        }
    }

    /// Text in which outer white space, such as the newline that ends a mounted secret, means nothing.
    pub fn word(&self, key: &'static str) -> Result<Option<String>> {
        Ok(self.text(key)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// A list of words, or one alone.
    pub fn words(&self, key: &'static str) -> Result<Vec<String>> {
        let items = match self.get(key) {
            None => &[],
            Some(Node { value: Value::List(items), .. }) => items.as_slice(),
            Some(node) => std::slice::from_ref(node),
        };
        let mut words = Vec::new();
        for item in items {
            match &item.value {
                Value::Scalar { text, .. } if !text.trim().is_empty() => words.push(text.trim().to_owned()),
                Value::Scalar { .. } | Value::Null => self.warn(key, "has an empty entry, which is left out"),
                other => {
                    let found = other.shape();
                    let cure = "put an entry with `: ` in quotes";
                    return Err(self.error(key, format!("must be a list of texts, and holds {found}: {cure}")));
                }
            }
        }
        Ok(words)
    }

    /// For keys whose value is no secret.
    pub fn parse<T>(
        &self,
        key: &'static str,
        what: impl Display,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(word) = self.word(key)? else { return Ok(None) };
        match parse(&word) {
            Some(value) => Ok(Some(value)),
            None => Err(self.error(key, format!("must be {what}, not {}", self.shown(key, &word)))),
        }
    }

    fn shown(&self, key: &str, word: &str) -> String {
        match self.find(key).map(|node| &node.value) {
            Some(Value::Scalar { origin: Some(origin), .. }) => format!("what {origin} holds"),
            _ if word.len() > SHOWN_BYTES_MAX || word.contains([' ', '@']) => "a longer text".to_owned(),
            _ => format!("`{word}`"),
        }
    }

    pub fn choice<T: Copy>(&self, key: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parse(key, one_of(choices), |word| choose(word, choices))
    }

    pub fn flag(&self, key: &'static str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    pub fn integer<T: TryFrom<u64>>(&self, key: &'static str, range: RangeInclusive<u64>) -> Result<Option<T>> {
        self.parse(key, format!("a whole number from {} to {}", range.start(), range.end()), |word| {
            // Through a float, since YAML and JSON also write a whole number as 1e4 or 200.0.
            let number = word.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && *number >= 0.0)? as u64;
            range.contains(&number).then(|| number.try_into().ok())?
        })
    }

    pub fn seconds(&self, key: &'static str) -> Result<Option<Duration>> {
        self.parse(key, format!("a number of seconds from 0 to {SECONDS_MAX}"), |word| {
            word.parse().ok().filter(|seconds| (0.0..=SECONDS_MAX).contains(seconds)).map(Duration::from_secs_f64)
        })
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        let known = self.known.borrow();
        for (key, _) in self.entries.iter().filter(|(key, _)| !known.contains(&key.as_str())) {
            // With no space after its colon, `password:secret` is one key.
            if let Some((name, _)) = key.split_once(':') {
                self.warn(name, "is ignored: put a space after its colon");
                continue;
            }
            let nearest = known.iter().map(|name| (strsim::jaro_winkler(&key.to_lowercase(), name), name));
            match nearest.max_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, name)) => {
                    self.warn(key, format!("is not a known key and is ignored; the nearest is `{name}`"))
                }
                None => self.warn(key, "is not a known key and is ignored"),
            }
        }
    }
}

pub fn choose<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, value)| value)
}

pub fn one_of<T>(choices: &[(&str, T)]) -> String {
    format!("one of {}", choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", "))
}
