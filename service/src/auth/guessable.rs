//! Refuses the secrets that a stranger could guess.
//!
//! One signed token lets its holder try shared keys offline at any speed, and an admin token opens every row. No check
//! can prove that a secret is random, so this one catches what people type in its place.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::key::Key;
use crate::config::Config;

const BYTES_MIN: usize = 16;
/// Sixteen random hex digits have fewer in one case out of two million.
const DISTINCT_BYTES_MIN: usize = 5;
/// Parts of the secrets that guides and example configs print, in lower case and without separators.
const PLACEHOLDERS: [&str; 12] = [
    "changeme",
    "changethis",
    "replaceme",
    "password",
    "supersecret",
    "yoursecret",
    "mysecret",
    "256bitsecret",
    "astringsecret",
    "useabettertoken",
    "123456789",
    "abcdefghi",
];

/// `host` is where the process listens. On loopback, any secret will do.
pub fn refuse_guessable(config: &Config, host: IpAddr) -> Result<(), String> {
    if host.to_canonical().is_loopback() {
        return Ok(());
    }
    let keys = Key::configured(&config.client_auth)?;
    let keys = keys.iter().enumerate().filter_map(|(index, key)| {
        // The Supabase secret comes after the listed keys.
        let name = match config.client_auth.keys.get(index) {
            Some(_) => format!("client_auth.jwks.keys[{index}].k"),
            None => "client_auth.supabase_jwt_secret".to_owned(),
        };
        Some((name, key.secret()?))
    });
    let tokens = config.admin_tokens.iter().enumerate();
    for (name, secret) in keys.chain(tokens.map(|(index, token)| (format!("api.tokens[{index}]"), token.as_bytes()))) {
        if let Some(weakness) = weakness(secret) {
            return Err(format!(
                "{name} can be guessed, since {weakness}, and the service listens on {host}. Replace it with the \
                 output of `openssl rand -hex 32`, or set `host: 127.0.0.1` for development"
            ));
        }
    }
    Ok(())
}

fn weakness(secret: &[u8]) -> Option<String> {
    let letters = String::from_utf8_lossy(secret).to_lowercase().replace(['-', '_', ' ', '.'], "");
    let repeats = |period: usize| secret.len() >= 2 * period && secret[period..] == secret[..secret.len() - period];
    if secret.len() < BYTES_MIN {
        Some(format!("it has fewer than {BYTES_MIN} bytes"))
    } else if (1..BYTES_MIN).any(repeats) || BTreeSet::from_iter(secret).len() < DISTINCT_BYTES_MIN {
        Some("it repeats a few characters".to_owned())
    } else if PLACEHOLDERS.iter().any(|placeholder| letters.contains(placeholder)) {
        Some("it looks like the placeholder of an example".to_owned())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_type_is_weak_and_what_tools_generate_is_not() {
        for secret in [
            "a",
            "fifteen-letters",
            "secretsecretsecretsecretsecret",
            "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab",
            "use_a_better_token_in_production",
            "your-super-secret-jwt-token-with-at-least-32-characters-long",
            "a-string-secret-at-least-256-bits-long",
            "CHANGE_ME_BEFORE_DEPLOYING",
        ] {
            assert!(weakness(secret.as_bytes()).is_some(), "{secret}");
        }
        for secret in ["9f3b1c07e2d845a6", "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed", "gravel otter lantern mild quay"] {
            assert_eq!(weakness(secret.as_bytes()), None, "{secret}");
        }
    }
}
