//! One request: finds its route, and redirects it or passes it on.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use http::header::{CONNECTION, COOKIE, FORWARDED, HOST, LOCATION, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use keelson_process::{CancellationToken, join_if_upgraded};
use tokio::time::sleep;

use super::Shared;
use super::body::Body;
use crate::table::{Redirect, Route, Share};

const FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const PROTOCOL: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
const FOR_ONE_HOP: [HeaderName; 6] = [
    CONNECTION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// A client's connection.
pub struct Caller {
    shared: Arc<Shared>,
    address: HeaderValue,
    port: u16,
    shown_port: HeaderValue,
    scheme: &'static str,
}

type Answer = Result<Response<Body>, StatusCode>;

impl Caller {
    pub(super) fn new(shared: Arc<Shared>, client: IpAddr, port: u16, has_tls: bool) -> Self {
        let address = client.to_string().try_into().expect("an address is plain text");
        Self { shared, address, port, shown_port: port.into(), scheme: if has_tls { "https" } else { "http" } }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let response = self.route(request).await.unwrap_or_else(|status| {
            let mut response = Response::new(Body { text: format!("{status}\n").into(), ..Body::default() });
            *response.status_mut() = status;
            response
        });
        self.shared.answers.get(usize::from(response.status().as_u16() / 100) - 1).map(|counter| counter.inc());
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Answer {
        let (parts, body) = request.into_parts();
        let authority = authority(&parts).filter(|_| is_plain(parts.uri.path())).ok_or(StatusCode::BAD_REQUEST)?;
        let (host, table) = (bare(&authority), self.shared.table.load_full());
        // A connection outlasts a change of its port's protocol.
        let port = table.get(&self.port).filter(|port| port.has_tls == (self.scheme == "https"));
        let route = port.and_then(|port| port.find(&host, &parts)).ok_or(StatusCode::NOT_FOUND)?;
        let mut response = match &route.then.redirect {
            Some(redirect) => self.redirect(redirect, route, &host, &parts.uri)?,
            None => self.pass(route, &authority, parts, body).await?,
        };
        route.then.changes.response.apply(response.headers_mut());
        Ok(response)
    }

    fn redirect(&self, redirect: &Redirect, route: &Route, host: &str, uri: &Uri) -> Answer {
        let scheme = redirect.scheme.as_deref().unwrap_or(self.scheme);
        let usual = if scheme == "https" { 443 } else { 80 };
        let port = redirect.port.unwrap_or(if redirect.scheme.is_some() { usual } else { self.port });
        let port = if port == usual { String::new() } else { format!(":{port}") };
        let path = redirect.path.as_ref().map_or(uri.path().to_owned(), |new| new.of(uri.path(), &route.when.path));
        let location =
            format!("{scheme}://{}{port}{}", redirect.host.as_deref().unwrap_or(host), with_query(path, uri));
        let response = Response::builder().status(redirect.status).header(LOCATION, location);
        response.body(Body::default()).or(Err(StatusCode::BAD_REQUEST))
    }

    async fn pass(&self, route: &Route, authority: &Authority, mut parts: Parts, body: Incoming) -> Answer {
        let share = route.then.draw().ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        let backend = share.backend.as_ref().map_err(|status| *status)?;
        if backend.endpoints.is_empty() {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        // After any other switch the client could send what it liked, past the routes.
        let is_websocket =
            parts.headers.get(UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let upgrade = parts.extensions.remove::<OnUpgrade>().filter(|_| is_websocket);
        let speaks_http2 = backend.speaks_http2 && upgrade.is_none();
        self.prepare(&mut parts, authority, route, share, speaks_http2).ok_or(StatusCode::BAD_REQUEST)?;
        if upgrade.is_some() {
            switch_to_websocket(&mut parts.headers);
        }

        let request = Request::from_parts(parts, Body { passing: Some(body), ..Body::default() });
        let mut deadline = route.then.timeout.map(|limit| Box::pin(sleep(limit)));
        let sending = self.shared.pool.send(&backend.endpoints, speaks_http2, request);
        let outcome = match &mut deadline {
            Some(deadline) => {
                tokio::select! { outcome = sending => outcome, () = deadline => return Err(StatusCode::GATEWAY_TIMEOUT) }
            }
            None => sending.await,
        };
        let mut response = outcome.map_err(|error| {
            tracing::debug!(%authority, "a backend has failed: {error:#}");
            StatusCode::BAD_GATEWAY
        })?;

        drop_hop_headers(response.headers_mut());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            join_if_upgraded(upgrade.ok_or(StatusCode::BAD_GATEWAY)?, &mut response, CancellationToken::new());
            switch_to_websocket(response.headers_mut());
        }
        share.changes.response.apply(response.headers_mut());
        (*response.version_mut(), response.body_mut().deadline) = (Version::HTTP_11, deadline);
        Ok(response)
    }

    /// Makes the request what the backend is to get.
    fn prepare(
        &self,
        parts: &mut Parts,
        authority: &Authority,
        route: &Route,
        share: &Share,
        speaks_http2: bool,
    ) -> Option<()> {
        let headers = &mut parts.headers;
        let wants_trailers = headers.get(TE).is_some_and(|it| it == "trailers");
        drop_hop_headers(headers);
        if wants_trailers && speaks_http2 {
            headers.insert(TE, HeaderValue::from_static("trailers"));
        }
        if parts.version == Version::HTTP_2 && !speaks_http2 && headers.contains_key(COOKIE) {
            let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
            headers.insert(COOKIE, cookies.try_into().ok()?);
        }
        // What a client says about itself is not believed.
        let host = HeaderValue::from_str(authority.as_str()).ok()?;
        headers.remove(FORWARDED);
        headers.insert(FOR, self.address.clone());
        headers.insert(REAL_IP, self.address.clone());
        headers.insert(PROTOCOL, HeaderValue::from_static(self.scheme));
        headers.insert(FORWARDED_PORT, self.shown_port.clone());
        headers.insert(FORWARDED_HOST, host.clone());
        headers.insert(HOST, share.changes.host.clone().or_else(|| route.then.changes.host.clone()).unwrap_or(host));
        [&route.then.changes, &share.changes].into_iter().for_each(|changes| changes.request.apply(headers));

        let target = match &route.then.changes.path {
            Some(new) => with_query(new.of(parts.uri.path(), &route.when.path), &parts.uri).parse().ok()?,
            None => parts.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")),
        };
        (parts.version, parts.uri) = if speaks_http2 {
            let uri =
                Uri::builder().scheme(Scheme::HTTP).authority(headers.remove(HOST)?.as_bytes()).path_and_query(target);
            (Version::HTTP_2, uri.build().ok()?)
        } else {
            (Version::HTTP_11, target.into())
        };
        Some(())
    }
}

fn authority(parts: &Parts) -> Option<Authority> {
    let mut stated = parts.headers.get_all(HOST).iter();
    let found = match (parts.uri.authority(), stated.next(), stated.next()) {
        (Some(authority), ..) => authority.clone(),
        (None, Some(only), None) => only.as_bytes().try_into().ok()?,
        _ => return None,
    };
    Some(found).filter(|found| parts.method != Method::CONNECT && !found.as_str().contains('@'))
}

fn bare(authority: &Authority) -> Cow<'_, str> {
    let host = authority.host().trim_end_matches('.');
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) { host.to_lowercase().into() } else { host.into() }
}

/// With a segment of dots, a backend would see another path than the route did.
fn is_plain(path: &str) -> bool {
    let decoded = path.contains('%').then(|| path.to_lowercase().replace("%2e", ".").replace("%2f", "/"));
    decoded.as_deref().unwrap_or(path).split('/').all(|segment| !matches!(segment, "." | ".."))
}

fn with_query(path: String, uri: &Uri) -> String {
    uri.query().into_iter().fold(path, |path, query| format!("{path}?{query}"))
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let named =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    let named = named
        .map(str::trim)
        .filter(|name| !name.eq_ignore_ascii_case("keep-alive") && !name.eq_ignore_ascii_case("close"));
    for name in Vec::from_iter(named.filter_map(|name| name.parse::<HeaderName>().ok())).iter().chain(&FOR_ONE_HOP) {
        headers.remove(name);
    }
}

fn switch_to_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}
