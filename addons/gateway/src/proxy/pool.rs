//! Connections to backends, kept for the next request.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http::{Request, Response};
use http_body::Body as _;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use keelson_process::SHARED_WINDOW;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::body::Body;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// How many of a backend's endpoints one request tries to reach.
const MAX_TRIES: usize = 3;
/// For each endpoint. Any more are closed.
const MAX_IDLE: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// How much of one HTTP/2 answer may wait here for a slow client.
const STREAM_WINDOW: u32 = 256 << 10;

#[derive(Default)]
pub struct Pool(RwLock<HashMap<SocketAddr, Arc<Endpoint>>>);

#[derive(Default)]
struct Endpoint {
    /// Each with the time since when. The oldest is first.
    idle: Mutex<VecDeque<(http1::SendRequest<Body>, Instant)>>,
    /// With the time of its last use.
    shared: Mutex<Option<(http2::SendRequest<Body>, Instant)>>,
}

pub struct Loan {
    sender: Option<http1::SendRequest<Body>>,
    endpoint: Arc<Endpoint>,
}

/// What went wrong, and the request if it is safe to send again.
type Failure = (anyhow::Error, Option<Request<Body>>);

impl Pool {
    /// To a random endpoint, and to the next if that cannot be reached. A request is never carried out twice, unless
    /// that is harmless.
    pub async fn send(
        &self,
        endpoints: &[SocketAddr],
        speaks_http2: bool,
        mut request: Request<Body>,
    ) -> Result<Response<Body>> {
        let (first, mut last_error) = (fastrand::usize(..endpoints.len().max(1)), None);
        for (index, address) in endpoints.iter().cycle().skip(first).take(MAX_TRIES).enumerate() {
            let (endpoint, may_reuse) = (self.endpoint(*address), index == 0);
            let outcome = match speaks_http2 {
                true => endpoint.send_http2(*address, request).await,
                false => endpoint.send_http1(*address, request, may_reuse).await,
            };
            match outcome {
                Ok(response) => return Ok(response),
                Err((error, Some(unsent))) => (last_error, request) = (Some(error), unsent),
                Err((error, None)) => return Err(error),
            }
        }
        Err(last_error.unwrap_or_else(|| anyhow!("there is no endpoint")))
    }

    pub fn tidy(&self) {
        self.0.write().retain(|_, endpoint| {
            let (mut idle, mut shared) = (endpoint.idle.lock(), endpoint.shared.lock());
            idle.retain(|(sender, since)| !sender.is_closed() && since.elapsed() < IDLE_LIMIT);
            shared.take_if(|(_, used)| used.elapsed() > IDLE_LIMIT);
            !idle.is_empty() || shared.is_some() || Arc::strong_count(endpoint) > 1
        });
    }

    fn endpoint(&self, address: SocketAddr) -> Arc<Endpoint> {
        let known = self.0.read().get(&address).cloned();
        known.unwrap_or_else(|| self.0.write().entry(address).or_default().clone())
    }
}

impl Endpoint {
    async fn send_http1(
        self: Arc<Self>,
        address: SocketAddr,
        request: Request<Body>,
        may_reuse: bool,
    ) -> Result<Response<Body>, Failure> {
        let idle = may_reuse.then(|| self.take_idle()).flatten();
        // The backend may be closing a kept connection just now.
        let spare = (idle.is_some() && request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
            let mut spare = Request::new(Body::default());
            (*spare.method_mut(), *spare.uri_mut()) = (request.method().clone(), request.uri().clone());
            *spare.headers_mut() = request.headers().clone();
            spare
        });
        let mut sender = match idle {
            Some(sender) => sender,
            None => match Box::pin(connect_http1(address)).await {
                Ok(sender) => sender,
                Err(error) => return Err((error, Some(request))),
            },
        };
        let response = sender.try_send_request(request).await.map_err(|mut failure| {
            let unsent = failure.take_message().or(spare);
            (failure.into_error().into(), unsent)
        })?;
        let loan = Some(Loan { sender: Some(sender), endpoint: self });
        Ok(response.map(|passing| Body { passing: Some(passing), _loan: loan, ..Body::default() }))
    }

    /// The newest, unless it is still finishing its last exchange.
    fn take_idle(&self) -> Option<http1::SendRequest<Body>> {
        let mut idle = self.idle.lock();
        let position = idle.iter().rposition(|(sender, _)| sender.is_ready())?;
        idle.remove(position).map(|(sender, _)| sender)
    }

    async fn send_http2(&self, address: SocketAddr, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let open = self.shared.lock().as_ref().map(|(sender, _)| sender.clone()).filter(|sender| !sender.is_closed());
        let mut sender = match open {
            Some(sender) => sender,
            None => match Box::pin(connect_http2(address)).await {
                Ok(sender) => sender,
                Err(error) => return Err((error, Some(request))),
            },
        };
        *self.shared.lock() = Some((sender.clone(), Instant::now()));
        let response = sender.try_send_request(request).await.map_err(|mut failure| {
            let unsent = failure.take_message();
            (failure.into_error().into(), unsent)
        })?;
        Ok(response.map(|passing| Body { passing: Some(passing), ..Body::default() }))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut idle = self.endpoint.idle.lock();
        idle.extend(self.sender.take().filter(|sender| !sender.is_closed()).map(|sender| (sender, Instant::now())));
        if idle.len() > MAX_IDLE {
            idle.pop_front();
        }
    }
}

async fn connect(address: SocketAddr) -> Result<TokioIo<TcpStream>> {
    let stream = timeout(CONNECT_LIMIT, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

async fn connect_http1(address: SocketAddr) -> Result<http1::SendRequest<Body>> {
    let (sender, connection) = http1::handshake(connect(address).await?).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn connect_http2(address: SocketAddr) -> Result<http2::SendRequest<Body>> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_connection_window_size(SHARED_WINDOW).initial_stream_window_size(STREAM_WINDOW);
    let (sender, connection) = builder.timer(TokioTimer::new()).handshake(connect(address).await?).await?;
    tokio::spawn(connection);
    Ok(sender)
}
