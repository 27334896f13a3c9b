//! The agent's own API, which the API server calls for `kubectl logs`, `exec`, `attach` and `port-forward`, and
//! monitoring for usage figures.

mod access;
mod figures;
mod logs;
mod streams;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use http::StatusCode;
use keelson_api::core::ContainerStatus;

use crate::agent::Agent;
use crate::roster::Resident;
use crate::statuses;

/// The API server passes the text on to the user.
type Refusal = (StatusCode, String);
/// A namespace, a pod and a container.
type Names = (String, String, String);

pub fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/containerLogs/{namespace}/{pod}/{container}", get(logs::serve))
        .route("/exec/{namespace}/{pod}/{container}", get(streams::exec).post(streams::exec))
        .route("/attach/{namespace}/{pod}/{container}", get(streams::attach).post(streams::attach))
        .route("/portForward/{namespace}/{pod}", get(streams::port_forward).post(streams::port_forward))
        .route("/pods", get(figures::pods))
        .route("/stats/summary", get(figures::summary))
        .route("/metrics/resource", get(figures::metrics))
        .route_layer(from_fn_with_state(Arc::new(access::Gate::new(agent.clone())), access::check))
        .with_state(agent)
}

fn bad_request(message: String) -> Refusal {
    (StatusCode::BAD_REQUEST, message)
}

fn internal(error: impl Into<anyhow::Error>) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
}

fn find_pod(agent: &Agent, namespace: &str, name: &str) -> Result<Resident, Refusal> {
    let pod = agent.roster.named(namespace, name);
    pod.ok_or_else(|| (StatusCode::NOT_FOUND, format!("pod {name:?} does not exist on this node")))
}

fn find_container(agent: &Agent, (namespace, pod, name): &Names) -> Result<ContainerStatus, Refusal> {
    let found = find_pod(agent, namespace, pod)?;
    let container = statuses::named(&found.status, name);
    container.cloned().ok_or_else(|| bad_request(format!("container {name:?} in pod {pod:?} is not available")))
}
