//! A Service's `healthCheckNodePort`, where a balancer outside the cluster asks whether this node has an endpoint.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use keelson_client::Key;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::agent::persist;

/// Further connections wait in the kernel.
const AT_ONCE: usize = 16;
const CONNECTION_LIMIT: Duration = Duration::from_secs(5);

struct Check {
    port: u16,
    endpoints: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Checks(HashMap<Key, Check>);

impl Checks {
    /// `wanted` is the port, and the number of ready endpoints on this node.
    pub fn set(&mut self, service: &Key, node: Ipv4Addr, wanted: Option<(u16, usize)>) {
        let kept = self.0.remove(service);
        let Some((port, count)) = wanted else { return };
        let check = kept.filter(|check| check.port == port).unwrap_or_else(|| {
            let endpoints = Arc::<AtomicUsize>::default();
            let server = tokio::spawn(serve((node, port).into(), service.clone(), endpoints.clone()));
            Check { port, endpoints, _server: AbortOnDropHandle::new(server) }
        });
        check.endpoints.store(count, Ordering::Relaxed);
        self.0.insert(service.clone(), check);
    }
}

async fn serve(address: SocketAddr, Key { namespace, name }: Key, endpoints: Arc<AtomicUsize>) {
    let listener = persist(&format!("listen on {address}"), || async { Ok(TcpListener::bind(address).await?) }).await;
    let answer = |_| {
        let count = endpoints.load(Ordering::Relaxed);
        let body = json!({"service": {"namespace": namespace, "name": name}, "localEndpoints": count, "serviceProxyHealthy": true});
        let mut answer = Response::new(body.to_string());
        *answer.status_mut() = if count > 0 { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        std::future::ready(Ok::<_, Infallible>(answer))
    };
    let connections = stream::repeat(()).then(|()| listener.accept());
    let converse = connections.for_each_concurrent(AT_ONCE, |accepted| async move {
        let Ok((stream, _)) = accepted else { return sleep(CONNECTION_LIMIT).await };
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service_fn(answer));
        _ = timeout(CONNECTION_LIMIT, connection).await;
    });
    converse.await;
}
