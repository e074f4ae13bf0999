//! The service's port: routes for clients and operators. `docs/api.md` describes them.

mod admin;
pub mod body;
mod compress;
mod console;
mod feed;
mod negotiate;
mod outbox;
pub mod probes;
mod server;
mod stream;
mod websocket;
mod write_checkpoint;

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use sakia_source::Source;
use sakia_storage::Storage;
use serde::Serialize;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::feed::Slots;
pub use self::server::{bind, serve_router};
use crate::auth::{self, Token, Verifier};
use crate::base::refusal::{ApiError, excerpt};
use crate::config::Config;
use crate::sync::Hub;

#[derive(Clone)]
pub struct State {
    pub config: Arc<Config>,
    pub storage: Storage,
    /// Absent in a process that only replicates.
    pub hub: Option<Arc<Hub>>,
    pub source: Option<Source>,
    verifier: Arc<Verifier>,
    http_slots: Slots,
    websocket_slots: Slots,
    write_checkpoint_rates: Arc<write_checkpoint::Rates>,
}

impl State {
    pub fn new(
        config: Arc<Config>,
        storage: Storage,
        hub: Option<Arc<Hub>>,
        source: Option<Source>,
    ) -> Result<Self, String> {
        Ok(Self {
            verifier: Arc::new(Verifier::new(&config.client_auth)?),
            http_slots: Slots::new(config.limits.connections),
            websocket_slots: Slots::new(config.limits.connections),
            write_checkpoint_rates: Arc::default(),
            config,
            storage,
            hub,
            source,
        })
    }

    fn hub(&self) -> Result<&Arc<Hub>, ApiError> {
        let description = "This process only replicates: connect to one started with `-r api` or `-r unified`";
        self.hub.as_ref().ok_or_else(|| ApiError::new(404, "PSYNC_S2002", description))
    }

    async fn token(&self, headers: &HeaderMap) -> Result<Token, ApiError> {
        self.verify(auth::authorization(headers)).await
    }

    async fn verify(&self, authorization: Option<&str>) -> Result<Token, ApiError> {
        self.verifier.verify(authorization).await.inspect_err(|error| tracing::debug!("refused a token: {error}"))
    }
}

pub async fn serve(listener: TcpListener, state: State, shutdown: CancellationToken) {
    let router = Router::new()
        .route("/sync/stream", post(stream::open))
        .merge(write_checkpoint::router())
        .merge(admin::router(&state))
        .merge(probes::router())
        .merge(console::router(&state))
        .fallback(other)
        .method_not_allowed_fallback(other)
        .layer(middleware::from_fn(allow_any_origin))
        .with_state(state);
    serve_router(listener, router, shutdown).await;
}

/// A successful answer.
pub fn data(value: impl Serialize) -> Response {
    Json(json!({ "data": value })).into_response()
}

/// A WebSocket may open on any path, since a proxy may leave its prefix on. The request inside names the route.
async fn other(extract::State(state): extract::State<State>, request: Request) -> Result<Response, ApiError> {
    if websocket::is_upgrade(request.headers()) {
        return websocket::open(state, request.headers());
    }
    Err(no_route(&format!("{} {}", request.method(), request.uri().path())))
}

fn no_route(route: &str) -> ApiError {
    ApiError::new(404, "PSYNC_S2002", format!("There is no route {}", excerpt(route)))
}

/// Credentials travel in a header and never in a cookie, so no origin gains anything that it did not hold.
async fn allow_any_origin(request: Request, next: Next) -> Response {
    let mut response = if request.method() == Method::OPTIONS {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET,HEAD,POST"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type, Authorization, User-Agent, X-User-Agent"),
            (header::ACCESS_CONTROL_MAX_AGE, "3600"),
        ];
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response.headers_mut().insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Content-Type"));
    response
}
