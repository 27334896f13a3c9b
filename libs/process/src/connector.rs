//! Outgoing TLS connections.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// The window to give an HTTP/2 connection that many callers share, so that only each stream's own holds data back.
/// With a smaller one, a few slow readers stall the rest, and h2 hangs up when many short messages wait to be read.
pub const SHARED_WINDOW: u32 = 1 << 30;

/// Opens connections for hyper or tonic. The caller sets the deadline.
///
/// It always speaks TLS, whatever the scheme. tonic wants to do that itself for `https`, so give
/// `Endpoint::connect_with_connector` an `http` address.
#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    pub fn new(config: Arc<ClientConfig>) -> Self {
        Self(config.into())
    }

    pub async fn connect(&self, address: &Uri) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
        let host = address.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, format!("{address} has no valid host")))?;
        let stream = TcpStream::connect((host, address.port_u16().unwrap_or(443))).await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(self.0.connect(name, stream).await?))
    }
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<TlsStream<TcpStream>>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, address: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move { connector.connect(&address).await })
    }
}
