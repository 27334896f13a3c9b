//! Listens, ends TLS, and hands each request to `exchange`.

mod body;
mod exchange;
mod pool;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prometheus_client::metrics::counter::Counter;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use self::exchange::Caller;
use self::pool::Pool;
use crate::table::Table;

/// Further connections wait in the kernel.
const MAX_CONNECTIONS: usize = 8192;
/// For a handshake, and for a request's head. So it also ends a connection of HTTP/1 that is idle.
const HEAD_LIMIT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Counts answers by the first digit of their status.
pub type Answers = [Counter; 5];

pub struct Proxy {
    address: Ipv4Addr,
    shared: Arc<Shared>,
    /// By the port that clients ask for: the one that is really listened on.
    listeners: BTreeMap<u16, (u16, AbortOnDropHandle<()>)>,
}

struct Shared {
    table: Arc<ArcSwap<Table>>,
    pool: Pool,
    connections: Arc<Semaphore>,
    answers: Answers,
}

impl Proxy {
    pub fn new(address: Ipv4Addr, answers: Answers) -> Self {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let shared = Arc::new(Shared { table: Arc::default(), pool: Pool::default(), connections, answers });
        Self { address, shared, listeners: BTreeMap::new() }
    }

    /// Gives the port on which each of the table's is served. Those are the kernel's choice, so that the node's own
    /// 80 and 443 stay free.
    pub async fn serve(&mut self, table: Table) -> Result<BTreeMap<u16, u16>> {
        let wanted = Vec::from_iter(table.keys().copied());
        self.shared.table.store(Arc::new(table));
        self.listeners.retain(|port, _| wanted.contains(port));
        for port in wanted {
            if !self.listeners.contains_key(&port) {
                let listener = TcpListener::bind((self.address, 0))
                    .await
                    .with_context(|| format!("cannot listen on {}", self.address))?;
                let (own, tls) = (listener.local_addr()?.port(), acceptor(&self.shared, port)?);
                let task = tokio::spawn(accept(listener, tls, self.shared.clone(), port));
                self.listeners.insert(port, (own, AbortOnDropHandle::new(task)));
            }
        }
        Ok(self.listeners.iter().map(|(port, (own, _))| (*port, *own)).collect())
    }

    /// Closes the connections to backends that have not been used for a while.
    pub fn tidy(&self) {
        self.shared.pool.tidy();
    }
}

fn acceptor(shared: &Shared, port: u16) -> Result<TlsAcceptor> {
    let builder = ServerConfig::builder_with_provider(keelson_pki::provider()).with_safe_default_protocol_versions()?;
    let mut config =
        builder.with_no_client_auth().with_cert_resolver(Arc::new(Certificates { table: shared.table.clone(), port }));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>, port: u16) {
    while let Ok(permit) = shared.connections.clone().acquire_owned().await {
        let Ok((stream, client)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (tls, shared) = (tls.clone(), shared.clone());
        tokio::spawn(async move {
            if let Err(error) = greet(stream, client.ip(), tls, shared, port).await {
                tracing::debug!(%client, "a connection has ended: {error:#}");
            }
            drop(permit);
        });
    }
}

async fn greet(stream: TcpStream, client: IpAddr, tls: TlsAcceptor, shared: Arc<Shared>, port: u16) -> Result<()> {
    stream.set_nodelay(true)?;
    let has_tls = shared.table.load().get(&port).is_some_and(|port| port.has_tls);
    let caller = Caller::new(shared, client, port, has_tls);
    if has_tls {
        let stream = timeout(HEAD_LIMIT, tls.accept(stream)).await??;
        let speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        return converse(stream, speaks_http2, caller).await;
    }
    let mut start = [0; 4];
    timeout(HEAD_LIMIT, stream.peek(&mut start)).await??;
    converse(stream, start == *b"PRI ", caller).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    speaks_http2: bool,
    caller: Caller,
) -> Result<()> {
    let (stream, caller) = (TokioIo::new(stream), Arc::new(caller));
    let service = service_fn(move |request| {
        let caller = caller.clone();
        async move { Ok::<_, Infallible>(caller.answer(request).await) }
    });
    if speaks_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(HEAD_LIMIT).max_header_list_size(MAX_HEAD_BYTES as u32);
        return Ok(builder.serve_connection(stream, service).await?);
    }
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).max_buf_size(MAX_HEAD_BYTES);
    Ok(builder.serve_connection(stream, service).with_upgrades().await?)
}

struct Certificates {
    table: Arc<ArcSwap<Table>>,
    port: u16,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let table = self.table.load();
        let found = table.get(&self.port)?.certificates.matching(hello.server_name().unwrap_or_default()).next();
        found.map(|(_, certificate)| certificate.clone())
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the certificates of port {}", self.port)
    }
}
