//! The digest of a row, worked out again from its stored text.

use xxhash_rust::xxh3::xxh3_64;

/// The [`digest`](super::OutputRow::digest) of the row or the lookup value that has this `data`.
pub fn digest_of(data: &[u8]) -> u64 {
    let [b'{', columns @ .., b'}'] = data else { return xxh3_64(data) };
    let (mut digest, mut start, mut at, mut depth) = (0u64, 0, 0, 0);
    while let Some(byte) = columns.get(at) {
        match byte {
            b'"' => at = end_of_string(columns, at + 1),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b',' if depth == 0 => {
                digest = digest.wrapping_add(xxh3_64(&columns[start..at]));
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    if columns.is_empty() { 0 } else { digest.wrapping_add(xxh3_64(&columns[start..])) }
}

/// Where the quote is that ends the string whose text starts at `at`.
fn end_of_string(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text.get(at..).and_then(|rest| rest.iter().position(|byte| matches!(byte, b'"' | b'\\'))) {
        if text[at + found] == b'"' {
            return at + found;
        }
        at += found + 2;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;
    use crate::{Collection, Document, Output, compile};

    #[test]
    fn the_text_of_a_row_gives_the_digest_that_evaluation_gave() {
        let query = "SELECT _id AS id, * FROM todos WHERE list IN (SELECT list FROM todos WHERE _id = auth.user_id())";
        let rules =
            compile(&format!("config: {{edition: 3}}\nstreams:\n  todos:\n    query: {query}\n")).rules.unwrap();
        let document = rawdoc! {
            "_id": "a", "list": "x,y", "a\",\"b": "ends in \\", "nested": { "n": [1, { "m": "}" }] }, "none": null, "n": 1.5,
        };
        let mut output = Output::default();
        for view in rules.views() {
            let todos = Collection { database: "app", name: "todos", is_default_database: true };
            view.evaluate(&todos, &Document::new(document.as_bytes(), 0), &mut output);
        }
        assert_eq!(output.rows().count(), 2);
        output.rows().for_each(|row| assert_eq!(digest_of(row.data.as_bytes()), row.digest, "{}", row.data));
        for (text, expected) in [("{}", 0), ("{\"\\}", xxh3_64(b"\"\\"))] {
            assert_eq!(digest_of(text.as_bytes()), expected);
        }
    }
}
