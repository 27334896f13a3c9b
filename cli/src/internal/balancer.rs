//! One address for all API servers, because a kubeconfig holds only one. It is also the door from the machine's
//! loopback into the lab's network.
//!
//! TLS passes through untouched. When a client connects, the servers are asked whether they are ready, so nothing needs
//! to poll. If none is, the one that answers the client's hello gets it: the kernel accepts even for a frozen process.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use keelson_process::Connector;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::lab::Lab;
use crate::lab::layout::{API_PORT, BALANCER_PORT, Host};
use crate::remote;
use crate::system;

/// For each listener. Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 4_096;
/// How long a server has to itself before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);
/// A client is dropped if it has not said hello, and been answered, by then.
const HELLO_LIMIT: Duration = Duration::from_secs(10);
/// For how long the last answer about readiness is believed, and how long the next may take.
const READINESS_AGE: Duration = Duration::from_secs(1);
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE: u8 = 22;

struct Servers {
    addresses: Vec<SocketAddr>,
    /// The one that answered last is asked first.
    favourite: AtomicUsize,
    connector: Connector,
    /// When the favourite is next to be doubted.
    review: Mutex<Instant>,
}

/// A socket that listens in the machine's network, handed down as standard input.
pub fn inherited_port() -> Result<std::net::TcpListener> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Runs in the door's network.
pub fn run(lab: &Lab, outer: std::net::TcpListener) -> Result<()> {
    let layout = &lab.layout;
    let addresses = layout.shape.control_hosts().map(|host| layout.socket(host, API_PORT)).collect();
    let servers = Arc::new(Servers::new(addresses, lab.connector("ca", None)?));
    outer.set_nonblocking(true)?;
    system::runtime()?.block_on(async {
        let outer = TcpListener::from_std(outer).context("only `keelson up` can start a balancer")?;
        let address = layout.socket(Host::Door, BALANCER_PORT);
        let inner = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tokio::join!(serve(outer, servers.clone()), serve(inner, servers));
        Ok(())
    })
}

async fn serve(listener: TcpListener, servers: Arc<Servers>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((client, address)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let servers = servers.clone();
        tokio::spawn(async move {
            if let Err(error) = relay(client, &servers).await {
                eprintln!("{address}: {error:#}");
            }
            drop(permit);
        });
    }
}

async fn relay(mut client: TcpStream, servers: &Servers) -> Result<()> {
    client.set_nodelay(true)?;
    let Ok(Ok(hello)) = timeout(HELLO_LIMIT, read_hello(&mut client)).await else { return Ok(()) };
    let mut server = timeout(HELLO_LIMIT, servers.choose(&hello)).await?.context("no API server answers")?;
    // Clients often leave with a reset, which is not worth a line in the log.
    let _ended = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    Ok(())
}

/// Reads the first TLS record. Its 16-bit length bounds it.
async fn read_hello(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut record = vec![0; 5];
    client.read_exact(&mut record).await?;
    if record[0] != TLS_HANDSHAKE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
    client.read_exact(&mut record[5..]).await?;
    Ok(record)
}

impl Servers {
    fn new(addresses: Vec<SocketAddr>, connector: Connector) -> Self {
        Self { addresses, favourite: AtomicUsize::new(0), connector, review: Mutex::new(Instant::now()) }
    }

    async fn choose(&self, hello: &[u8]) -> Result<TcpStream> {
        let mut review = self.review.lock().await;
        if self.addresses.len() > 1 && *review <= Instant::now() {
            let is_ready =
                async |address| remote::get(&self.connector, format!("https://{address}/readyz").parse()?).await;
            let _none_is = timeout(READINESS_AGE, self.race(is_ready)).await;
            *review = Instant::now() + READINESS_AGE;
        }
        drop(review);
        self.race(|address| greet(address, hello)).await
    }

    /// The first attempt to succeed makes its server the favourite.
    async fn race<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn(SocketAddr) -> F) -> Result<T> {
        let (count, first) = (self.addresses.len(), self.favourite.load(Ordering::Relaxed));
        let attempts = (0..count).map(|turn| {
            let index = (first + turn) % count;
            let attempt = attempt(self.addresses[index]);
            Box::pin(async move {
                if turn > 0 {
                    sleep(HEAD_START * turn as u32).await;
                }
                attempt.await.map(|outcome| (index, outcome))
            })
        });
        let ((index, outcome), _slower) = futures::future::select_ok(attempts).await?;
        self.favourite.store(index, Ordering::Relaxed);
        Ok(outcome)
    }
}

/// Returns once the server has begun to answer, and leaves the answer unread.
async fn greet(address: SocketAddr, hello: &[u8]) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    stream.write_all(hello).await?;
    match stream.peek(&mut [0]).await? {
        0 => anyhow::bail!("{address} hung up"),
        _ => Ok(stream),
    }
}

#[cfg(test)]
mod tests {
    use keelson_pki::{Pem, Protocol};

    use super::*;

    async fn listen() -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    #[tokio::test]
    async fn dead_and_frozen_servers_are_passed_over() {
        let dead = tokio::net::TcpSocket::new_v4().unwrap();
        dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let ((_frozen, frozen), (echo, alive), (door, front)) = (listen().await, listen().await, listen().await);
        tokio::spawn(async move {
            loop {
                let (mut reader, mut writer) = echo.accept().await.unwrap().0.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
            }
        });
        let authority = Pem::Data(keelson_pki::Authority::generate("test").unwrap().certificate_pem().into());
        let connector = Connector::new(keelson_pki::client_config(authority, None, Protocol::Http2).unwrap());
        let servers = Arc::new(Servers::new(vec![dead.local_addr().unwrap(), frozen, alive], connector));
        tokio::spawn(serve(door, servers.clone()));

        let sent = b"\x16\x03\x01\x00\x05hello, and what follows";
        let mut client = TcpStream::connect(front).await.unwrap();
        client.write_all(sent).await.unwrap();
        client.shutdown().await.unwrap();
        let mut received = Vec::new();
        client.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, sent);
        assert_eq!(servers.favourite.load(Ordering::Relaxed), 2);
    }
}
