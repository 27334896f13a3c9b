//! Probes, metrics and spans over HTTP.

use axum::Router;
use axum::extract::{Extension, Path, Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use keelson_pki::Identity;

use crate::{Peer, Process};

const OBSERVERS: [&str; 2] = ["system:masters", "system:monitoring"];

impl Process {
    /// The media type of [`Process::metrics`].
    pub const METRICS_TYPE: &str = prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

    /// `/livez`, `/healthz` and `/readyz` for anyone, and `/metrics` and `/debug/traces/ID` for observers.
    pub fn routes(&self) -> Router {
        let observed = Router::new().route("/metrics", get(metrics)).route("/debug/traces/{id}", get(spans));
        for_observers(observed)
            .route("/livez", get("ok"))
            .route("/healthz", get("ok"))
            .route("/readyz", get(readyz))
            .with_state(self.clone())
    }
}

/// Opens routes only to a certificate that is not a component's.
pub fn for_observers<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
    routes.route_layer(from_fn(async |Extension(peer): Extension<Peer>, request: Request, next: Next| {
        let Some(Identity { name, groups, .. }) = peer.identity() else {
            return (StatusCode::UNAUTHORIZED, "metrics need a client certificate").into_response();
        };
        // This must work while no API server does, so there is nobody to ask.
        if name.starts_with("system:") && !groups.iter().any(|group| OBSERVERS.contains(&group.as_str())) {
            return (StatusCode::FORBIDDEN, "one component may not read another's metrics").into_response();
        }
        next.run(request).await
    }))
}

async fn readyz(State(process): State<Process>) -> (StatusCode, &'static str) {
    if process.is_ready() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready") }
}

async fn spans(State(process): State<Process>, Path(trace): Path<String>) -> Response {
    match process.spans(&trace) {
        Some(spans) => ([(CONTENT_TYPE, "application/json")], spans).into_response(),
        None => (StatusCode::NOT_FOUND, "tracing is off").into_response(),
    }
}

async fn metrics(State(process): State<Process>) -> Response {
    match process.metrics() {
        Ok(text) => ([(CONTENT_TYPE, Process::METRICS_TYPE)], text).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "a metric cannot be encoded").into_response(),
    }
}
