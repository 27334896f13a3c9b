//! A server that hands each request to the test.

use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use keelson_api::fence;
use keelson_client::{Client, Config, Server};
use keelson_pki::{Authority, ClientAuth, KeyPair, Pem, ServerTls, Subject};
use keelson_process::{CancellationToken, Listener};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

/// It guards against a hang, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(60);

static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::generate("test").unwrap());

fn pem(text: &str) -> Pem {
    Pem::Data(text.into())
}

pub fn url(address: std::net::SocketAddr) -> Server {
    format!("https://{address}").parse().unwrap()
}

pub fn config(servers: &[&Server]) -> Config {
    let servers = servers.iter().copied().cloned().collect();
    Config { servers, authority: pem(AUTHORITY.certificate_pem()), server_name: None, identity: None, token: None }
}

pub fn client(servers: &[&Server]) -> Client {
    Client::new(config(servers), "test").unwrap()
}

pub struct Scripted {
    pub url: Server,
    arriving: mpsc::UnboundedReceiver<Call>,
    /// Calls that came while another was expected.
    waiting: Vec<Call>,
}

/// A request that waits for its answer.
pub struct Call {
    /// Such as `GET /api/v1/pods?watch=true`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    reply: oneshot::Sender<Response>,
}

impl Scripted {
    pub async fn start() -> Self {
        Self::with_fence(false).await
    }

    /// It answers the question about the fence by itself.
    pub async fn with_fence(enforced: bool) -> Self {
        let issued = AUTHORITY.issue(&Subject::server("server", ["127.0.0.1"])).unwrap();
        let credential = KeyPair { certificate: pem(&issued.certificate), key: pem(&issued.key) };
        let tls = ServerTls::new(credential, pem(AUTHORITY.certificate_pem()), ClientAuth::Optional).unwrap();
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), tls).await.unwrap();
        let url = url(listener.address());

        let (calls, arriving) = mpsc::unbounded_channel();
        let hand_over = move |head: Parts, body: Bytes| async move {
            let (reply, answer) = oneshot::channel();
            let line = format!("{} {}", head.method, head.uri.path_and_query().unwrap());
            _ = calls.send(Call { line, headers: head.headers, body, reply });
            answer.await.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR.into_response())
        };
        let acknowledgement = AppendHeaders(enforced.then_some((fence::HEADER, fence::ENFORCED)));
        let routes = Router::new().route("/livez", get(move || async move { acknowledgement }));
        tokio::spawn(listener.serve(routes.fallback(hand_over), CancellationToken::new()));
        Self { url, arriving, waiting: Vec::new() }
    }

    /// The earliest call whose line contains `part`.
    pub async fn expect(&mut self, part: &str) -> Call {
        loop {
            if let Some(position) = self.waiting.iter().position(|call| call.line.contains(part)) {
                return self.waiting.remove(position);
            }
            let call = timeout(PATIENCE, self.arriving.recv()).await.unwrap_or_else(|_| panic!("no {part} came"));
            self.waiting.extend(call);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.arriving.is_empty()
    }
}

impl Call {
    pub fn respond(self, response: impl IntoResponse) {
        _ = self.reply.send(response.into_response());
    }

    /// One line of JSON: an object, a list, or a watch that ends after one event.
    pub fn answer(self, body: Value) {
        self.respond(format!("{body}\n"));
    }

    pub fn echo(self) {
        let body = self.body.clone();
        self.respond(body);
    }

    pub fn refuse(self, code: StatusCode) {
        self.respond((code, json!({"code": code.as_u16(), "message": "refused"}).to_string()));
    }
}
