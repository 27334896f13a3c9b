//! A network that delays, reorders and loses calls and their answers.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Not;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use keelson_pki::Identity;
use keelson_process::{CancellationToken, Credential, Peer};
use parking_lot::{Mutex, MutexGuard};
use rand::seq::IndexedRandom;
use tonic::body::Body;
use tonic::{ConnectError, Status};
use tower::ServiceExt;

use super::pause;
use crate::raft::{Dial, Transport};
use crate::url::Url;

/// A member's number, and the port in its URL.
pub type Host = u16;

/// What a running member listens with.
#[derive(Clone)]
pub struct Listening {
    pub clients: Router,
    pub peers: Router,
    /// Cancelled by a crash.
    pub life: CancellationToken,
}

#[derive(Default)]
pub struct Conditions {
    pub listening: BTreeMap<Host, Listening>,
    /// Nothing passes from the first of a pair to the second. Clients reach every member.
    pub cuts: BTreeSet<(Host, Host)>,
    /// The share of messages that are lost, and again of those that are late.
    pub loss: f64,
}

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<Conditions>>);

pub fn url_of(host: Host) -> String {
    format!("https://member:{host}")
}

pub fn host_of(url: &str) -> Host {
    url.rsplit(':').next().unwrap().parse().unwrap()
}

impl Network {
    pub fn conditions(&self) -> MutexGuard<'_, Conditions> {
        self.0.lock()
    }

    /// A member's way to its peers, until it crashes.
    pub fn dial_from(&self, from: Host, life: CancellationToken) -> Dial {
        let network = self.clone();
        Arc::new(move |url: &Url| {
            let (network, life, to) = (network.clone(), life.clone(), host_of(&url.to_string()));
            Transport::new(tower::service_fn(move |request| {
                // A task, since a message arrives even if its sender has stopped waiting.
                let call = life.is_cancelled().not().then(|| tokio::spawn(network.clone().call(from, to, request)));
                async move { call.ok_or_else(refused)?.await.unwrap() }
            }))
        })
    }

    /// A client's connection to some running member, and that member's life.
    pub async fn connect(&self) -> (Transport, CancellationToken) {
        loop {
            pause(1..40).await;
            let running: Vec<_> = self.conditions().listening.values().cloned().collect();
            if let Some(Listening { clients, life, .. }) = running.choose(&mut rand::rng()).cloned() {
                let alive = life.clone();
                let call = move |request| serve(clients.clone(), alive.clone(), request);
                return (Transport::new(tower::service_fn(call)), life);
            }
        }
    }

    async fn call(self, from: Host, to: Host, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        self.travel(from, to).await?;
        let Listening { peers, life, .. } = self.conditions().listening.get(&to).cloned().ok_or_else(refused)?;
        let response = serve(peers, life, request).await;
        self.travel(to, from).await?;
        response
    }

    async fn travel(&self, from: Host, to: Host) -> Result<(), Status> {
        let loss = self.conditions().loss;
        pause(if rand::random_bool(loss) { 0..2000 } else { 0..4 }).await;
        if self.conditions().cuts.contains(&(from, to)) || rand::random_bool(loss) {
            // Until a ping goes unanswered, or something on the way resets the connection.
            pause(0..3000).await;
            return Err(broken());
        }
        Ok(())
    }
}

async fn serve(
    routes: Router,
    life: CancellationToken,
    mut request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    let expires = SystemTime::now() + Duration::from_hours(1);
    let credential = Credential::Verified(Arc::new(Identity {
        name: "simulation".into(),
        groups: Vec::new(),
        expires,
        fingerprint: String::new(),
        key_digest: String::new(),
    }));
    request.extensions_mut().insert(Peer {
        address: ([127, 0, 0, 1], 1).into(),
        credential,
        chain: Default::default(),
    });
    tokio::select! {
        biased;
        () = life.cancelled() => Err(broken()),
        Ok(response) = routes.oneshot(request) => Ok(response.map(Body::new)),
    }
}

fn refused() -> Status {
    Status::from_error(Box::new(ConnectError(io::Error::from(io::ErrorKind::ConnectionRefused).into())))
}

fn broken() -> Status {
    Status::from_error(Box::new(io::Error::from(io::ErrorKind::ConnectionReset)))
}
