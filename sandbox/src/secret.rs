//! Passwords and names that nobody can guess.

use std::fs::File;
use std::io::Read;

/// 128 random bits as hex.
pub(crate) fn secret() -> std::io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
