//! `/exec`, `/attach` and `/portForward`. The runtime speaks their protocols, and we join the client to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use http::Uri;
use hyper_util::rt::TokioIo;
use keelson_proto_cri as cri;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Names, Refusal, bad_request, find_container, find_pod, internal};
use crate::agent::Agent;
use crate::runtime::Observed;
use crate::statuses::runtime_id;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

pub async fn exec(
    State(agent): State<Arc<Agent>>,
    Path(names): Path<Names>,
    request: Request,
) -> Result<Response, Refusal> {
    let cri::AttachRequest { container_id, stdin, tty, stdout, stderr } = streams(&agent, &names, &request)?;
    let cmd = values(&request, "command");
    let url = agent.runtime.exec_url(cri::ExecRequest { container_id, cmd, tty, stdin, stdout, stderr }).await;
    join(url, request).await
}

pub async fn attach(
    State(agent): State<Arc<Agent>>,
    Path(names): Path<Names>,
    request: Request,
) -> Result<Response, Refusal> {
    let streams = streams(&agent, &names, &request)?;
    join(agent.runtime.attach_url(streams).await, request).await
}

pub async fn port_forward(
    State(agent): State<Arc<Agent>>,
    Path((namespace, name)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Refusal> {
    let pod = find_pod(&agent, &namespace, &name)?.pod;
    let observed = agent.runtime.observe(&pod.metadata.uid, &Observed::default()).await.map_err(internal)?;
    let sandbox = observed.ready_sandbox().ok_or_else(|| bad_request(format!("pod {name:?} is not running")))?;
    let ports = values(&request, "port");
    let port = ports.iter().flat_map(|list| list.split(',')).map(|port| port.parse::<u16>().map(i32::from));
    let port = port.collect::<Result<_, _>>().map_err(|_| bad_request(format!("{ports:?} are not all ports")))?;
    let url =
        agent.runtime.port_forward_url(cri::PortForwardRequest { pod_sandbox_id: sandbox.id.clone(), port }).await;
    join(url, request).await
}

fn values(request: &Request, name: &str) -> Vec<String> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    pairs.filter(|(key, _)| key == name).map(|(_, value)| value.into_owned()).collect()
}

fn streams(agent: &Agent, names: &Names, request: &Request) -> Result<cri::AttachRequest, Refusal> {
    let container = find_container(agent, names)?;
    if container.state.running.is_none() {
        return Err(bad_request(format!("container {:?} is not running", container.name)));
    }
    let [stdin, stdout, stderr, tty] = ["input", "output", "error", "tty"].map(|name| values(request, name) == ["1"]);
    let container_id = runtime_id(&container.container_id).to_owned();
    // A terminal has one output.
    Ok(cri::AttachRequest { container_id, stdin, stdout, stderr: stderr && !tty, tty })
}

async fn join(url: Result<String>, request: Request) -> Result<Response, Refusal> {
    let joined = timeout(CONNECT_LIMIT, proxy(url.map_err(internal)?, request)).await;
    joined.map_err(internal)?.context("reach the runtime's streaming server").map_err(internal)
}

async fn proxy(url: String, mut request: Request) -> Result<Response> {
    let url: Uri = url.parse()?;
    let stream = TcpStream::connect(url.authority().context("its address has no host")?.as_str()).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());

    let mut onward = Request::builder().method(request.method()).uri(url.path()).body(Body::empty())?;
    *onward.headers_mut() = request.headers().clone();
    let mut response = sender.send_request(onward).await?;
    keelson_process::join_if_upgraded(hyper::upgrade::on(&mut request), &mut response, Default::default());
    Ok(response.map(Body::new))
}
