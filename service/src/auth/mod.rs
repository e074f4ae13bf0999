//! Who is calling: a client with a JWT, or an operator with an admin token.
//!
//! A refusal names what was expected and what came, and never a key or the address of one.

mod admin;
mod algorithm;
mod guessable;
mod header;
mod issuer;
mod jwks;
mod jwt;
mod key;
mod keyring;
mod sign;
#[cfg(test)]
mod tests;
mod token;
mod verifier;

pub use self::header::authorization;
pub use self::keyring::Keyring;
pub use self::sign::sign;
pub use self::token::user_of;
