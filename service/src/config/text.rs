//! Text files as editors and shells really save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

/// Far above any config or rules file, and low enough to refuse a wrong path such as a database dump quickly.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// Reads a file through [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is larger than {} MB", FILE_BYTES_MAX >> 20);
        decode_text(&bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and ends every line with `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => bail!("it is UTF-32: save it as UTF-8"),
        [0xFF, 0xFE, ..] | [1..=127, 0, ..] => decode_utf16(bytes, u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] | [0, 1..=127, ..] => decode_utf16(bytes, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(error) => {
                let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
                bail!("line {line} is not UTF-8 (it may be Windows-1252): save the file as UTF-8")
            }
        },
    };
    // A YAML parser takes NUL for the end of the file, and would drop the rest without a word.
    ensure!(!text.contains('\0'), "it holds NUL bytes, so it is not text: save it as UTF-8");
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok();
    text.filter(|_| rest.is_empty()).context("it is damaged UTF-16: save it as UTF-8")
}

/// Decodes base64 in either alphabet, wrapped or not, padded or not.
pub fn decode_base64(encoded: &str) -> Result<String> {
    let digits = encoded.replace(|c: char| c.is_whitespace() || c == '=', "").replace('-', "+").replace('_', "/");
    let bytes = STANDARD_NO_PAD.decode(digits).ok().context("it is not base64: make it with `base64 < FILE`")?;
    decode_text(&bytes)
}
