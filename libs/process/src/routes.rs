//! Probes and metrics over HTTP.

use axum::Router;
use axum::extract::{Extension, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use keelson_pki::Identity;

use crate::{Peer, Process};

const OBSERVERS: [&str; 2] = ["system:masters", "system:monitoring"];

impl Process {
    /// The media type of [`Process::metrics`].
    pub const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// `/livez`, `/healthz` and `/readyz` for anyone, and `/metrics` for a certificate that is not a component's.
    pub fn routes(&self) -> Router {
        Router::new()
            .route("/livez", get("ok"))
            .route("/healthz", get("ok"))
            .route("/readyz", get(readyz))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }
}

async fn readyz(State(process): State<Process>) -> (StatusCode, &'static str) {
    if process.is_ready() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready") }
}

async fn metrics(State(process): State<Process>, Extension(peer): Extension<Peer>) -> Response {
    let Some(Identity { name, groups, .. }) = peer.identity() else {
        return (StatusCode::UNAUTHORIZED, "metrics need a client certificate").into_response();
    };
    // This must work while no API server does, so there is nobody to ask.
    if name.starts_with("system:") && !groups.iter().any(|group| OBSERVERS.contains(&group.as_str())) {
        return (StatusCode::FORBIDDEN, "one component may not read another's metrics").into_response();
    }
    match process.metrics() {
        Ok(text) => ([(CONTENT_TYPE, Process::METRICS_TYPE)], text).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "a metric cannot be encoded").into_response(),
    }
}
