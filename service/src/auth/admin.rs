//! The check of an operator's token.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use axum::http::HeaderMap;
use sakia_sync::refusal::{Kind, Refusal};

use super::header::{authorization, credentials};

pub fn check_admin(tokens: &[String], headers: &HeaderMap) -> Result<(), Refusal> {
    let Some(given) = authorization(headers).and_then(credentials) else {
        return Err(Refusal::new(
            Kind::BadToken,
            "Authentication required: send `Authorization: Bearer <token>` with one of `api.tokens`",
        ));
    };
    // Digests have one length, so the time taken tells nothing about a token, not even its length.
    let given = digest(&SHA256, given.as_bytes());
    let equals =
        |token: &&String| verify_slices_are_equal(digest(&SHA256, token.as_bytes()).as_ref(), given.as_ref()).is_ok();
    match tokens.iter().filter(equals).count() {
        0 if tokens.is_empty() => {
            Err(Refusal::new(Kind::BadToken, "The config has no `api.tokens`, so admin routes are closed"))
        }
        0 => Err(Refusal::new(Kind::BadToken, "The token is not one of `api.tokens`")),
        _ => Ok(()),
    }
}
