//! The console's paths.

use axum::Router;
use axum::extract::Path;
use axum::middleware;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::files::file;
use super::{questions, reports};
use crate::http::State;
use crate::http::routes::admin;

pub fn router(state: &State) -> Router<State> {
    Router::new()
        .route("/console/api/health", get(reports::health))
        .route("/console/api/deployments", get(reports::deployments))
        .route("/console/api/refusals", get(reports::refusals))
        .route("/console/api/skipped", get(reports::skipped))
        .route("/console/api/stored", get(reports::stored))
        .route("/console/api/devices", post(reports::devices))
        .route("/console/api/holdings", post(questions::holdings))
        .route("/console/api/trace", post(questions::trace))
        .route_layer(middleware::from_fn_with_state(state.clone(), admin::admit))
        .route("/console", get(async || file("index.html")))
        .route("/console/", get(async || Redirect::temporary("../console")))
        .route("/console/{name}", get(async |Path(name): Path<String>| file(&name)))
}
