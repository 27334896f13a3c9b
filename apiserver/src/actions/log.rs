//! A container's log, which the agent of its node streams.

use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{CONTENT_TYPE, HOST};
use http::{Request, StatusCode, Uri};
use hyper::body::Incoming;
use keelson_api::core::{Node, Pod};
use keelson_process::Connector;

use super::fetch;
use crate::http::Call;
use crate::status::{Error, Result};

/// The agent has the same names for these, and judges their values.
const PASSED_ON: [&str; 8] =
    ["follow", "previous", "timestamps", "tailLines", "limitBytes", "sinceSeconds", "sinceTime", "stream"];
const AGENT_PORT: u16 = 10250;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const MAX_REFUSAL_BYTES: usize = 16 << 10;

pub async fn stream(call: &Call) -> Result<Response> {
    let pod = fetch::<Pod>(call, &call.access.name).await?;
    let container = choose_container(&pod, call.query.text("container"))?;
    if pod.spec.node_name.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let node = fetch::<Node>(call, &pod.spec.node_name).await?;
    let passed = PASSED_ON.iter().filter_map(|name| Some((name, call.query.get(name)?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(passed).finish();
    let path = format!("/containerLogs/{}/{}/{container}?{query}", pod.metadata.namespace, pod.metadata.name);

    let answer = ask(&call.server.agents, &node, &path).await;
    let answer = answer
        .map_err(|error| Error::internal(format!("cannot reach the agent of {}: {error:#}", node.metadata.name)))?;
    let (code, body) = (answer.status(), Body::new(answer.into_body()));
    if !code.is_success() {
        let text = axum::body::to_bytes(body, MAX_REFUSAL_BYTES).await.unwrap_or_default();
        let text = String::from_utf8_lossy(&text).trim().to_owned();
        return Err(match code {
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Error::bad_request(text),
            StatusCode::NOT_FOUND => Error::new(404, "NotFound", text),
            _ => Error::internal(format!("the agent of {} answered {code}: {text}", node.metadata.name)),
        });
    }
    let lines = body.into_data_stream().take_until(call.server.process.shutdown().cancelled_owned());
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(lines)).into_response())
}

fn choose_container<'a>(pod: &'a Pod, wanted: &'a str) -> Result<&'a str> {
    let ephemeral = pod.spec.ephemeral_containers.iter().map(|container| container.name.as_str());
    let all: Vec<_> = pod.spec.all_containers().map(|container| container.name.as_str()).chain(ephemeral).collect();
    let pod_name = &pod.metadata.name;
    match (wanted, pod.spec.containers.as_slice()) {
        ("", [only]) => Ok(&only.name),
        ("", _) => Err(Error::bad_request(format!(
            "a container name must be specified for pod {pod_name}, choose one of: [{}]",
            all.join(" ")
        ))),
        _ if all.contains(&wanted) => Ok(wanted),
        _ => Err(Error::bad_request(format!("container {wanted} is not valid for pod {pod_name}"))),
    }
}

async fn ask(connector: &Connector, node: &Node, path: &str) -> anyhow::Result<http::Response<Incoming>> {
    let agent = address_of(node)?;
    let stream = tokio::time::timeout(CONNECT_LIMIT, connector.connect(&agent)).await.context("no answer")??;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(path).header(HOST, agent.authority().map_or("", |authority| authority.as_str()));
    Ok(sender.send_request(request.body(Body::empty())?).await?)
}

fn address_of(Node { status, .. }: &Node) -> anyhow::Result<Uri> {
    let of_type = |wanted: &str| status.addresses.iter().find(|address| address.r#type == wanted);
    let found = ["InternalIP", "InternalDNS", "Hostname", "ExternalIP", "ExternalDNS"].into_iter().find_map(of_type);
    let host = &found.context("the node has no address")?.address;
    let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
    let port = u16::try_from(status.daemon_endpoints.kubelet_endpoint.port)
        .ok()
        .filter(|port| *port > 0)
        .unwrap_or(AGENT_PORT);
    Ok(Uri::builder().scheme("https").authority(format!("{host}:{port}")).path_and_query("/").build()?)
}
