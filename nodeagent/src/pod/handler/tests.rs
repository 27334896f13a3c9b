//! Probes and hooks against a server on loopback.

use std::convert::Infallible;

use ::http::header::{HOST, LOCATION, USER_AGENT};
use ::http::{HeaderMap, Request, Response};
use axum::body::{Body, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::*;
use crate::testing::object;

const PATIENCE: Duration = Duration::from_secs(60);

async fn answer(request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let headers = request.headers();
    // The same server by another name, which a probe must take for another host.
    let elsewhere = headers.get(HOST).map(|host| host.to_str().unwrap().replace("127.0.0.1", "localhost"));
    let elsewhere = format!("http://{}/broken", elsewhere.unwrap_or_default());
    let (status, location) = match request.uri().path() {
        "/grpc.health.v1.Health/Check" => return Ok(health(request).await),
        "/ok" | "/two%20words" => (200, ""),
        "/picky" if headers[HOST] == "web.test" && !headers.contains_key(USER_AGENT) => (200, ""),
        "/moved" => (302, "broken"),
        "/loop" => (302, "/loop"),
        "/away" => (302, elsewhere.as_str()),
        "/silent" => std::future::pending().await,
        _ => (500, ""),
    };
    Ok(Response::builder().status(status).header(LOCATION, location).body(Body::empty()).unwrap())
}

/// The service `up` is serving, and no other.
async fn health(request: Request<Incoming>) -> Response<Body> {
    let asked = request.collect().await.unwrap().to_bytes();
    let frame = Bytes::from(vec![0, 0, 0, 0, 2, 0x08, if asked.ends_with(b"up") { 1 } else { 2 }]);
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    Response::new(Body::new(Full::new(frame).with_trailers(async { Some(Ok(trailers)) })))
}

/// A container whose port `web` is the server's.
async fn target() -> (Target, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(async move { server.serve_connection(TokioIo::new(stream), service_fn(answer)).await });
        }
    });
    let container = object(json!({"ports": [{"name": "web", "containerPort": port}]}));
    let runtime = Runtime::new("/dev/null").unwrap();
    (Target { runtime, container, id: String::new(), address: Some("127.0.0.1".into()) }, port)
}

fn get(path: &str) -> Value {
    json!({"httpGet": {"port": "web", "path": path}})
}

#[tokio::test]
async fn a_probe_passes_fails_or_cannot_be_tried() {
    let (target, port) = target().await;
    let headers = json!([{"name": "Host", "value": "web.test"}, {"name": "User-Agent", "value": ""}]);
    for (probe, expected) in [
        (get("/ok"), "Passed"),
        (get("two words"), "Passed"),
        (json!({"httpGet": {"port": port, "path": "/picky", "httpHeaders": headers}}), "Passed"),
        (get("/moved"), "Failed(\"HTTP probe failed with statuscode: 500"),
        (get("/loop"), "Failed(\"stopped after 10 redirects"),
        (get("/away"), "Passed"),
        (json!({"tcpSocket": {"port": "web"}}), "Passed"),
        (json!({"tcpSocket": {"port": "other"}}), "Unknown(\"the container has no port other"),
        (json!({"grpc": {"port": port, "service": "up"}}), "Passed"),
        (json!({"grpc": {"port": port, "service": "down"}}), "Failed(\"the service is not serving"),
        (json!({"exec": {"command": ["true"]}}), "Unknown"),
    ] {
        let outcome = format!("{:?}", target.probe(&object(probe.clone()), PATIENCE).await);
        assert!(outcome.starts_with(expected), "{probe}: {outcome}");
    }
    let outcome = target.probe(&object(get("/silent")), Duration::from_millis(10)).await;
    assert_eq!(outcome, Outcome::Failed("no answer within 10ms".into()));
}

#[tokio::test]
async fn a_hook_needs_only_to_be_delivered() {
    let (target, _) = target().await;
    assert!(target.run_hook(&object(get("/broken"))).await.is_ok());
    assert!(target.run_hook(&object(json!({"exec": {"command": ["true"]}}))).await.is_err());
}
