//! The agent's own API, which the API server calls for `kubectl logs`, `exec`, `attach` and `port-forward`.

mod access;
mod logs;
mod streams;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use http::StatusCode;
use keelson_api::core::{ContainerStatus, Pod, PodStatus};
use keelson_client::Key;

use crate::agent::Agent;

/// The API server passes the text on to the user.
type Refusal = (StatusCode, String);

pub fn routes(agent: Arc<Agent>) -> Router {
    Router::new()
        .route("/containerLogs/{namespace}/{pod}/{container}", get(logs::serve))
        .route("/exec/{namespace}/{pod}/{container}", get(streams::exec).post(streams::exec))
        .route("/attach/{namespace}/{pod}/{container}", get(streams::attach).post(streams::attach))
        .route("/portForward/{namespace}/{pod}", get(streams::port_forward).post(streams::port_forward))
        .route_layer(from_fn_with_state(Arc::new(access::Gate::new(agent.clone())), access::check))
        .with_state(agent)
}

fn bad_request(message: String) -> Refusal {
    (StatusCode::BAD_REQUEST, message)
}

fn internal(error: impl Into<anyhow::Error>) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
}

fn find_pod(agent: &Agent, namespace: &str, name: &str) -> Result<Arc<Pod>, Refusal> {
    let pod = agent.pods.get(&Key::new(namespace, name));
    pod.ok_or_else(|| (StatusCode::NOT_FOUND, format!("pod {name:?} does not exist on this node")))
}

fn find_container(
    agent: &Agent,
    (namespace, pod, name): &(String, String, String),
) -> Result<ContainerStatus, Refusal> {
    let found = find_pod(agent, namespace, pod)?;
    let fresh = agent.statuses.lock().get(&found.metadata.uid).cloned();
    let status: &PodStatus = fresh.as_deref().unwrap_or(&found.status);
    let all = status.init_container_statuses.iter().chain(&status.container_statuses);
    let container = all.chain(&status.ephemeral_container_statuses).find(|container| container.name == *name);
    container.cloned().ok_or_else(|| bad_request(format!("container {name:?} in pod {pod:?} is not available")))
}

/// A status's id begins with the runtime's name.
fn runtime_id(id: &str) -> String {
    id.split_once("://").map_or(id, |(_, id)| id).to_owned()
}
