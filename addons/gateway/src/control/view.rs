//! The caches. Until there is something to serve, only the few that would tell of it are kept.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use keelson_api::Message;
use keelson_api::core::{Namespace, Node, NodeStatus, Secret, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::meta::Unstructured;
use keelson_api::networking::{Ingress, IngressClass};
use keelson_client::{Cache, Change, Client, Index, Key, Query, Subscription};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::presence::{self, SERVICE_LABEL, is_ready};
use crate::api::{Kind, Object};
use crate::plan::{Lookup, Objects};

const TLS: &str = "kubernetes.io/tls";

type Certificate = Result<Arc<CertifiedKey>, String>;

type Certificates = HashMap<Key, (Arc<Secret>, Certificate)>;

pub struct View {
    feeds: Feeds,
    ingress_classes: Cache<IngressClass>,
    ingresses: Cache<Ingress>,
    classes: Cache<Unstructured>,
    gateways: Cache<Unstructured>,
    pub rest: Option<Rest>,
}

pub struct Rest {
    http_routes: Cache<Unstructured>,
    grpc_routes: Cache<Unstructured>,
    grants: Cache<Unstructured>,
    services: Cache<Service>,
    slices: Index<EndpointSlice>,
    secrets: Cache<Secret>,
    namespaces: Cache<Namespace>,
    pub nodes: Cache<Node>,
    /// Reading a key takes long. Each is kept until its Secret changes.
    certificates: Arc<Mutex<Certificates>>,
}

struct Feeds {
    client: Client,
    changed: Arc<Notify>,
    /// The Services whose changes matter.
    relied_on: Arc<Mutex<BTreeSet<Key>>>,
    subscriptions: Vec<Subscription>,
}

impl Feeds {
    async fn follow<K: keelson_api::Object + Message>(
        &mut self,
        cache: Cache<K>,
        matters: impl Fn(&Change<K>) -> bool + Send + 'static,
    ) -> Cache<K> {
        cache.synced().await;
        let changed = self.changed.clone();
        self.subscriptions.push(cache.subscribe(move |change| {
            if matters(change) {
                changed.notify_one()
            }
        }));
        cache
    }

    async fn custom(&mut self, kind: Kind) -> Cache<Unstructured> {
        self.follow(Cache::start(self.client.custom(kind.resource()), Query::all()), |_| true).await
    }

    fn is_relied_on<K>(&self, service_of: fn(&K) -> Option<Key>) -> impl Fn(&Change<K>) -> bool + use<K> {
        let relied_on = self.relied_on.clone();
        move |change| {
            change
                .versions()
                .filter_map(|it| service_of(it))
                .any(|key| key == presence::service() || relied_on.lock().contains(&key))
        }
    }

    async fn rest(&mut self) -> Rest {
        let (client, certificates) = (self.client.clone(), Arc::<Mutex<HashMap<_, _>>>::default());
        let kept = certificates.clone();
        let forget = move |change: &Change<Secret>| {
            change.versions().inspect(|it| _ = kept.lock().remove(&Key::of(&***it))).count() > 0
        };
        let trim = |node: &mut Node| {
            node.status =
                NodeStatus { conditions: std::mem::take(&mut node.status.conditions), ..NodeStatus::default() }
        };
        let has_flipped =
            |change: &Change<Node>| !matches!(change, Change::Modified { old, new } if is_ready(old) == is_ready(new));
        let slices = self.follow(Cache::start(client.api(), Query::all()), self.is_relied_on(service_of)).await;
        Rest {
            http_routes: self.custom(Kind::HttpRoute).await,
            grpc_routes: self.custom(Kind::GrpcRoute).await,
            grants: self.custom(Kind::ReferenceGrant).await,
            services: self
                .follow(Cache::start(client.api(), Query::all()), self.is_relied_on(|it: &Service| Some(Key::of(it))))
                .await,
            slices: slices.index("service", |slice| service_of(slice).iter().map(Key::to_string).collect()),
            secrets: self.follow(Cache::start(client.api(), Query::all().field("type", TLS)), forget).await,
            namespaces: self.follow(Cache::start(client.api(), Query::all()), |_| true).await,
            nodes: self.follow(Cache::start_trimmed(client.api(), Query::all(), trim), has_flipped).await,
            certificates,
        }
    }
}

fn service_of(slice: &EndpointSlice) -> Option<Key> {
    Some(Key::new(&slice.metadata.namespace, slice.metadata.label(SERVICE_LABEL)?))
}

fn read<S: DeserializeOwned>(cache: &Cache<Unstructured>) -> Vec<Object<S>> {
    let complain = |object: &Unstructured, error| tracing::warn!("cannot read {}: {error}", Key::of(object));
    cache.all().iter().filter_map(|object| Object::read(object).map_err(|error| complain(object, error)).ok()).collect()
}

impl View {
    pub async fn start(client: Client) -> Self {
        let (changed, relied_on, subscriptions) = Default::default();
        let mut feeds = Feeds { client: client.clone(), changed, relied_on, subscriptions };
        Self {
            ingress_classes: feeds.follow(Cache::start(client.api(), Query::all()), |_| true).await,
            ingresses: feeds.follow(Cache::start(client.api(), Query::all()), |_| true).await,
            classes: feeds.custom(Kind::GatewayClass).await,
            gateways: feeds.custom(Kind::Gateway).await,
            rest: None,
            feeds,
        }
    }

    pub async fn objects(&mut self) -> Objects {
        let (ingress_classes, ingresses) = (self.ingress_classes.all(), self.ingresses.all());
        let mut objects = Objects {
            ingress_classes,
            ingresses,
            classes: read(&self.classes),
            gateways: read(&self.gateways),
            ..Objects::default()
        };
        if self.rest.is_none() && objects.are_served() {
            self.rest = Some(self.feeds.rest().await);
        }
        if let Some(rest) = &self.rest {
            (objects.http_routes, objects.grpc_routes, objects.grants) =
                (read(&rest.http_routes), read(&rest.grpc_routes), read(&rest.grants));
            let own = rest.services.get(&presence::service());
            let front = own.iter().flat_map(|own| &own.status.load_balancer.ingress);
            objects.front = front.map(|it| if it.ip.is_empty() { &it.hostname } else { &it.ip }).cloned().collect();
        }
        objects
    }

    pub fn rely_on(&self, services: BTreeSet<Key>) {
        let mut relied_on = self.feeds.relied_on.lock();
        // One that is new here may have changed unheeded while the plan was made.
        if !services.is_subset(&relied_on) {
            self.feeds.changed.notify_one();
        }
        *relied_on = services;
    }

    pub async fn changed(&self) {
        self.feeds.changed.notified().await;
    }

    pub fn slices_of(&self, service: &Key) -> Vec<Arc<EndpointSlice>> {
        self.rest.as_ref().map(|rest| rest.slices.get(&service.to_string())).unwrap_or_default()
    }
}

impl Lookup for View {
    fn service(&self, key: &Key) -> Option<(Arc<Service>, Vec<Arc<EndpointSlice>>)> {
        Some((self.rest.as_ref()?.services.get(key)?, self.slices_of(key)))
    }

    fn certificate(&self, key: &Key) -> Certificate {
        let found = self.rest.as_ref().and_then(|rest| Some((rest, rest.secrets.get(key)?)));
        let (rest, secret) = found.ok_or_else(|| format!("there is no Secret {key} of the type {TLS}"))?;
        let mut kept = rest.certificates.lock();
        if !kept.get(key).is_some_and(|(source, _)| Arc::ptr_eq(source, &secret)) {
            let certificate =
                load(&secret).map_err(|error| format!("the Secret {key} holds no certificate with its key: {error}"));
            kept.insert(key.clone(), (secret, certificate));
        }
        kept[key].1.clone()
    }

    fn namespace(&self, name: &str) -> Option<Arc<Namespace>> {
        self.rest.as_ref()?.namespaces.get(&Key::cluster(name))
    }
}

fn load(secret: &Secret) -> anyhow::Result<Arc<CertifiedKey>> {
    let part = |name: &str| secret.data.get(name).map_or(&[][..], |bytes| &bytes.0);
    let chain = CertificateDer::pem_slice_iter(part("tls.crt")).collect::<Result<_, _>>()?;
    // The reader's error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(part("tls.key")).or(Err(anyhow::anyhow!("tls.key is no key in PEM")))?;
    Ok(Arc::new(CertifiedKey::from_der(chain, key, &keelson_pki::provider())?))
}
