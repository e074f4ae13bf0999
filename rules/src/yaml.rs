//! YAML text to a tree that remembers where each value came from. Rule files and the service's config both use it.
//!
//! `saphyr` builds the tree. What is here bounds its size, turns its positions into bytes and words its errors.

use std::collections::HashMap;

use saphyr::{MarkedYaml, YamlData, YamlLoader};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, SpannedEventReceiver, Tag};

use crate::diagnostic::{Diagnostic, Note, Notes, Span};

const FILE_BYTES_MAX: usize = 2 << 20;
const DEPTH_MAX: usize = 32;
/// The size of all that anchors and aliases copy, where a value weighs its text and `NODE_WEIGHT`.
const EXPANDED_BYTES_MAX: usize = 8 << 20;
const NODE_WEIGHT: usize = 16;

#[derive(Clone)]
pub struct Yaml {
    /// An alias has the place of its anchor's value, where the text is.
    pub span: Span,
    pub line: usize,
    pub content: Box<Content>,
}

#[derive(Clone)]
pub enum Content {
    Scalar(Scalar),
    List(Vec<Yaml>),
    Map(Vec<(Yaml, Yaml)>),
}

#[derive(Clone)]
pub struct Scalar {
    pub text: String,
    style: ScalarStyle,
    tag: Option<Tag>,
}

impl Scalar {
    /// The text, unless quotes or a tag rule out that it is a number, a boolean or null.
    pub fn plain(&self) -> Option<&str> {
        let is_tagged_text = self.tag.as_ref().is_some_and(|tag| tag.suffix == "str");
        (self.style == ScalarStyle::Plain && !is_tagged_text).then_some(&self.text)
    }

    /// The name of its tag, if that is one of those given to [`parse_with_tags`].
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_ref().filter(|tag| !tag.is_yaml_core_schema()).map(|tag| tag.suffix.as_str())
    }

    /// For each byte of the text, and for its end, the byte of the file that it came from. The parser only reports
    /// where a scalar starts, so this walks both in step: YAML changes nothing but white space and escapes.
    pub(crate) fn offsets(&self, file: &str, span: &Span) -> Vec<usize> {
        let is_quoted = matches!(self.style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
        let mut at = file.floor_char_boundary(span.start + usize::from(is_quoted));
        if matches!(self.style, ScalarStyle::Literal | ScalarStyle::Folded) {
            at += file[at..].find(['\n', '\r']).unwrap_or(0);
        }
        let mut offsets = Vec::with_capacity(self.text.len() + 1);
        for character in self.text.chars() {
            let mut width = 0;
            if !is_blank(character) {
                while let Some(blank) = self.blank_width(&file[at..]) {
                    at += blank;
                }
                width = match (self.style, &file.as_bytes()[at..]) {
                    (ScalarStyle::SingleQuoted, [b'\'', ..]) => 2,
                    (ScalarStyle::DoubleQuoted, [b'\\', b'x', ..]) => 4,
                    (ScalarStyle::DoubleQuoted, [b'\\', b'u', ..]) => 6,
                    (ScalarStyle::DoubleQuoted, [b'\\', b'U', ..]) => 10,
                    (ScalarStyle::DoubleQuoted, [b'\\', ..]) => 2,
                    _ => character.len_utf8(),
                };
            }
            offsets.extend((0..character.len_utf8()).map(|byte| at + byte.min(width)));
            at = file.ceil_char_boundary(at + width);
        }
        offsets.push(at);
        offsets
    }

    fn blank_width(&self, rest: &str) -> Option<usize> {
        match rest.as_bytes() {
            [b'\\', b'n' | b't' | b'r' | b' ' | b'\t' | b'\n' | b'\r', ..]
                if self.style == ScalarStyle::DoubleQuoted =>
            {
                Some(2)
            }
            _ => rest.starts_with(is_blank).then_some(1),
        }
    }
}

fn is_blank(character: char) -> bool {
    matches!(character, ' ' | '\t' | '\n' | '\r')
}

/// Reads a rule file.
pub(crate) fn parse(file: &str) -> Result<Yaml, Note> {
    let empty = || Note::new(&(0..0), "the file is empty").hint("start with `config: {edition: 3}` and `streams:`");
    load(file, &[])?.ok_or_else(empty)
}

/// Reads a file whose scalars may have one of `tags`. Gives `None` if it is empty. No error repeats a value.
pub fn parse_with_tags(file: &str, tags: &[&str]) -> Result<Option<Yaml>, Diagnostic> {
    load(file, tags).map_err(|note| {
        let mut notes = Notes::default();
        notes.add(note);
        notes.locate(file).remove(0)
    })
}

fn load(file: &str, tags: &[&str]) -> Result<Option<Yaml>, Note> {
    if file.len() > FILE_BYTES_MAX {
        return Err(Note::new(&(0..0), format!("the file is larger than the limit of {} MiB", FILE_BYTES_MAX >> 20)));
    }
    if let Some(at) = file.find('\0') {
        // The parser would take it for the end of the file and drop the rest.
        return Err(Note::new(&(at..at + 1), "the file holds a NUL character").hint("save it as UTF-8 text"));
    }
    let body = file.trim_start_matches('\u{feff}');
    let places = Places::new(file, body);
    let mut bounds = Bounds::default();
    let mut loader = YamlLoader::<MarkedYaml>::default();
    // Whoever reads a key knows its type, so `0123` stays the text that was written.
    loader.early_parse(false);
    // `Bounds` counts bytes, where the loader would count values.
    loader.alias_limit(usize::MAX);
    for event in Parser::new_from_iter(body.chars()) {
        let (event, place) = event.map_err(|error| malformed(file, places.offset(error.marker()), &error))?;
        let span = places.span(&place);
        check_tag(&event, tags, &span)?;
        let place = bounds.admit(&event, place, &span)?;
        loader.on_event(event, place);
        if let Some(error) = loader.error() {
            return Err(repeated_key(file, places.offset(error.marker())));
        }
    }
    let documents = loader.into_documents().into_iter().map(|document| places.locate(document));
    let mut documents = documents.filter(|document| !is_empty(document));
    let root = documents.next();
    match documents.next() {
        Some(second) => Err(Note::new(&second.span, "a second YAML document starts here").hint("remove the `---`")),
        None => Ok(root),
    }
}

fn is_empty(document: &Yaml) -> bool {
    matches!(&*document.content, Content::Scalar(scalar) if matches!(scalar.plain(), Some("" | "~")))
}

/// The parser counts characters, and everything else counts bytes.
struct Places {
    characters: Vec<usize>,
    end: usize,
}

impl Places {
    fn new(file: &str, body: &str) -> Self {
        let skipped = file.len() - body.len();
        Self { characters: body.char_indices().map(|(at, _)| skipped + at).collect(), end: file.len() }
    }

    fn offset(&self, marker: &Marker) -> usize {
        self.characters.get(marker.index()).copied().unwrap_or(self.end)
    }

    fn span(&self, place: &saphyr_parser::Span) -> Span {
        self.offset(&place.start)..self.offset(&place.end)
    }

    fn locate(&self, node: MarkedYaml) -> Yaml {
        let content = match node.data {
            YamlData::Sequence(items) => Content::List(items.into_iter().map(|item| self.locate(item)).collect()),
            YamlData::Mapping(pairs) => {
                Content::Map(pairs.into_iter().map(|(key, value)| (self.locate(key), self.locate(value))).collect())
            }
            YamlData::Representation(text, style, tag) => {
                Content::Scalar(Scalar { text: text.into_owned(), style, tag: tag.map(|tag| tag.into_owned()) })
            }
            // Only an empty document is anything else.
            _ => Content::Scalar(Scalar { text: String::new(), style: ScalarStyle::Plain, tag: None }),
        };
        let start = self.offset(&node.span.start);
        let span = match content {
            Content::Scalar(_) => self.span(&node.span),
            Content::List(_) | Content::Map(_) => start..start + 1,
        };
        Yaml { span, line: node.span.start.line(), content: Box::new(content) }
    }
}

/// Sees each event before the loader, which copies an anchor's value for each alias and recurses as deep as it nests.
#[derive(Default)]
struct Bounds {
    /// The lists and maps that have begun and not ended, each with the id of its anchor or 0.
    open: Vec<(usize, Extent)>,
    anchors: HashMap<usize, Extent>,
    copied: usize,
}

#[derive(Clone, Copy)]
struct Extent {
    place: saphyr_parser::Span,
    weight: usize,
    depth: usize,
}

impl Bounds {
    /// Gives the place that the event's value is to have.
    fn admit(&mut self, event: &Event, place: saphyr_parser::Span, span: &Span) -> Result<saphyr_parser::Span, Note> {
        match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push((*anchor, Extent { place, weight: NODE_WEIGHT, depth: 1 }));
                if self.open.len() > DEPTH_MAX {
                    return Err(too_deep(span));
                }
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some((anchor, extent)) = self.open.pop() {
                    self.add(anchor, extent, span)?;
                }
            }
            Event::Scalar(text, _, anchor, _) => {
                self.add(*anchor, Extent { place, weight: NODE_WEIGHT + text.len(), depth: 0 }, span)?;
            }
            Event::Alias(anchor) => {
                let extent = *self.anchors.get(anchor).ok_or_else(|| Note::new(span, "this alias contains itself"))?;
                self.copy(extent, span)?;
                self.add(0, extent, span)?;
                return Ok(extent.place);
            }
            _ => {}
        }
        Ok(place)
    }

    fn add(&mut self, anchor: usize, extent: Extent, span: &Span) -> Result<(), Note> {
        if self.open.len() + extent.depth > DEPTH_MAX {
            return Err(too_deep(span));
        }
        if anchor != 0 {
            self.copy(extent, span)?;
            self.anchors.insert(anchor, extent);
        }
        if let Some((_, parent)) = self.open.last_mut() {
            parent.weight += extent.weight;
            parent.depth = parent.depth.max(1 + extent.depth);
        }
        Ok(())
    }

    fn copy(&mut self, extent: Extent, span: &Span) -> Result<(), Note> {
        self.copied += extent.weight;
        if self.copied > EXPANDED_BYTES_MAX {
            let limit = EXPANDED_BYTES_MAX >> 20;
            return Err(Note::new(span, format!("YAML aliases expand past the limit of {limit} MiB")));
        }
        Ok(())
    }
}

fn too_deep(span: &Span) -> Note {
    Note::new(span, format!("the YAML nests deeper than the limit of {DEPTH_MAX} levels"))
}

fn check_tag(event: &Event, known: &[&str], span: &Span) -> Result<(), Note> {
    let is_known = match event {
        Event::Scalar(.., Some(tag)) => tag.is_yaml_core_schema() || known.contains(&tag.suffix.as_str()),
        Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag)) => tag.is_yaml_core_schema(),
        _ => true,
    };
    if is_known {
        return Ok(());
    }
    // The tag is not repeated: it may be a password that starts with `!`.
    let message = match known {
        [] => "a YAML tag has no meaning in sync rules".to_owned(),
        _ => format!("the only YAML tags are !{}, each before a single value", known.join(" and !")),
    };
    Err(Note::new(span, message).hint("put a value that starts with ! in quotes"))
}

/// The loader's only error of its own.
fn repeated_key(file: &str, at: usize) -> Note {
    let key = file[at..].split([':', ',', '\n']).next().unwrap_or_default().trim_end();
    Note::new(&(at..at + key.len()), format!("`{}` is given twice", key.trim_matches(['"', '\''])))
}

fn malformed(file: &str, at: usize, error: &ScanError) -> Note {
    let causes = [
        ("\n```", "remove the Markdown fences"),
        ("\u{a0}", "replace each no-break space with a plain one"),
        ("\t", "indent with spaces, not tabs"),
        (" // ", "start a comment with #, not //"),
        ("\n// ", "start a comment with #, not //"),
    ];
    // The parser often notices a mistake only on the line after it.
    let line = error.marker().line();
    let near: String = file.lines().take(line).skip(line.saturating_sub(2)).flat_map(|line| ["\n", line]).collect();
    let hint = match causes.iter().find(|(sign, _)| near.contains(sign)) {
        Some((_, cure)) => cure,
        None if error.info().contains("mapping values") => {
            "check the indentation, and write a value that holds `: ` in quotes, or as a block after `|`"
        }
        None if error.info().contains("after double-quoted") => {
            "a value that starts with a quoted name needs quotes around all of it, as in '\"ownerId\" = 1'"
        }
        None => "check the indentation and quotes",
    };
    Note::new(&(at..at + 1), format!("malformed YAML: {}", error.info())).hint(hint)
}
