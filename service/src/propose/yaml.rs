//! Writes YAML line by line, since a library would drop the comments, which are half of a proposal.

/// Lines that can be nested under a key, or commented out, as a whole.
#[derive(Clone, Default)]
pub struct Block(Vec<String>);

impl Block {
    /// `line` must come from [`scalar`] wherever it holds a name.
    pub fn line(&mut self, line: impl Into<String>) {
        self.0.push(line.into());
    }

    pub fn comment(&mut self, text: &str) {
        self.line(format!("# {}", text.replace(|c| !is_printable(c), "?")));
    }

    pub fn entry(&mut self, key: &str, value: &str) {
        self.line(format!("{}: {}", scalar(key), scalar(value)));
    }

    pub fn nest(&mut self, key: &str, inner: Self) {
        self.line(format!("{}:", scalar(key)));
        self.indent(inner);
    }

    pub fn indent(&mut self, inner: Self) {
        self.0.extend(inner.0.into_iter().map(|line| if line.is_empty() { line } else { format!("  {line}") }));
    }

    /// Appends `other` after an empty line.
    pub fn paragraph(&mut self, other: Self) {
        if !self.is_empty() {
            self.line("");
        }
        self.append(other);
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn commented_out(self) -> Self {
        Self(self.0.into_iter().map(|line| if line.is_empty() { line } else { format!("# {line}") }).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_only_comments(&self) -> bool {
        self.0.iter().all(|line| line.is_empty() || line.trim_start().starts_with('#'))
    }

    pub fn text(&self) -> String {
        self.0.join("\n") + "\n"
    }
}

/// Any text, on one line, with no more quoting than it needs.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && text.chars().all(|c| c.is_alphanumeric() || " _-.,*=()\"".contains(c))
        && !text.ends_with(' ')
        && !["true", "false", "null"].contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    if text.chars().all(is_printable) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if is_printable(c) => c.to_string(),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn is_printable(c: char) -> bool {
    !c.is_control()
        && !matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}
