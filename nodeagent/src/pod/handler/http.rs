//! One GET, over a connection of its own.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use http::header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use keelson_api::core::HTTPGetAction;
use keelson_pki::provider;
use keelson_process::Connector;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

const MAX_REDIRECTS: usize = 10;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');
const MAX_BODY_BYTES: usize = 10 << 10;
/// Servers and their access logs recognise probes by this.
const AGENT: &str = "kube-probe/1.34";

pub async fn check(host: &str, port: u16, action: &HTTPGetAction) -> Result<()> {
    let status = get(host, port, action).await?.as_u16();
    ensure!((200..400).contains(&status), "HTTP probe failed with statuscode: {status}");
    Ok(())
}

/// Follows redirects for as long as they stay on the same host.
pub async fn get(host: &str, port: u16, action: &HTTPGetAction) -> Result<StatusCode> {
    let scheme = if action.scheme == "HTTPS" { "https" } else { "http" };
    let path = action.path.strip_prefix('/').unwrap_or(&action.path);
    let mut url: Uri =
        format!("{scheme}://{}/{}", authority(host, port), utf8_percent_encode(path, ESCAPED)).parse()?;
    let headers = headers(action)?;
    for _ in 0..=MAX_REDIRECTS {
        let response = send(&url, headers.clone()).await.with_context(|| format!("GET {url}"))?;
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        match location.and_then(|location| resolve(&url, location.to_str().ok()?)) {
            Some(next) if next.host() == url.host() => url = next,
            _ => return Ok(response.status()),
        }
    }
    bail!("stopped after {MAX_REDIRECTS} redirects")
}

fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority, (folder, _)) = (base.scheme()?, base.authority()?, base.path().rsplit_once('/')?);
    let whole = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{folder}/{location}"),
    };
    whole.parse().ok()
}

pub fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn headers(action: &HTTPGetAction) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for header in &action.http_headers {
        let value = header.value.parse().with_context(|| format!("the header {}", header.name))?;
        headers.append(header.name.parse::<HeaderName>()?, value);
    }
    for (name, usual) in [(USER_AGENT, AGENT), (ACCEPT, "*/*"), (CONNECTION, "close")] {
        // An empty value takes the header away.
        if headers.entry(&name).or_insert(HeaderValue::from_static(usual)).is_empty() {
            headers.remove(name);
        }
    }
    Ok(headers)
}

async fn send(url: &Uri, mut headers: HeaderMap) -> Result<Response<Incoming>> {
    let authority = url.authority().context("no host")?;
    headers.entry(HOST).or_insert(authority.as_str().parse()?);
    let mut request = Request::get(url.path_and_query().map_or("/", |path| path.as_str())).body(String::new())?;
    *request.headers_mut() = headers;
    if url.scheme_str() == Some("https") {
        exchange(TLS.connect(url).await?, request).await
    } else {
        let place = (authority.host().trim_matches(['[', ']']), authority.port_u16().unwrap_or(80));
        exchange(TokioIo::new(TcpStream::connect(place).await?), request).await
    }
}

async fn exchange<T>(stream: T, request: Request<String>) -> Result<Response<Incoming>>
where
    T: hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
{
    let (mut sender, connection) =
        hyper::client::conn::http1::Builder::new().title_case_headers(true).handshake(stream).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let mut response = sender.send_request(request).await?;
    // A server that is cut off amid its answer logs an error for each probe.
    Limited::new(response.body_mut(), MAX_BODY_BYTES).collect().await.ok();
    Ok(response)
}

static TLS: LazyLock<Connector> = LazyLock::new(|| {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has the usual versions").dangerous();
    Connector::new(builder.with_custom_certificate_verifier(Arc::new(AnyServer)).with_no_client_auth().into())
});

/// A pod's certificate does not name its address, and a probe asks only whether it answers. Unlike
/// `keelson_pki::unverified_client_config`, this checks no signature either, which ring refuses for a short RSA key.
#[derive(Debug)]
struct AnyServer;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
