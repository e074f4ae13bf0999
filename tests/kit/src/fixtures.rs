use std::ops::Range;

use bson::{Bson, Document, doc};
use serde_json::Value;

/// Shared notices, private todos, and lists whose items are visible to their members. Streams can be appended.
pub const RULES: &str = "\
config:
  edition: 3
streams:
  notices:
    auto_subscribe: true
    query: SELECT _id AS id, title, n FROM notices
  todos:
    auto_subscribe: true
    query: SELECT _id AS id, owner, title, n FROM todos WHERE owner = auth.user_id()
  items:
    auto_subscribe: true
    query: >
      SELECT _id AS id, list_id, title, n FROM items
      WHERE list_id IN (SELECT list_id FROM members WHERE user_id = auth.user_id())
";

/// Documents with the ids `OWNER-N`.
pub fn todos(owner: &str, numbers: Range<i32>) -> Vec<Document> {
    numbers
        .map(|n| doc! { "_id": format!("{owner}-{n}"), "owner": owner, "title": format!("todo {n}"), "n": n })
        .collect()
}

/// The rows of documents with plain fields, all of which are synced.
pub fn rows_of(documents: impl IntoIterator<Item = Document>) -> Vec<Value> {
    let row = |mut document: Document| {
        let id = match document.remove("_id") {
            Some(Bson::String(id)) => id,
            Some(Bson::ObjectId(id)) => id.to_hex(),
            id => id.expect("a document has an _id").to_string(),
        };
        document.insert("id", id);
        Bson::Document(document).into_relaxed_extjson()
    };
    documents.into_iter().map(row).collect()
}

/// Random hex, which no compressor shrinks below half.
pub fn noise(length: usize) -> String {
    let mut bytes = vec![0; length.div_ceil(8) * 4];
    aws_lc_rs::rand::fill(&mut bytes).unwrap();
    let words = bytes.chunks(4).map(|word| u32::from_le_bytes(word.try_into().unwrap()));
    let mut text: String = words.map(|word| format!("{word:08x}")).collect();
    text.truncate(length);
    text
}

/// Lays the object `changes` over `target`, at any depth. A null takes a key out.
pub(crate) fn merge(target: &mut Value, changes: &Value) {
    for (key, change) in changes.as_object().into_iter().flatten() {
        match change {
            Value::Null => drop(target.as_object_mut().unwrap().shift_remove(key)),
            Value::Object(_) if target[key].is_object() => merge(&mut target[key], change),
            _ => target[key] = change.clone(),
        }
    }
}
