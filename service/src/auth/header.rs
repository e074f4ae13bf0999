//! The `Authorization` header.

use axum::http::{HeaderMap, header};

pub fn authorization(headers: &HeaderMap) -> Option<&str> {
    str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()
}

/// What follows the scheme.
pub fn credentials(authorization: &str) -> Option<&str> {
    authorization
        .strip_prefix("Token ")
        .or_else(|| authorization.strip_prefix("Bearer "))
        .filter(|text| !text.is_empty())
}
