//! The listener, the connector and the routes, over loopback.

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Extension, Request};
use axum::routing::get;
use http::{Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use keelson_pki::{Authority, ClientAuth, Pem, Protocol, ServerTls, Subject, client_config};
use keelson_process::{Connector, Listener, Peer, Process};
use prometheus_client::metrics::counter::Counter;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;

struct Server {
    authority: Authority,
    /// The authorities of its clients.
    believed: NamedTempFile,
    process: Process,
    url: String,
    task: JoinHandle<()>,
}

async fn echo(request: Request) -> Response<Body> {
    tokio::spawn(async {
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
        tokio::io::copy(&mut reader, &mut writer).await
    });
    Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "echo")
        .body(Body::empty())
        .unwrap()
}

impl Server {
    async fn start() -> Self {
        let (authority, process) = (Authority::generate("ca").unwrap(), Process::default());
        let serving = authority.issue(&Subject::server("server", ["127.0.0.1"])).unwrap();
        let believed = NamedTempFile::new().unwrap();
        std::fs::write(&believed, authority.certificate_pem()).unwrap();
        let tls = ServerTls::new(serving.into(), Pem::file(believed.path()), ClientAuth::Optional);
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), tls.unwrap()).await.unwrap();
        let who = async |Extension(peer): Extension<Peer>| format!("{:?}", peer.identity().map(|who| &who.name));
        let endless = async || Body::from_stream(futures::stream::pending::<std::io::Result<Vec<u8>>>());
        let routes = process.routes().route("/who", get(who)).route("/echo", get(echo)).route("/watch", get(endless));
        let url = format!("https://{}", listener.address());
        Self { task: tokio::spawn(listener.serve(routes, process.shutdown())), authority, believed, process, url }
    }

    /// Asks with a certificate from `issuer`.
    async fn send(&self, protocol: Protocol, issuer: Option<&Authority>, path: &str) -> Response<Incoming> {
        let credential = issuer.map(|issuer| issuer.issue(&Subject::client("ada")).unwrap().into());
        let config = client_config(Pem::Data(self.authority.certificate_pem().into()), credential, protocol).unwrap();
        let url: Uri = format!("{}{path}", self.url).parse().unwrap();
        let stream = Connector::new(config).connect(&url).await.unwrap();
        let request = http::Request::get(url);
        match protocol {
            Protocol::Http1 => {
                let (mut sender, connection) = http1::handshake(stream).await.unwrap();
                tokio::spawn(connection.with_upgrades());
                sender.send_request(request.header("upgrade", "echo").body(Body::empty()).unwrap()).await.unwrap()
            }
            Protocol::Http2 => {
                let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
                tokio::spawn(connection);
                sender.send_request(request.body(Body::empty()).unwrap()).await.unwrap()
            }
        }
    }
}

async fn text(response: Response<Incoming>) -> Result<String, axum::Error> {
    let bytes = axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[tokio::test]
async fn both_protocols_tell_who_calls() {
    let (server, stranger) = (Server::start().await, Authority::generate("ca").unwrap());
    for protocol in [Protocol::Http1, Protocol::Http2] {
        for (issuer, expected) in
            [(Some(&server.authority), r#"Some("ada")"#), (Some(&stranger), "None"), (None, "None")]
        {
            assert_eq!(text(server.send(protocol, issuer, "/who").await).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn probes_are_open_and_metrics_are_not() {
    let server = Server::start().await;
    let status = async |path| server.send(Protocol::Http2, None, path).await.status();
    assert_eq!(status("/livez").await, StatusCode::OK);
    assert_eq!(status("/readyz").await, StatusCode::SERVICE_UNAVAILABLE);
    server.process.set_ready(true);
    assert_eq!(status("/readyz").await, StatusCode::OK);
    assert_eq!(status("/metrics").await, StatusCode::UNAUTHORIZED);

    server.process.register("greetings", "How many", Counter::<u64>::default()).inc();
    let metrics = text(server.send(Protocol::Http2, Some(&server.authority), "/metrics").await).await.unwrap();
    assert!(metrics.contains("\ngreetings_total 1\n"), "{metrics}");
}

#[tokio::test]
async fn a_connection_can_be_upgraded() {
    let server = Server::start().await;
    let mut stream = TokioIo::new(hyper::upgrade::on(server.send(Protocol::Http1, None, "/echo").await).await.unwrap());
    stream.write_u32(0xfeed).await.unwrap();
    assert_eq!(stream.read_u32().await.unwrap(), 0xfeed);
}

#[tokio::test]
async fn an_endless_response_does_not_hold_up_shutdown() {
    let server = Server::start().await;
    let watch = server.send(Protocol::Http2, None, "/watch").await;
    server.process.shutdown().cancel();
    server.task.await.unwrap();
    assert!(text(watch).await.is_err());
}

#[tokio::test]
async fn a_connection_ends_when_its_authority_is_retired() {
    let (server, successor) = (Server::start().await, Authority::generate("next").unwrap());
    std::fs::write(&server.believed, [server.authority.certificate_pem(), successor.certificate_pem()].concat())
        .unwrap();
    let old = server.send(Protocol::Http2, Some(&server.authority), "/watch").await;
    let new = tokio::spawn(text(server.send(Protocol::Http2, Some(&successor), "/watch").await));
    std::fs::write(&server.believed, successor.certificate_pem()).unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(60), text(old)).await.unwrap().is_err());
    assert!(!new.is_finished());
}
