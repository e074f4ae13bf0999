//! Which route answers a request.

use axum::Router;
use axum::extract::{self, Request};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, post};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::answer::{Answer, Cause, no_route};
use super::routes::{admin, console, probes, stream, upload, write_checkpoint};
use super::state::State;
use super::transport::server::serve_router;
use super::transport::websocket;
use crate::devices;

pub async fn serve(listener: TcpListener, state: State, shutdown: CancellationToken) {
    let for_clients = Router::new()
        .route("/sync/stream", post(stream::open))
        .merge(write_checkpoint::router())
        .merge(upload::router());
    let again = for_clients.clone().fallback(other).method_not_allowed_fallback(other).with_state(state.clone());
    let router = for_clients
        .route("//{*path}", any(move |request| with_one_slash(again, request)))
        .merge(admin::router(&state))
        .merge(probes::router())
        .merge(console::router(&state))
        .fallback(other)
        .method_not_allowed_fallback(other)
        .layer(middleware::map_response_with_state(state.clone(), log_cause))
        .layer(middleware::from_fn(allow_any_origin))
        .with_state(state.clone());
    devices::keep_up(&state.devices, &state.storage, serve_router(listener, router, shutdown)).await;
}

/// SDKs double the slash if their endpoint ends in one. Only the clients' routes allow that, so that it leads past no
/// proxy that blocks the others by their paths.
async fn with_one_slash(for_clients: Router, mut request: Request) -> Response {
    let target = request.uri().path_and_query().map(|target| format!("/{}", target.as_str().trim_start_matches('/')));
    if let Some(uri) = target.and_then(|target| target.parse().ok()) {
        *request.uri_mut() = uri;
    }
    let Ok(response) = TowerToHyperService::new(for_clients).call(request).await;
    response
}

/// A WebSocket may open on any path, since a proxy may leave its prefix on. The request inside names the route.
async fn other(extract::State(state): extract::State<State>, request: Request) -> Answer {
    if websocket::is_upgrade(request.headers()) {
        return Ok(websocket::open(state, request.headers())?);
    }
    Err(no_route(&format!("{} {}", request.method(), request.uri().path())).into())
}

async fn log_cause(extract::State(state): extract::State<State>, response: Response) -> Response {
    if let Some(Cause(cause)) = response.extensions().get() {
        state.failed_requests.note(cause);
    }
    response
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
