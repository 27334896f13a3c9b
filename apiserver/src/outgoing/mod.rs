//! The servers that this one calls, other than the store: node agents, webhooks, aggregated APIs and pods.

mod address;
mod relay;
mod remote;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use keelson_api::IntOrString;
use keelson_pki::{KeyPair, Pem, Protocol, client_config, public_client_config, unverified_client_config};
use parking_lot::Mutex;

pub use address::{Unreachable, agent_address, host_and_port, service_address};
pub use relay::relay;
pub use remote::Remote;

use crate::cache::Cache;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// Below the time after which our own servers close a quiet connection.
const IDLE_LIMIT: Duration = Duration::from_secs(20);
/// All clients are forgotten when there are this many, since their peers may be long gone.
const MAX_CLIENTS: usize = 256;

/// Whom a connection believes, and what it shows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Peer {
    trust: Trust,
    /// The name that its certificate must have, if that is not the address.
    name: Option<String>,
    /// Whether the front proxy's certificate is shown.
    vouches: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Trust {
    Agents,
    System,
    Bundle(Vec<u8>),
    Anyone,
}

impl Trust {
    pub fn of_bundle(bundle: &[u8]) -> Self {
        if bundle.is_empty() { Self::System } else { Self::Bundle(bundle.to_vec()) }
    }
}

impl Peer {
    pub fn at_url(trust: Trust) -> Self {
        Self { trust, name: None, vouches: false }
    }

    /// A webhook or an aggregated API behind a Service, and the URL that its paths start from.
    pub fn service(
        cache: &Cache,
        namespace: &str,
        name: &str,
        port: Option<i32>,
        trust: Trust,
    ) -> Result<(Self, String), Unreachable> {
        let address = service_address(cache, namespace, name, &IntOrString::Int(port.unwrap_or(443)))?;
        Ok((
            Self { trust, name: Some(format!("{name}.{namespace}.svc")), vouches: false },
            format!("https://{address}"),
        ))
    }
}

pub struct Outgoing {
    agents: (Pem, KeyPair),
    front_proxy: Option<KeyPair>,
    clients: Mutex<HashMap<Peer, Client<HttpsConnector<HttpConnector>, Body>>>,
}

impl Outgoing {
    /// Reads the files at once, so that a wrong one stops the server from starting.
    pub fn new(agents: (Pem, KeyPair), front_proxy: Option<KeyPair>) -> Result<Self> {
        let this = Self { agents, front_proxy, clients: Mutex::default() };
        this.connector(&Peer::at_url(Trust::Agents))?;
        this.connector(&Peer { vouches: true, ..Peer::at_url(Trust::Anyone) })?;
        Ok(this)
    }

    fn connector(&self, peer: &Peer) -> Result<HttpsConnector<HttpConnector>> {
        let (credential, protocol) = (self.front_proxy.clone().filter(|_| peer.vouches), Protocol::Http1);
        let mut tls = rustls::ClientConfig::clone(&*match &peer.trust {
            Trust::Agents => client_config(self.agents.0.clone(), Some(self.agents.1.clone()), protocol),
            Trust::System => public_client_config(credential, protocol),
            Trust::Bundle(bundle) => client_config(Pem::Data(bundle.clone()), credential, protocol),
            Trust::Anyone => unverified_client_config(credential, protocol),
        }?);
        // The connector announces the protocol itself.
        tls.alpn_protocols.clear();
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = &peer.name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_LIMIT));
        Ok(builder.enable_http1().wrap_connector(tcp))
    }

    pub async fn send(&self, peer: &Peer, request: Request<Body>) -> Result<Response<Body>> {
        let known = self.clients.lock().get(peer).cloned();
        let client = match known {
            Some(client) => client,
            None => {
                let mut builder = Client::builder(TokioExecutor::new());
                let client =
                    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT).build(self.connector(peer)?);
                let mut clients = self.clients.lock();
                if clients.len() >= MAX_CLIENTS {
                    clients.clear();
                }
                clients.entry(peer.clone()).or_insert(client).clone()
            }
        };
        Ok(client.request(request).await?.map(Body::new))
    }

    /// The body of a successful answer.
    pub async fn fetch(&self, peer: &Peer, request: Request<Body>, most_bytes: usize) -> Result<Bytes> {
        let answer = self.send(peer, request).await?;
        ensure!(answer.status().is_success(), "it answered {}", answer.status());
        Ok(axum::body::to_bytes(answer.into_body(), most_bytes).await?)
    }
}
