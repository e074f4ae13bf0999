//! Bytes to text. The one encoding is UTF-8.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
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

/// Drops a byte order mark and ends every line with `\n`, so that the editor does not decide whether rules differ.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line} is not UTF-8 (the file may be UTF-16 or Windows-1252): save it as UTF-8")
    })?;
    // A YAML parser takes NUL for the end of the file, and would drop the rest without a word.
    ensure!(!text.contains('\0'), "it holds NUL bytes, as UTF-16 does: save it as UTF-8");
    Ok(text.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Decodes base64 in either alphabet, wrapped or not, padded or not.
pub fn decode_base64(encoded: &str) -> Result<String> {
    let digits = encoded.replace(|c: char| c.is_whitespace() || c == '=', "").replace('-', "+").replace('_', "/");
    let bytes = STANDARD_NO_PAD.decode(digits).ok().context("it is not base64: make it with `base64 < FILE`")?;
    decode_text(&bytes)
}
