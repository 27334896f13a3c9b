//! HTTP/2 connections to one of several servers. All requests go to one server until it fails, and then to the next.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use keelson_pki::{Protocol, Reloading, client_config, follow_list};
use keelson_process::SHARED_WINDOW;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use crate::error::with_causes;
use crate::{Config, ConfigError, Error, Result, Server};

/// Servers allow at least 100 streams on a connection. A request beyond that would wait for a watch to end, so it gets
/// another connection.
const MAX_STREAMS: usize = 96;

struct Patience {
    connect: Duration,
    /// The same, once no server has made it in that time.
    connect_again: Duration,
    /// The silence after which a ping is sent, and the time that its answer may take.
    ping_after: Duration,
    ping: Duration,
}

const WITH_ALTERNATIVES: Patience = Patience {
    connect: Duration::from_secs(1),
    connect_again: Duration::from_secs(3),
    ping_after: Duration::from_millis(500),
    ping: Duration::from_millis(800),
};

/// With nowhere else to go, hanging up on a slow server only adds to its load.
const ALONE: Patience = Patience {
    connect: Duration::from_secs(10),
    connect_again: Duration::from_secs(10),
    ping_after: Duration::from_secs(5),
    ping: Duration::from_secs(10),
};

/// The servers to choose from. There is at least one.
pub struct Servers {
    list: Reloading<Vec<Server>>,
    /// A file may come to list alternatives while a connection lasts.
    is_followed: bool,
}

impl Servers {
    pub fn fixed(list: Vec<Server>) -> Result<Self, ConfigError> {
        if list.is_empty() {
            return Err(ConfigError::Invalid("no API server is named".to_owned()));
        }
        Ok(Self { list: Reloading::new(Vec::new(), move || Ok(list.clone()))?, is_followed: false })
    }

    pub fn following(file: &Path) -> Result<Self, ConfigError> {
        Ok(Self { list: follow_list(file, str::parse)?, is_followed: true })
    }
}

pub struct Transport {
    servers: Arc<Servers>,
    link: Link,
    /// How often a server was left. The current one is this, modulo their number.
    turn: Arc<AtomicUsize>,
    /// The last turn in which a server let a request time out.
    silent: watch::Sender<Option<usize>>,
    pool: Mutex<Pool>,
}

pub type Dial = Arc<dyn Fn() -> DuplexStream + Send + Sync>;

enum Link {
    Tls { connector: TlsConnector, server_name: Option<String> },
    InProcess(Dial),
}

trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Link {
    async fn open(&self, server: &Server) -> Result<Box<dyn Pipe>, Failure> {
        match self {
            Self::InProcess(dial) => Ok(Box::new(dial())),
            Self::Tls { connector, server_name } => {
                let name = ServerName::try_from(server_name.as_ref().unwrap_or(&server.host).clone())?;
                let tcp = TcpStream::connect((server.host.as_str(), server.port)).await?;
                tcp.set_nodelay(true)?;
                Ok(Box::new(connector.connect(name, tcp).await?))
            }
        }
    }
}

#[derive(Default)]
struct Pool {
    connections: Vec<Stream>,
    /// When no server was last reachable, and why. Those who waited for that attempt share its result.
    unreachable: Option<(Instant, String)>,
}

/// A place on a connection, held for as long as the request or watch lasts.
#[derive(Clone)]
pub struct Stream {
    pub sender: SendRequest<Full<Bytes>>,
    /// Its reference count is the number of places taken.
    pub server: Arc<Server>,
    /// Whether the far end enforces the fence, once it has been asked. Behind a balancer, each connection has its own.
    pub is_fenced: Arc<OnceLock<bool>>,
    turn: usize,
    silent: watch::Sender<Option<usize>>,
}

impl Stream {
    /// Returns once its server has been left for its silence, or one that was used since. A watch cannot tell that
    /// from a quiet cluster.
    pub fn abandoned(&self) -> impl Future<Output = ()> + use<> {
        let (mut silent, turn) = (self.silent.subscribe(), self.turn);
        async move { _ = silent.wait_for(|silent| *silent >= Some(turn)).await }
    }
}

impl Transport {
    /// Two transports that move between servers together. The second shows no certificate, because a server that
    /// has seen one ignores a token.
    pub fn pair(servers: Servers, config: &Config) -> Result<[Self; 2], ConfigError> {
        let showing = |identity| {
            let tls = client_config(config.authority.clone(), identity, Protocol::Http2);
            tls.map(|tls| Link::Tls { connector: tls.into(), server_name: config.server_name.clone() })
        };
        Ok(Self::over([showing(config.identity.clone())?, showing(None)?], servers))
    }

    pub fn in_process(dial: Dial) -> [Self; 2] {
        let server = Servers::fixed(vec!["https://in-process".parse().expect("it is a URL")]).expect("there is one");
        Self::over([dial.clone(), dial].map(Link::InProcess), server)
    }

    fn over(links: [Link; 2], servers: Servers) -> [Self; 2] {
        let (servers, turn, silent) = (Arc::new(servers), Arc::<AtomicUsize>::default(), watch::Sender::default());
        links.map(|link| Self {
            servers: servers.clone(),
            link,
            turn: turn.clone(),
            silent: silent.clone(),
            pool: Mutex::default(),
        })
    }

    pub fn servers(&self) -> usize {
        self.servers.list.last().len()
    }

    pub async fn stream(&self) -> Result<Stream> {
        let asked = Instant::now();
        let mut pool = self.pool.lock().await;
        let turn = self.turn.load(Relaxed);
        pool.connections.retain(|open| open.turn == turn && !open.sender.is_closed());
        if let Some(open) = pool.connections.iter().find(|open| Arc::strong_count(&open.server) <= MAX_STREAMS) {
            return Ok(open.clone());
        }
        if let Some((_, why)) = pool.unreachable.as_ref().filter(|(when, _)| *when > asked) {
            return Err(Error::NotSent(why.clone()));
        }
        let Patience { connect, connect_again, .. } = self.patience();
        let (limit, mut faults) = (if pool.unreachable.is_some() { connect_again } else { connect }, Vec::new());
        let servers = self.servers.list.current();
        for turn in turn..turn + servers.len() {
            let server = &servers[turn % servers.len()];
            let attempt = timeout(limit, self.connect(server, turn)).await;
            match attempt.unwrap_or_else(|_| Err("timed out".into())) {
                Ok(stream) => {
                    self.turn.fetch_max(turn, Relaxed);
                    pool.unreachable = None;
                    pool.connections.push(stream.clone());
                    return Ok(stream);
                }
                Err(fault) => faults.push(format!("{server}: {fault}")),
            }
        }
        let why = format!("cannot reach an API server: {}", faults.join("; "));
        pool.unreachable = Some((Instant::now(), why.clone()));
        Err(Error::NotSent(why))
    }

    /// Sends later requests to the next server, if there is one. What is under way carries on.
    pub fn leave(&self, stream: &Stream) {
        if self.servers.list.current().len() > 1 {
            self.turn.fetch_max(stream.turn + 1, Relaxed);
        }
    }

    /// Moves the watches too.
    pub fn abandon(&self, stream: &Stream) {
        if self.servers.list.current().len() > 1 {
            self.leave(stream);
            self.silent.send_modify(|silent| *silent = Some(stream.turn).max(*silent));
        }
    }

    fn patience(&self) -> Patience {
        if self.servers() > 1 || self.servers.is_followed { WITH_ALTERNATIVES } else { ALONE }
    }

    async fn connect(&self, server: &Server, turn: usize) -> Result<Stream, Failure> {
        let pipe = self.link.open(server).await?;
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(self.patience().ping_after)
            .keep_alive_timeout(self.patience().ping)
            .keep_alive_while_idle(true)
            .initial_connection_window_size(SHARED_WINDOW)
            .handshake(TokioIo::new(pipe))
            .await?;
        let (url, current) = (server.to_string(), self.turn.clone());
        tokio::spawn(async move {
            // A server that closes in good order may only have found the connection idle.
            if let Err(error) = connection.await {
                current.fetch_max(turn + 1, Relaxed);
                tracing::debug!(server = url, error = with_causes(&error), "lost a connection");
            }
        });
        Ok(Stream {
            sender,
            server: Arc::new(server.clone()),
            is_fenced: Arc::default(),
            turn,
            silent: self.silent.clone(),
        })
    }
}
