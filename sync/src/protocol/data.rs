//! The `data` line, in each format.

use sakia_storage::{
    OpId,
    segment::{Action, Checksum, Op},
};

use super::line::Format;

/// A `data` line. It is written by hand, since it is nearly all that a download costs.
pub struct Data<'a> {
    pub bucket: &'a str,
    pub after: OpId,
    pub has_more: bool,
    pub ops: &'a [Op<'a>],
}

/// What an op adds to a line, roughly.
pub fn size(op: &Op<'_>) -> usize {
    match op.action {
        Action::Put(row, data) => 150 + row.id.as_bytes().len() + data.len() * 5 / 4,
        Action::Remove(row) => 150 + row.id.as_bytes().len(),
        Action::Move | Action::Clear(_) => 0,
    }
}

impl Data<'_> {
    pub fn encode(&self, format: Format) -> Vec<u8> {
        let mut line = Vec::with_capacity(self.ops.iter().map(size).sum::<usize>() + self.bucket.len() + 300);
        let next_after = self.ops.last().map_or(self.after, |op| op.id);
        match format {
            Format::Bson => self.write_bson(&mut line, next_after),
            _ => self.write_json(&mut line, next_after, format),
        }
        line
    }

    /// The ops with their checksums. A client can stop only at the end of a line, so one MOVE stands for all in it.
    fn folded(&self) -> impl Iterator<Item = (&Op<'_>, i64)> {
        let is_move = |op: &&Op<'_>| matches!(op.action, Action::Move);
        let last_move = self.ops.iter().rfind(is_move).map(|op| op.id);
        let moved = self.ops.iter().filter(is_move).fold(Checksum::default(), |sum, op| op.advance(sum));
        self.ops.iter().filter_map(move |op| match op.action {
            Action::Move => (Some(op.id) == last_move).then_some((op, moved.0.into())),
            Action::Clear(checksum) => Some((op, (checksum.0 as i32).into())),
            _ => Some((op, Checksum::of(op.id).0.into())),
        })
    }

    fn write_json(&self, out: &mut Vec<u8>, next_after: OpId, format: Format) {
        let number = |out: &mut Vec<u8>, before: &str, number: i64| {
            out.extend_from_slice(before.as_bytes());
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        };
        json_string(out, r#"{"data":{"bucket":"#, self.bucket.as_bytes());
        number(out, r#","after":""#, self.after.0);
        out.extend_from_slice(if self.has_more {
            br#"","has_more":true,"data":["#
        } else {
            br#"","has_more":false,"data":["#
        });
        for (index, (op, checksum)) in self.folded().enumerate() {
            number(out, if index == 0 { r#"{"op_id":""# } else { r#",{"op_id":""# }, op.id.0);
            out.extend_from_slice(br#"","op":""#);
            out.extend_from_slice(name(op));
            number(out, r#"","checksum":"#, checksum);
            if let Action::Put(row, _) | Action::Remove(row) = &op.action {
                json_string(out, r#","object_type":"#, row.table);
                json_string(out, r#","object_id":"#, row.id.as_bytes());
                json_string(out, r#","subkey":"#, row.subkey(&mut [0; 16]));
                out.extend_from_slice(br#","data":"#);
                match op.action {
                    Action::Put(_, data) if format == Format::LegacyJson => out.extend_from_slice(data),
                    Action::Put(_, data) => quote_json(out, data),
                    _ => out.extend_from_slice(b"null"),
                }
            }
            out.push(b'}');
        }
        number(out, r#"],"next_after":""#, next_after.0);
        out.extend_from_slice(b"\"}}\n");
    }

    fn write_bson(&self, out: &mut Vec<u8>, next_after: OpId) {
        let mut digits = itoa::Buffer::new();
        bson_document(out, |out| {
            bson_field(out, 0x03, "data");
            bson_document(out, |out| {
                bson_string(out, "bucket", self.bucket.as_bytes());
                bson_string(out, "after", digits.format(self.after.0).as_bytes());
                bson_field(out, 0x08, "has_more");
                out.push(self.has_more.into());
                bson_field(out, 0x04, "data");
                bson_document(out, |out| {
                    for (index, (op, checksum)) in self.folded().enumerate() {
                        bson_field(out, 0x03, digits.format(index));
                        bson_document(out, |out| bson_op(out, op, checksum));
                    }
                });
                bson_string(out, "next_after", digits.format(next_after.0).as_bytes());
            });
        });
    }
}

fn name(op: &Op<'_>) -> &'static [u8] {
    match op.action {
        Action::Put(..) => b"PUT",
        Action::Remove(_) => b"REMOVE",
        Action::Move => b"MOVE",
        Action::Clear(_) => b"CLEAR",
    }
}

fn json_string(out: &mut Vec<u8>, before: &str, text: &[u8]) {
    out.extend_from_slice(before.as_bytes());
    if text.iter().fold(true, |is_plain, &byte| is_plain & (byte >= 0x20) & (byte != b'"') & (byte != b'\\')) {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else {
        serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a Vec takes anything");
    }
}

/// Compact JSON has no control characters, but a quote every few bytes: too often for a search to pay. So a block's
/// quotes are found at once, and each moves the rest of the block up with one copy of fixed length.
fn quote_json(out: &mut Vec<u8>, json: &[u8]) {
    const BLOCK: usize = 32;
    let needs_escape = |byte: u8| (byte == b'"') | (byte == b'\\');
    let mut end = out.len() + 1;
    out.resize(end + json.len() * 2 + BLOCK, b'"');
    let mut rest = json;
    // The copies read up to a block ahead.
    while let Some(blocks) = rest.first_chunk::<{ 2 * BLOCK }>() {
        let escaped = &mut out[end..end + 3 * BLOCK];
        escaped[..BLOCK].copy_from_slice(&blocks[..BLOCK]);
        let flags: [u8; BLOCK] = std::array::from_fn(|at| needs_escape(blocks[at]).into());
        // The product gathers the lowest bits of eight bytes in the top one.
        let gather = |flags: &[u8; 8]| (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
        let mut places = flags.as_chunks().0.iter().rfold(0, |places, flags| places << 8 | gather(flags));
        let mut added = 0;
        while places != 0 {
            let at = places.trailing_zeros() as usize;
            escaped[at + added % BLOCK] = b'\\';
            escaped[at + added % BLOCK + 1..][..BLOCK].copy_from_slice(&blocks[at..][..BLOCK]);
            places &= places - 1;
            added += 1;
        }
        rest = &rest[BLOCK..];
        end += BLOCK + added;
    }
    for &byte in rest {
        out[end] = b'\\';
        end += usize::from(needs_escape(byte));
        out[end] = byte;
        end += 1;
    }
    out.truncate(end);
    out.push(b'"');
}

fn bson_op(out: &mut Vec<u8>, op: &Op<'_>, checksum: i64) {
    bson_string(out, "op_id", itoa::Buffer::new().format(op.id.0).as_bytes());
    bson_string(out, "op", name(op));
    if let Ok(checksum) = i32::try_from(checksum) {
        bson_field(out, 0x10, "checksum");
        out.extend_from_slice(&checksum.to_le_bytes());
    } else {
        // Not int64, which older JavaScript SDKs would get as a BigInt.
        bson_field(out, 0x01, "checksum");
        out.extend_from_slice(&(checksum as f64).to_le_bytes());
    }
    if let Action::Put(row, _) | Action::Remove(row) = &op.action {
        bson_string(out, "object_type", row.table);
        bson_string(out, "object_id", row.id.as_bytes());
        bson_string(out, "subkey", row.subkey(&mut [0; 16]));
        match op.action {
            Action::Put(_, data) => bson_string(out, "data", data),
            _ => bson_field(out, 0x0A, "data"),
        }
    }
}

fn bson_document(out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    fields(out);
    out.push(0);
    let length = (out.len() - start) as i32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

fn bson_field(out: &mut Vec<u8>, kind: u8, name: &str) {
    out.push(kind);
    out.extend_from_slice(name.as_bytes());
    out.push(0);
}

fn bson_string(out: &mut Vec<u8>, name: &str, text: &[u8]) {
    bson_field(out, 0x02, name);
    out.extend_from_slice(&(text.len() as i32 + 1).to_le_bytes());
    out.extend_from_slice(text);
    out.push(0);
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use sakia_storage::segment::{RowId, RowKey};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn json_is_quoted_whatever_its_length_and_wherever_its_quotes_are() {
        let mut random = StdRng::seed_from_u64(1);
        for (length, density) in (0..200).flat_map(|length| [(length, 0.0), (length, 0.2), (length, 1.0)]) {
            let pick =
                |_| [['a', 'é'], ['"', '\\']][usize::from(random.random_bool(density))][random.random_range(0..2)];
            let (text, mut quoted) = ((0..length).map(pick).collect::<String>(), b"[".to_vec());
            quote_json(&mut quoted, text.as_bytes());
            assert_eq!(String::from_utf8(quoted).unwrap(), format!("[{}", json!(text)));
        }
    }

    #[test]
    fn every_format_says_the_same_and_moves_are_folded() {
        let row = RowKey { document: b"\0\0\0\x01a", table: b"to\"dos", id: RowId::Text("a\0é".as_bytes()) };
        let data = json!({ "text": "\"\\\n".repeat(100) });
        let text = data.to_string();
        let actions = [
            Action::Clear(Checksum(u32::MAX)),
            Action::Move,
            Action::Put(row, text.as_bytes()),
            Action::Move,
            Action::Remove(row),
        ];
        let ops: Vec<Op> = (1..).map(OpId).zip(actions).map(|(id, action)| Op { id, action }).collect();
        let line = Data { bucket: "b[\"u\"]", after: OpId::ZERO, has_more: false, ops: &ops };

        let subkey = String::from_utf8(row.subkey(&mut [0; 16]).to_vec()).unwrap();
        let row_op = |id: i64, op: &str, data: Value| {
            json!({ "op_id": id.to_string(), "op": op, "checksum": Checksum::of(OpId(id)).0,
                "object_type": "to\"dos", "object_id": "a\0é", "subkey": subkey, "data": data })
        };
        let expected = |data: Value| {
            json!({ "data": { "bucket": "b[\"u\"]", "after": "0", "has_more": false, "next_after": "5", "data": [
                { "op_id": "1", "op": "CLEAR", "checksum": -1 },
                row_op(3, "PUT", data),
                { "op_id": "4", "op": "MOVE", "checksum": (Checksum::of(OpId(2)) + Checksum::of(OpId(4))).0 },
                row_op(5, "REMOVE", Value::Null),
            ] } })
        };
        assert_eq!(serde_json::from_slice::<Value>(&line.encode(Format::Json)).unwrap(), expected(text.clone().into()));
        assert_eq!(serde_json::from_slice::<Value>(&line.encode(Format::LegacyJson)).unwrap(), expected(data));
        let mut from_bson: Value = bson::deserialize_from_slice(&line.encode(Format::Bson)).unwrap();
        for op in from_bson["data"]["data"].as_array_mut().unwrap() {
            op["checksum"] = (op["checksum"].as_f64().unwrap() as i64).into();
        }
        assert_eq!(from_bson, expected(text.clone().into()));
    }
}
