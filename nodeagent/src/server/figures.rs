//! `/pods`, `/stats/summary` and `/metrics/resource`.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use keelson_api::Message;
use keelson_api::core::{Pod, PodStatus};
use serde_json::{Value, json};

use super::{Refusal, internal};
use crate::agent::Agent;
use crate::roster::Resident;
use crate::usage::{self, Depth, measure};

fn as_json(body: Value) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], body.to_string())
}

pub async fn pods(State(agent): State<Arc<Agent>>) -> impl IntoResponse {
    let item = |Resident { pod, status, .. }| Pod { status: PodStatus::clone(&status), ..Pod::clone(&pod) }.to_value();
    let items: Vec<Value> = agent.roster.all().into_iter().map(item).collect();
    as_json(json!({"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": items}))
}

pub async fn summary(State(agent): State<Arc<Agent>>, RawQuery(query): RawQuery) -> Result<impl IntoResponse, Refusal> {
    let is_brief = query.is_some_and(|query| query.split('&').any(|pair| pair == "only_cpu_and_memory=true"));
    let depth = if is_brief { Depth::Containers } else { Depth::Disks };
    usage::summary::summary(&agent, depth).await.map(as_json).map_err(internal)
}

pub async fn metrics(State(agent): State<Arc<Agent>>) -> Result<impl IntoResponse, Refusal> {
    let pods = measure(&agent, agent.roster.all(), Depth::Containers).await.map_err(internal)?;
    let text = usage::metrics::text(agent.machine.usage().map_err(internal)?, &pods, Timestamp::now());
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
