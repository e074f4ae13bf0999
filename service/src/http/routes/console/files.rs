//! The console's page, scripts and styles, which hold no data.

use axum::http::header;
use axum::response::IntoResponse;

use crate::http::{Answer, no_route};

/// Only our own files may load, and Trusted Types turns any attempt to parse a string as markup into an error.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style.css",
    "api.js",
    "buckets.js",
    "device-form.js",
    "devices.js",
    "dom.js",
    "holdings.js",
    "load.js",
    "main.js",
    "overview.js",
    "plot.js",
    "rows.js",
    "rules.js",
    "trace.js"
];

pub fn file(name: &str) -> Answer {
    let (_, text) =
        FILES.iter().find(|(known, _)| *known == name).ok_or_else(|| no_route(&format!("/console/{name}")))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
