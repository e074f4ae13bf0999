//! SQL text to tokens.

use crate::{
    diagnostic::{Note, Span},
    value::Value,
};

/// Longer ones first.
const SYMBOLS: [&str; 30] = [
    "->>", "->", "::", "||", "&&", "<=", ">=", "<>", "!=", "==", "<<", ">>", "(", ")", "[", "]", ",", ".", ";", "+",
    "-", "*", "/", "%", "=", "<", ">", "&", "|", "~",
];

#[derive(PartialEq)]
pub(super) enum Token {
    /// In lower case.
    Word(String),
    QuotedName(String),
    Text(String),
    Number,
    Symbol(&'static str),
    End,
}

/// The last token is `End`, placed just after the one before it.
pub(super) fn tokens(text: &str) -> Result<Vec<(Token, Span)>, Box<Note>> {
    let mut tokens: Vec<(Token, Span)> = Vec::new();
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let error = |message: &str| Note::new(&(at..at + first.len_utf8()), message);
        let (token, length) = if first.is_whitespace() {
            (None, first.len_utf8())
        } else if rest.starts_with("--") {
            (None, rest.find('\n').unwrap_or(rest.len()))
        } else if let Some(comment) = rest.strip_prefix("/*") {
            (None, comment.find("*/").ok_or_else(|| error("this comment is never closed"))? + 4)
        } else if first == '\'' || first == '"' {
            let (content, length) = quoted(rest, first).ok_or_else(|| error("this quote is never closed"))?;
            (Some(if first == '"' { Token::QuotedName(content) } else { Token::Text(content) }), length)
        } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(|next: char| next.is_ascii_digit()) {
            let length = Value::number_length(rest);
            if rest[length..].starts_with(is_word_character) {
                return Err(error("malformed number").hint("a name that starts with a digit needs \"quotes\"").into());
            }
            (Some(Token::Number), length)
        } else if first.is_alphabetic() || first == '_' {
            let length = rest.find(|next| !is_word_character(next)).unwrap_or(rest.len());
            (Some(Token::Word(rest[..length].to_lowercase())), length)
        } else if let Some(symbol) = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            (Some(Token::Symbol(symbol)), symbol.len())
        } else {
            let note = error(&format!("unexpected character {first:?}"));
            return Err(Box::new(match first {
                '@' if rest.starts_with("@>") => note.hint("to look inside an array, write `value IN array`"),
                '$' | '?' | ':' | '@' => error("a query has no placeholders")
                    .hint("read the request with `auth.user_id()` or `subscription.parameter('name')`"),
                '`' | '‘' | '’' | '“' | '”' => note.hint("write text as 'text' and names as \"name\""),
                '#' => note.hint("a comment inside SQL starts with `--`"),
                _ => note,
            }));
        };
        tokens.extend(token.map(|token| (token, at..at + length)));
        at += length;
    }
    let end = tokens.last().map_or(0, |(_, span)| span.end);
    tokens.push((Token::End, end..end));
    Ok(tokens)
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// The content, where a doubled quote stands for one, and the length with quotes.
fn quoted(text: &str, quote: char) -> Option<(String, usize)> {
    let mut content = String::new();
    let mut at = 1;
    loop {
        let length = text[at..].find(quote)?;
        content.push_str(&text[at..at + length]);
        at += length + 1;
        if !text[at..].starts_with(quote) {
            return Some((content, at));
        }
        content.push(quote);
        at += 1;
    }
}
