//! What the agent of a pod's node does: its logs, and the streams of `exec`, `attach` and `port-forward`.

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::header::{CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, StatusCode};
use keelson_api::core::{Node, Pod};

use super::fetch;
use crate::http::Call;
use crate::outgoing::{Peer, Trust, agent_address, relay};
use crate::status::{Error, Result};

/// The agent has the same names for these, and judges their values.
const FOR_LOGS: [&str; 8] =
    ["follow", "previous", "timestamps", "tailLines", "limitBytes", "sinceSeconds", "sinceTime", "stream"];
/// Ours, and the agent's.
const STREAMS: [(&str, &str); 4] = [("stdin", "input"), ("stdout", "output"), ("stderr", "error"), ("tty", "tty")];
const MAX_REFUSAL_BYTES: usize = 16 << 10;

pub async fn log(call: &Call) -> Result<Response> {
    let pod = fetch::<Pod>(call, &call.access.name).await?;
    let container = choose_container(&pod, call.query.text("container"))?;
    if pod.spec.node_name.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let passed = FOR_LOGS.into_iter().filter_map(|name| Some((name, call.query.get(name)?)));
    let url = url(call, &pod, "containerLogs", Some(container), passed.collect()).await?;
    let request = http::Request::get(url).body(Body::empty()).map_err(Error::internal)?;
    let answer = checked(&pod, call.server.outgoing.send(&Peer::at_url(Trust::Agents), request).await).await?;
    let lines = answer.into_body().into_data_stream().take_until(call.ended.clone().cancelled_owned());
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(lines)).into_response())
}

pub async fn stream(call: &Call, request: Request) -> Result<Response> {
    let (pod, query) = (fetch::<Pod>(call, &call.access.name).await?, &call.query);
    let (action, container, passed) = match call.access.subresource.as_str() {
        "portforward" => ("portForward", None, query.all("ports").map(|ports| ("port", ports)).collect()),
        action => {
            let streams = STREAMS.into_iter().filter(|(ours, _)| query.flag(ours)).map(|(_, theirs)| (theirs, "1"));
            let command = query.all("command").map(|word| ("command", word));
            (action, Some(choose_container(&pod, query.text("container"))?), streams.chain(command).collect())
        }
    };
    if pod.spec.node_name.is_empty() {
        return Err(Error::bad_request(format!("pod {} does not have a host assigned", pod.metadata.name)));
    }
    if !call.headers.contains_key(UPGRADE) {
        return Err(Error::bad_request("Upgrade request required"));
    }
    let url = url(call, &pod, action, container, passed).await?;
    checked(&pod, relay(call, request, &Peer::at_url(Trust::Agents), &url, HeaderMap::new()).await).await
}

async fn url(
    call: &Call,
    pod: &Pod,
    action: &str,
    container: Option<&str>,
    query: Vec<(&str, &str)>,
) -> Result<String> {
    let node = fetch::<Node>(call, &pod.spec.node_name).await?;
    let address =
        agent_address(&node, None).ok_or_else(|| Error::internal(format!("{} has no address", node.metadata.name)))?;
    let path: Vec<_> = [action, &pod.metadata.namespace, &pod.metadata.name].into_iter().chain(container).collect();
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    Ok(format!("https://{address}/{}?{query}", path.join("/")))
}

/// Turns the agent's refusal into ours.
async fn checked(pod: &Pod, answer: anyhow::Result<Response>) -> Result<Response> {
    let node = &pod.spec.node_name;
    let answer = answer.map_err(|error| Error::internal(format!("cannot reach the agent of {node}: {error:#}")))?;
    let code = answer.status();
    if code.is_success() || code.is_informational() {
        return Ok(answer);
    }
    let text = axum::body::to_bytes(answer.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let text = String::from_utf8_lossy(&text).trim().to_owned();
    Err(match code {
        // The runtime refuses a version of the protocol that it lacks, and the client then tries an older one.
        StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::UNPROCESSABLE_ENTITY => Error::bad_request(text),
        StatusCode::NOT_FOUND => Error::new(404, "NotFound", text),
        _ => Error::internal(format!("the agent of {node} answered {code}: {text}")),
    })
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
