//! The path of every request, from the connection to its handler.

mod call;
mod dress;
mod format;
mod limit;
mod observe;
mod paths;
mod query;
mod websocket;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use hyper::body::Incoming;
use keelson_api::fence::{self, Term};
use keelson_process::Peer;
use tower::{Service, ServiceBuilder};

pub use call::{Call, unsupported_media};
pub use dress::Verbatim;
pub use format::{Encoding, Form, Format, YAML};
pub use observe::Served;
pub use query::Query;

use crate::admission;
use crate::audit::{self, Trail};
use crate::auth::{self, Access, Caller};
use crate::catalog::{self, Handler, Route};
use crate::rest;
use crate::server::Server;
use crate::status::{Error, Result};

pub fn service(
    server: Arc<Server>,
) -> impl Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send> + Clone + Send {
    ServiceBuilder::new()
        .map_request(|request: http::Request<Incoming>| classify(request.map(Body::new)))
        .layer(from_fn(dress::dress))
        .layer(from_fn_with_state(observe::Metrics::new(&server.process), observe::observe))
        .layer(from_fn_with_state(server.auditor.clone(), audit::follow))
        .layer(from_fn_with_state(server.clone(), authenticate))
        // After authentication, so that strangers cannot crowd out administrators and lease holders.
        .layer(from_fn_with_state(server.clone(), limit::limit))
        .layer(from_fn_with_state(server.clone(), authorize))
        .service_fn(move |request| {
            let server = server.clone();
            async move { Ok::<_, Infallible>(handle(server, request).await.into_response()) }
        })
}

/// What an earlier layer found out.
pub fn known<T: Send + Sync + 'static>(request: &Request) -> &T {
    request.extensions().get().expect("the layers are in order")
}

fn classify(mut request: Request) -> Request {
    let query = Query::of(request.uri());
    let access = Arc::new(Access::read(request.method(), request.uri().path(), &query));
    request.extensions_mut().insert(access);
    request.extensions_mut().insert(query);
    request
}

async fn authenticate(State(server): State<Arc<Server>>, mut request: Request, next: Next) -> Result<Response> {
    let (peer, trail, headers) = (known::<Peer>(&request), known::<Trail>(&request), request.headers());
    let mut caller = server.authenticator.authenticate(&server, peer, headers).await?;
    trail.begin(&caller.user);
    if let Some(claimed) = auth::impersonate(&server, &caller.user, headers).await? {
        trail.note_impersonated(&claimed);
        caller.user = claimed;
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

async fn authorize(State(server): State<Arc<Server>>, request: Request, next: Next) -> Result<Response> {
    let (user, access) = (&known::<Caller>(&request).user, known::<Arc<Access>>(&request));
    if !paths::is_probe(access) {
        // Until the roles are in the cache, a refusal would be wrong, and final.
        if !server.process.is_ready() {
            return Err(Error::unavailable("the API server is starting or stopping"));
        }
        let verdict = auth::authorize(&server, user, access).await;
        let decision = if verdict.is_ok() { "allow" } else { "forbid" };
        known::<Trail>(&request).annotate("authorization.k8s.io/decision", decision);
        verdict?;
    }
    Ok(next.run(request).await)
}

async fn handle(server: Arc<Server>, request: Request) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let (Some(Caller { user, ended }), Some(trail), Some(access), Some(query)) =
        (parts.extensions.remove(), parts.extensions.remove(), parts.extensions.remove(), parts.extensions.remove())
    else {
        unreachable!("the layers are in order")
    };
    let (term, headers) = (term_of(&parts), std::mem::take(&mut parts.headers));
    let mut call = Call {
        server,
        user,
        ended,
        trail,
        access,
        query,
        headers,
        body: Default::default(),
        fence: None,
        warnings: Default::default(),
    };
    let route = catalog::route(&call.server, &call.access).await;
    // Before any refusal: a client that is still sending would take an early answer for a broken connection.
    let body = if route.as_ref().is_ok_and(Route::is_relayed) {
        body
    } else {
        call.read_body(body).await.map(|()| Body::empty())?
    };
    call.fence = term?;
    let mut response = match &route? {
        Route::Path => paths::serve(&call).await.into_response(),
        Route::Remote(remote) => remote.relay(&call, Request::from_parts(parts, body)).await.into_response(),
        Route::Local(api, index, verb) => {
            let endpoint = &api.endpoints[*index];
            let upgrade = parts.extensions.get().cloned();
            let answer = match &endpoint.handler {
                Handler::Relay(relay) => match admission::admit_connection(&mut call, endpoint.body.0).await {
                    Ok(()) => relay(&call, Request::from_parts(parts, body)).await,
                    Err(refusal) => Err(refusal),
                },
                Handler::Objects(objects) => rest::serve(&call, objects).await,
                Handler::Action(action) => action(&call).await,
            };
            let answer = answer.map(|answer| websocket::carry(&call.access, &call.headers, upgrade, answer));
            (axum::Extension(endpoint.served(verb)), answer).into_response()
        }
    };
    call.add_warnings_to(response.headers_mut());
    Ok(response)
}

/// Reads are not fenced.
fn term_of(request: &Parts) -> Result<Option<Term>> {
    let stated = request.headers.get(fence::HEADER).filter(|_| !request.method.is_safe());
    let term = stated.map(|value| Term::from_header(value.as_bytes())).transpose();
    term.map_err(|fault| Error::bad_request(format!("the Keelson-Fence header names no term: {fault}")))
}

/// The outermost layer encodes it, as the client asked.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}
