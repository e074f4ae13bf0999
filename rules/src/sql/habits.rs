//! What people write who know another SQL, each with the form that works here.

use super::{
    lexer::Token,
    parser::{Parser, WINDOW_FORM},
};
use crate::{diagnostic::Note, value::clock::Shift};

const MEMBERSHIP: &str = "write `value IN array`, or `array && array` for two that share a value";
const PATTERNS: &str = "write `LIKE`, which ignores case, with `%` for any text and `_` for one character";
const USER: &str = "the user's id is `auth.user_id()`, and a claim is `auth.parameter('name')`";

/// For a function that does not exist.
pub(crate) fn function(name: &str) -> Option<&'static str> {
    Some(match name {
        "now" | "date" | "time" | "julianday" | "strftime" | "getdate" | "getutcdate" | "curdate" | "sysdate"
        | "today" | "dateadd" | "datediff" | "date_add" | "date_sub" | "date_trunc" | "to_timestamp" | "isodate"
        | "unix_timestamp" | "age" => WINDOW_FORM,
        "auth.uid" | "auth.id" | "auth.jwt" | "auth.role" | "auth.email" | "auth.claim" | "current_setting" => USER,
        "concat" | "concat_ws" => "join text with `||`, as in `first || ' ' || last`",
        "nvl" | "isnull" => "write `ifnull(value, default)`, or `value IS NULL`",
        "if" => "write `iif(condition, then, otherwise)`",
        "len" | "char_length" => "write `length(text)`",
        "array_length" | "cardinality" | "size" | "jsonb_array_length" => "write `json_array_length(array)`",
        "array_contains" | "contains" | "json_contains" | "find_in_set" | "unnest" => MEMBERSHIP,
        "json_value" | "jsonb_extract_path_text" | "json_extract_path_text" => "write `field ->> '$.a.b'`",
        "json_build_object" | "jsonb_build_object" => "write `json_object('key', value)`",
        "objectid" | "uuid" => "an ObjectId or a UUID reads as its text in lower case, so write only that text",
        "regexp_like" | "starts_with" => PATTERNS,
        _ => return None,
    })
}

/// For a type that does not exist.
pub(super) fn cast(name: &str) -> Option<&'static str> {
    Some(match name {
        "varchar" | "char" | "string" => "write `text`",
        "int" | "int4" | "int8" | "bigint" | "smallint" => "write `integer`",
        "float" | "float8" | "double" => "write `real`",
        "decimal" | "number" => "write `numeric`",
        "bool" | "boolean" => "a boolean is 1 or 0 already, so leave the cast out",
        "uuid" | "objectid" | "json" | "jsonb" => "such a value is text already, so leave the cast out",
        "date" | "datetime" | "timestamp" | "timestamptz" | "interval" => WINDOW_FORM,
        _ => return None,
    })
}

impl Parser<'_> {
    /// Explains the unexpected token at hand, if it is part of a form that another SQL has.
    pub(super) fn habit(&self) -> Option<Note> {
        let before = |count: usize| match self.at.checked_sub(count).map(|at| &self.tokens[at].0) {
            Some(Token::Word(word)) => word.as_str(),
            Some(Token::Symbol(symbol)) => symbol,
            _ => "",
        };
        let word = self.peek(usize::from(self.peek(0) == "not"));
        let (form, hint) = match (word, self.token()) {
            (_, Token::Text(_) | Token::Number) if before(1) == "interval" => {
                ("INTERVAL", self.interval(if before(2) == "+" { '+' } else { '-' }))
            }
            (_, Token::Text(_)) if matches!(before(1), "date" | "timestamp") => {
                ("a type before a time", "write only the text, as in `due > '2030-01-31'`".into())
            }
            ("ilike" | "rlike" | "regexp" | "glob" | "similar" | "~", _) => ("this kind of pattern", PATTERNS.into()),
            ("any" | "all", _) if self.peek(1) == "(" => ("ANY or ALL", MEMBERSHIP.into()),
            ("distinct", _) if before(1) == "is" => ("IS DISTINCT FROM", "write `a IS NOT b`".into()),
            ("distinct", _) if before(2) == "is" => ("IS NOT DISTINCT FROM", "write `a IS b`".into()),
            ("current_user" | "session_user", _) => ("a database user", USER.into()),
            _ => return None,
        };
        Some(Note::new(self.span(), format!("sync rules do not have {form}")).hint(hint))
    }

    /// The parser is at the `'7 days'`, `'7' DAY` or `7 DAY` that follows `INTERVAL`.
    fn interval(&self, sign: char) -> String {
        let amount = self.text[self.span().clone()].trim_matches('\'').to_lowercase();
        let (count, unit) = amount.split_once(' ').unwrap_or((&amount, self.peek(1)));
        let modifier = match (count.parse::<u16>(), unit.trim_end_matches('s')) {
            (Ok(weeks), "week") => format!("{sign}{} days", u32::from(weeks) * 7),
            _ => format!("{sign}{count} {unit}"),
        };
        match Shift::parse([modifier.as_str()]) {
            Some(_) => format!("compare a field with `datetime('now', '{modifier}')`"),
            None => WINDOW_FORM.into(),
        }
    }
}
