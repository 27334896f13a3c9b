//! Questions to running components, in a lab or on machines.

pub mod store;

use anyhow::{Result, ensure};
use http::{Request, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use keelson_pki::{KeyPair, Pem, Protocol};
use keelson_process::Connector;

/// A longer answer is an error.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// The component answered, but not with success.
#[derive(Debug, thiserror::Error)]
#[error("{status}: {body}")]
pub struct Refusal {
    status: http::StatusCode,
    body: String,
}

/// Probes need no `credential`.
pub fn connector(authority: &str, credential: Option<KeyPair>) -> Result<Connector> {
    Ok(Connector::new(keelson_pki::client_config(Pem::file(authority), credential, Protocol::Http2)?))
}

pub async fn get(connector: &Connector, url: Uri) -> Result<String> {
    let stream = connector.connect(&url).await?;
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), stream).await?;
    tokio::spawn(connection);
    let request = Request::get(url).header(http::header::ACCEPT, "application/json").body(Empty::<&[u8]>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    let body = String::from_utf8_lossy(&body).trim().to_owned();
    ensure!(head.status.is_success(), Refusal { status: head.status, body });
    Ok(body)
}
