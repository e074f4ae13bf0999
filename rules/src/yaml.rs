//! YAML text to a tree that remembers where each value came from.

use std::{collections::HashMap, rc::Rc};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use crate::diagnostic::{Note, Span};

const FILE_BYTES_MAX: usize = 2 << 20;
const DEPTH_MAX: usize = 32;
/// The size of the file with every alias written out, where a value weighs its text and `NODE_WEIGHT`.
const EXPANDED_BYTES_MAX: usize = 8 << 20;
const NODE_WEIGHT: usize = 16;

#[derive(Clone)]
pub(crate) struct Yaml {
    pub span: Span,
    pub content: Rc<Content>,
    weight: usize,
    depth: usize,
}

pub(crate) enum Content {
    Scalar(Scalar),
    List(Vec<Yaml>),
    Map(Vec<(Yaml, Yaml)>),
}

pub(crate) struct Scalar {
    pub text: String,
    style: ScalarStyle,
    is_tagged_text: bool,
}

impl Scalar {
    /// The text, unless quotes or a tag rule out that it is a number, a boolean or null.
    pub fn plain(&self) -> Option<&str> {
        (self.style == ScalarStyle::Plain && !self.is_tagged_text).then_some(&self.text)
    }

    /// For each byte of the text, and for its end, the byte of the file that it came from. The parser only reports
    /// where a scalar starts, so this walks both in step: YAML changes nothing but white space and escapes.
    pub fn offsets(&self, file: &str, span: &Span) -> Vec<usize> {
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

struct Open {
    start: usize,
    anchor: usize,
    children: Vec<Yaml>,
}

pub(crate) fn parse(file: &str) -> Result<Yaml, Note> {
    if file.len() > FILE_BYTES_MAX {
        return Err(Note::new(&(0..0), format!("the file is larger than the limit of {} MiB", FILE_BYTES_MAX >> 20)));
    }
    if let Some(at) = file.find('\0') {
        // The parser would take it for the end of the file and drop the rest.
        return Err(Note::new(&(at..at + 1), "the file holds a NUL character").hint("save it as UTF-8 text"));
    }
    let body = file.trim_start_matches('\u{feff}');
    let characters: Vec<_> = body.char_indices().map(|(at, _)| at + file.len() - body.len()).collect();
    let offset = |marker: &Marker| characters.get(marker.index()).copied().unwrap_or(file.len());

    let (mut open, mut anchors, mut root) = (Vec::<Open>::new(), HashMap::<usize, Yaml>::new(), None);
    let mut weight = 0;
    for event in Parser::new_from_iter(body.chars()) {
        let (event, place) = event.map_err(|error| malformed(file, offset(error.marker()), error.info()))?;
        let span = offset(&place.start)..offset(&place.end);
        if let Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag)) =
            &event
            && !tag.is_yaml_core_schema()
        {
            return Err(Note::new(&span, format!("the YAML tag `{tag}` has no meaning in sync rules")));
        }
        let (node, anchor) = match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push(Open { start: span.start, anchor, children: Vec::new() });
                if open.len() > DEPTH_MAX {
                    return Err(too_deep(&span));
                }
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(closed) = open.pop() else { continue };
                let anchor = closed.anchor;
                weight += NODE_WEIGHT;
                (close(closed, event == Event::MappingEnd), anchor)
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_tagged_text = tag.is_some_and(|tag| tag.suffix == "str");
                let own = NODE_WEIGHT + text.len();
                weight += own;
                let content = Rc::new(Content::Scalar(Scalar { text: text.into_owned(), style, is_tagged_text }));
                (Yaml { span, content, weight: own, depth: 0 }, anchor)
            }
            Event::Alias(anchor) => {
                let node = anchors.get(&anchor).ok_or_else(|| Note::new(&span, "this alias contains itself"))?;
                weight += node.weight;
                if weight > EXPANDED_BYTES_MAX {
                    let limit = EXPANDED_BYTES_MAX >> 20;
                    return Err(Note::new(&span, format!("YAML aliases expand past the limit of {limit} MiB")));
                }
                (node.clone(), 0)
            }
            _ => continue,
        };
        if node.depth > DEPTH_MAX {
            return Err(too_deep(&node.span));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if root.is_none() => root = Some(node),
            None => return Err(Note::new(&node.span, "a second YAML document starts here").hint("remove the `---`")),
        }
    }
    root.ok_or_else(|| Note::new(&(0..0), "the file is empty").hint("start with `config: {edition: 3}` and `streams:`"))
}

fn close(Open { start, children, .. }: Open, is_map: bool) -> Yaml {
    let weight = NODE_WEIGHT + children.iter().map(|child| child.weight).sum::<usize>();
    let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
    let content = match is_map {
        true => Content::Map(children.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()),
        false => Content::List(children),
    };
    Yaml { span: start..start + 1, content: Rc::new(content), weight, depth }
}

fn too_deep(span: &Span) -> Note {
    Note::new(span, format!("the YAML nests deeper than the limit of {DEPTH_MAX} levels"))
}

fn malformed(file: &str, at: usize, reason: &str) -> Note {
    let note = Note::new(&(at..at + 1), format!("malformed YAML: {reason}"));
    let line = &file[file[..at].rfind('\n').map_or(0, |newline| newline + 1)..];
    if line.trim_start_matches(' ').starts_with('\t') {
        note.hint("indent with spaces, not tabs")
    } else if line.starts_with("```") {
        note.hint("remove the Markdown fences around the rules")
    } else if reason.contains("mapping values") {
        note.hint("check the indentation, and write a query that holds `: ` as a block, after `|`")
    } else {
        note
    }
}
