//! A TLS port that serves HTTP/2, and HTTP/1.1 with upgrades.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use keelson_pki::{ClientAuth, KeyPair, Pem, Protocol, ServerTls};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{interval, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::{BoxError, Service, ServiceExt};

use crate::activity::Activity;
use crate::{Credential, Peer, trace};

/// Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 16_384;
/// So many may be without a good certificate, which leaves room for the cluster's own programs. More are closed.
const MAX_STRANGERS: usize = MAX_CONNECTIONS * 3 / 4;
/// Such a connection is closed once it has had no request for at least this long.
const IDLE_LIMIT: Duration = Duration::from_secs(90);
/// For each HTTP/2 connection. Further requests wait in the client, or make it open another.
const MAX_STREAMS: u32 = 1_000;
/// A request with more is answered with 431. Tokens that list many groups need room.
const MAX_HEADER_BYTES: u32 = 256 << 10;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// A quiet HTTP/2 connection is pinged after this long, and closed after as long again without an answer.
/// An HTTP/1.1 connection is closed if the next request's head takes this long.
const QUIET_LIMIT: Duration = Duration::from_secs(30);
/// How long requests may go on after shutdown. Watches never end by themselves.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);
/// How often the clients' authorities are looked at, to end the connections of one that is believed no more.
const AUTHORITIES_PERIOD: Duration = Duration::from_secs(5);
/// A connection is closed this long before its certificate expires, so that its client shows the renewed one in time.
const EXPIRY_NOTICE: Duration = Duration::from_secs(30);
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ServingArgs {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0", help_heading = "Serving")]
    pub bind_address: IpAddr,
    /// The HTTPS port [default: the one that Kubernetes gives this component]
    #[arg(long, value_name = "PORT", help_heading = "Serving")]
    pub secure_port: Option<u16>,
    /// The serving certificate, followed by any intermediates
    #[arg(long, value_name = "FILE", help_heading = "Serving")]
    pub tls_cert_file: PathBuf,
    /// The serving certificate's key
    #[arg(long, value_name = "FILE", help_heading = "Serving")]
    pub tls_private_key_file: PathBuf,
    /// The authorities whose client certificates are believed
    #[arg(long, value_name = "FILE", help_heading = "Serving")]
    pub client_ca_file: PathBuf,
}

impl ServingArgs {
    /// Opens the port. Client certificates are optional there, because probes bring none.
    pub async fn bind(&self, default_port: u16) -> anyhow::Result<Listener> {
        let credential = KeyPair::files(&self.tls_cert_file, &self.tls_private_key_file);
        let tls = ServerTls::new(credential, Pem::file(&self.client_ca_file), ClientAuth::Optional)?;
        Listener::bind((self.bind_address, self.secure_port.unwrap_or(default_port)).into(), tls).await
    }
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: ServerTls,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: ServerTls) -> anyhow::Result<Self> {
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address: socket.local_addr()?, socket, tls })
    }

    /// The address in use, which tells the port when 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown`, and returns once every connection has closed.
    pub async fn serve<S, B>(self, service: S, shutdown: CancellationToken)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let Self { socket, address, tls } = self;
        tracing::info!(%address, "listening");
        let (connections, room) = (TaskTracker::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        let (authorities, mut have_changed) = (watch::Sender::new(()), tls.follow_authorities());
        let mut looks = interval(AUTHORITIES_PERIOD);
        let mut next = async || loop {
            tokio::select! {
                accepted = async { (room.clone().acquire_owned().await, socket.accept().await) } => break accepted,
                _ = looks.tick() => authorities.send_if_modified(|()| have_changed()),
            };
        };
        let gate = Gate { tls: tls.clone(), strangers, authorities: authorities.subscribe() };
        while let Some((permit, accepted)) = shutdown.run_until_cancelled(next()).await {
            match accepted {
                Ok((stream, client)) => {
                    let connection = serve_connection(stream, client, gate.clone(), service.clone(), shutdown.clone());
                    connections.spawn(async move {
                        if let Err(error) = connection.await {
                            tracing::debug!(%client, %error, "connection failed");
                        }
                        drop(permit);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(socket);
        connections.close();
        connections.wait().await;
    }
}

/// What decides who may connect, and stay.
#[derive(Clone)]
struct Gate {
    tls: ServerTls,
    strangers: Arc<Semaphore>,
    authorities: watch::Receiver<()>,
}

impl Gate {
    /// Returns when a verified certificate is about to expire, or its authority is believed no more.
    async fn lapse(&self, peer: &Peer, expires: SystemTime) {
        let (mut authorities, left) = (self.authorities.clone(), expires.duration_since(SystemTime::now()));
        let left = left.unwrap_or_default();
        authorities.mark_unchanged();
        let disowned = async { while authorities.changed().await.is_ok() && self.tls.identify(&peer.chain).is_ok() {} };
        _ = timeout(left.checked_sub(EXPIRY_NOTICE).unwrap_or(left), disowned).await;
    }
}

async fn serve_connection<S, B>(
    stream: TcpStream,
    address: SocketAddr,
    gate: Gate,
    service: S,
    shutdown: CancellationToken,
) -> Result<(), BoxError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    stream.set_nodelay(true)?;
    let handshake = timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(gate.tls.config()).accept(stream));
    let Some(stream) = shutdown.run_until_cancelled(handshake).await else { return Ok(()) };
    let stream = stream??;

    let session = stream.get_ref().1;
    let credential = match session.peer_certificates().map(|chain| gate.tls.identify(chain)) {
        None => Credential::Absent,
        Some(Ok(identity)) => Credential::Verified(Arc::new(identity)),
        Some(Err(error)) => {
            tracing::info!(client = %address, %error, "client certificate rejected");
            Credential::Rejected
        }
    };
    let peer = Peer { address, credential, chain: session.peer_certificates().unwrap_or_default().into() };
    let stranger = peer.identity().is_none().then(|| gate.strangers.try_acquire()).transpose()?;
    let activity = Activity::default();
    let end = async {
        match peer.identity() {
            Some(identity) => shutdown.run_until_cancelled(gate.lapse(&peer, identity.expires)).await,
            None => shutdown.run_until_cancelled(activity.ceased(IDLE_LIMIT)).await,
        };
    };
    let (activity, peer) = (activity.clone(), peer.clone());
    let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.as_of(SystemTime::now()));
        let (caller, busy) = (trace::caller(request.headers()), activity.begin());
        let answer = opentelemetry::context::FutureExt::with_context(service.clone().oneshot(request), caller);
        async move { answer.await.map(|response| response.map(|body| busy.lasting_for(body))) }
    });

    if session.alpn_protocol() == Some(Protocol::Http2.alpn()) {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            // A busy program gives up many requests at once. From a stranger, that is an attack.
            .max_pending_accept_reset_streams(stranger.is_none().then_some(MAX_STREAMS as usize))
            .max_header_list_size(MAX_HEADER_BYTES)
            .keep_alive_interval(QUIET_LIMIT)
            .keep_alive_timeout(QUIET_LIMIT)
            .serve_connection(TokioIo::new(stream), service);
        drive(connection, |connection| connection.graceful_shutdown(), end).await
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .header_read_timeout(QUIET_LIMIT)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        drive(connection, |connection| connection.graceful_shutdown(), end).await
    }
}

async fn drive<C: Future<Output = hyper::Result<()>>>(
    connection: C,
    wind_down: impl FnOnce(Pin<&mut C>),
    end: impl Future<Output = ()>,
) -> Result<(), BoxError> {
    let mut connection = pin!(connection);
    tokio::select! {
        outcome = connection.as_mut() => return Ok(outcome?),
        () = end => {}
    }
    wind_down(connection.as_mut());
    Ok(timeout(DRAIN_LIMIT, connection).await??)
}
