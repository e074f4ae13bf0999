//! Writes the pieces of JSON text.

/// Where JSON text is written. A row holds a nested value as a string, whose content is JSON.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Alone,
    InString,
}

impl Place {
    #[inline]
    pub fn write_quote(self, out: &mut Vec<u8>) {
        match self {
            Self::Alone => out.push(b'"'),
            Self::InString => out.extend_from_slice(b"\\\""),
        }
    }

    #[inline]
    pub fn write_string(self, text: &[u8], out: &mut Vec<u8>) {
        self.write_quote(out);
        match (find_escape(text), self) {
            (None, _) => out.extend_from_slice(text),
            (Some(_), Self::Alone) => write_escaped(text, out),
            (Some(_), Self::InString) => {
                let mut once = Vec::with_capacity(text.len() * 2);
                write_escaped(text, &mut once);
                write_escaped(&once, out);
            }
        }
        self.write_quote(out);
    }

    #[inline]
    pub fn write_member_name(self, name: &[u8], out: &mut Vec<u8>) {
        separate(out);
        self.write_string(name, out);
        out.push(b':');
    }
}

pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    Place::Alone.write_string(text, out);
}

/// Writes text as the content of a string.
pub(crate) fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let mut rest = text;
    while let Some(at) = find_escape(rest) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            byte => {
                out.extend_from_slice(b"\\u00");
                write_hex(&[byte], out);
            }
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

/// The first byte that a JSON string cannot hold, found eight bytes at a time.
#[inline]
fn find_escape(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    let find = |word: &[u8; 8], start: usize| {
        let word = u64::from_le_bytes(*word);
        // Sets the top bit of the first byte below `limit`. Bits above that one may be wrong.
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
        let found = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        (found != 0).then(|| start + found.trailing_zeros() as usize / 8)
    };
    let Some(last) = text.last_chunk() else {
        return text.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
    };
    let mut words = text.as_chunks().0.iter().enumerate();
    words.find_map(|(index, word)| find(word, index * 8)).or_else(|| find(last, text.len() - 8))
}

pub(crate) fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let start = out.len();
    out.resize(start + bytes.len() * 2, 0);
    for (pair, byte) in out[start..].as_chunks_mut::<2>().0.iter_mut().zip(bytes) {
        *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 15)]];
    }
}

/// Writes a comma, unless a container has only just been opened.
pub(crate) fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'[' | b'{')) {
        out.push(b',');
    }
}

pub(crate) fn write_member_name(name: &[u8], out: &mut Vec<u8>) {
    Place::Alone.write_member_name(name, out);
}
