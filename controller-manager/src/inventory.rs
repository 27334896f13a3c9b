//! The metadata of every object in the cluster, whatever its kind. It follows discovery as resources come and go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::meta::{OwnerReference, PartialObjectMetadata};
use keelson_client::{ApiResource, Backoff, Cache, Change, Client, Discovery, Index, Query, Served, Subscription};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

/// A change to one of these may change what is served. Discovery is also read at an interval, for what they miss.
const DEFINING_KINDS: [&str; 2] = ["CustomResourceDefinition", "APIService"];
const REDISCOVER_EVERY: Duration = Duration::from_secs(60);
/// Lets the server catch up with a definition, and a burst of them share one discovery.
const REDISCOVER_DELAY: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(5) };

pub type Metadata = PartialObjectMetadata;

/// A kind in any version, as an owner reference names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl From<&OwnerReference> for GroupKind {
    fn from(owner: &OwnerReference) -> Self {
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        Self { group: group.to_owned(), kind: owner.kind.clone() }
    }
}

impl From<&ApiResource> for GroupKind {
    fn from(resource: &ApiResource) -> Self {
        Self { group: resource.group.clone(), kind: resource.kind.clone() }
    }
}

pub struct Kind {
    pub resource: ApiResource,
    /// `None` for a kind that can be an owner and is never collected.
    pub objects: Option<Objects>,
}

pub struct Objects {
    /// Without labels and annotations.
    pub cache: Cache<Metadata>,
    pub by_owner_uid: Index<Metadata>,
}

pub type Kinds = BTreeMap<GroupKind, Arc<Kind>>;

#[derive(Clone)]
pub struct Inventory(watch::Receiver<Arc<Kinds>>);

impl Inventory {
    pub fn start(client: &Client) -> Self {
        let (sender, receiver) = watch::channel(Arc::default());
        tokio::spawn(keep_current(client.clone(), sender));
        Self(receiver)
    }

    pub fn kinds(&self) -> Arc<Kinds> {
        self.0.borrow().clone()
    }

    /// The resource that a reference means, in the version that the cluster prefers.
    pub fn resource(&self, api_version: &str, kind: &str) -> anyhow::Result<ApiResource> {
        let named = OwnerReference { api_version: api_version.to_owned(), kind: kind.to_owned(), ..Default::default() };
        let found = self.kinds().get(&GroupKind::from(&named)).map(|kind| kind.resource.clone());
        found.ok_or_else(|| anyhow::anyhow!("the cluster has no kind {kind} in the apiVersion {api_version:?}"))
    }

    /// Calls `handler` for each change of a wanted kind. When the kinds change, all objects are added anew.
    pub async fn follow(
        &self,
        wanted: fn(&GroupKind) -> bool,
        handler: impl Fn(&GroupKind, &Change<Metadata>) + Clone + Send + 'static,
    ) {
        let mut kinds = self.0.clone();
        loop {
            let current = kinds.borrow_and_update().clone();
            let _subscriptions = subscribe(&current, wanted, handler.clone());
            if kinds.changed().await.is_err() {
                return;
            }
        }
    }
}

fn subscribe(
    kinds: &Kinds,
    wanted: impl Fn(&GroupKind) -> bool,
    handler: impl Fn(&GroupKind, &Change<Metadata>) + Clone + Send + 'static,
) -> Vec<Subscription> {
    let one = |(name, kind): (&GroupKind, &Arc<Kind>)| {
        let (name, handler) = (name.clone(), handler.clone());
        Some(kind.objects.as_ref()?.cache.subscribe(move |change| handler(&name, change)))
    };
    kinds.iter().filter(|(name, _)| wanted(name)).filter_map(one).collect()
}

async fn discover(client: &Client) -> Discovery {
    let mut failures = 0_u32;
    loop {
        match client.discover().await {
            Ok(discovery) => return discovery,
            Err(error) => {
                failures += 1;
                if failures.is_power_of_two() {
                    tracing::warn!(%error, "cannot discover the cluster's resources");
                }
                sleep(RETRY.spread_after(failures)).await;
            }
        }
    }
}

async fn keep_current(client: Client, published: watch::Sender<Arc<Kinds>>) {
    let redefined = Arc::new(Notify::new());
    let mut _subscriptions = Vec::new();
    while !published.is_closed() {
        let discovery = discover(&client).await;
        let known = published.borrow().clone();
        let kinds = merge(&client, &known, &discovery);
        if !kinds.values().map(Arc::as_ptr).eq(known.values().map(Arc::as_ptr)) {
            let redefined = redefined.clone();
            _subscriptions =
                subscribe(&kinds, |name| DEFINING_KINDS.contains(&&*name.kind), move |_, _| redefined.notify_one());
            published.send_replace(Arc::new(kinds));
        }
        drop(known);
        _ = timeout(REDISCOVER_EVERY, redefined.notified()).await;
        sleep(REDISCOVER_DELAY).await;
    }
}

/// Keeps the caches of the kinds that are still served, or whose server is only away.
fn merge(client: &Client, known: &Kinds, discovery: &Discovery) -> Kinds {
    let mut kinds = known.clone();
    kinds.retain(|_, kind| {
        discovery.unavailable.contains(&format!("{}/{}", kind.resource.group, kind.resource.version))
    });
    for served in discovery.resources.iter().filter(|served| served.allows(&["get"])) {
        let name = GroupKind::from(&served.resource);
        let same = known.get(&name).filter(|kind| kind.resource == served.resource).cloned();
        kinds.insert(name, same.unwrap_or_else(|| Arc::new(start(client, served))));
    }
    kinds
}

fn start(client: &Client, served: &Served) -> Kind {
    let resource = served.resource.clone();
    // Events are many, and expire by themselves.
    let is_event = resource.kind == "Event" && matches!(&*resource.group, "" | "events.k8s.io");
    let objects = (served.allows(&["list", "watch", "delete"]) && !is_event).then(|| {
        let trim = |object: &mut Metadata| (object.metadata.labels, object.metadata.annotations) = Default::default();
        let cache = Cache::start_trimmed(client.metadata(resource.clone()), Query::all(), trim);
        let owners =
            |object: &Metadata| object.metadata.owner_references.iter().map(|owner| owner.uid.clone()).collect();
        Objects { by_owner_uid: cache.index("owner", owners), cache }
    });
    Kind { resource, objects }
}
