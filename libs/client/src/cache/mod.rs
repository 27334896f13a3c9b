//! A local copy of a resource, fed by a watch and shared by all who read it.

mod reflector;
mod store;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use keelson_api::{Message, Object, Resource};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::reflector::Reflector;
pub use self::store::Change;
use self::store::{Indexer, Store};
use crate::{Api, Client, Key, Query, Queue, Result};

/// How long a watch may take to show a write of ours, before a list is asked for instead.
const MAX_WATCH_LAG: Duration = Duration::from_secs(10);

type Handler<K> = Box<dyn FnMut(&Change<K>) + Send>;

struct Shared<K> {
    store: RwLock<Store<K>>,
    /// Locked from a change until all have heard of it, so a new subscriber misses nothing and hears nothing twice.
    handlers: Mutex<BTreeMap<u64, Handler<K>>>,
    progress: watch::Sender<Progress>,
    lists_asked: watch::Sender<u64>,
}

#[derive(Default)]
struct Progress {
    revision: u64,
    /// What `lists_asked` was when the last successful list began.
    listed: Option<u64>,
}

impl<K> Shared<K> {
    fn change(&self, version: &str, edit: impl FnOnce(&mut Store<K>, &mut Vec<Change<K>>)) {
        let (mut handlers, mut changes) = (self.handlers.lock(), Vec::new());
        edit(&mut self.store.write(), &mut changes);
        for change in &changes {
            handlers.values_mut().for_each(|handler| handler(change));
        }
        self.progress.send_modify(|progress| progress.revision = revision(version));
    }
}

/// Servers that keep their objects in etcd's model, as ours and upstream's do, count resource versions upwards.
fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

/// Cheap to clone. Its objects lack `managedFields`.
#[derive(Clone)]
pub struct Cache<K> {
    shared: Arc<Shared<K>>,
    _reflector: Arc<AbortOnDropHandle<()>>,
}

impl<K: Object + Message> Cache<K> {
    /// The cache is empty until [`synced`](Self::synced) returns.
    pub fn start(api: Api<K>, query: Query) -> Self {
        Self::start_trimmed(api, query, |_| {})
    }

    /// `trim` drops what no reader needs. Such an object must not be the base of an update.
    pub fn start_trimmed(api: Api<K>, query: Query, trim: fn(&mut K)) -> Self {
        let shared = Arc::new(Shared {
            store: RwLock::new(Store::new()),
            handlers: Mutex::default(),
            progress: watch::Sender::default(),
            lists_asked: watch::Sender::default(),
        });
        let reflector = tokio::spawn(Reflector { api, query, trim, shared: shared.clone() }.run());
        Self { shared, _reflector: Arc::new(AbortOnDropHandle::new(reflector)) }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.shared.store.read().objects.get(key).cloned()
    }

    /// In the order of their keys.
    pub fn all(&self) -> Vec<Arc<K>> {
        self.shared.store.read().objects.values().cloned().collect()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let store = self.shared.store.read();
        let within = store.objects.range(Key::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        within.map(|(_, object)| object.clone()).collect()
    }

    /// Files each object under the values that `indexer` gives. All who use one name share one index.
    pub fn index(&self, name: &'static str, indexer: Indexer<K>) -> Index<K> {
        self.shared.store.write().add_index(name, indexer);
        Index { cache: self.clone(), name }
    }

    /// Calls `handler` for each object that is there now, and then for each change, once the cache shows it.
    /// A handler may read caches. It must be quick, and must neither subscribe nor drop a subscription.
    pub fn subscribe(&self, mut handler: impl FnMut(&Change<K>) + Send + 'static) -> Subscription {
        let mut handlers = self.shared.handlers.lock();
        self.all().into_iter().for_each(|object| handler(&Change::Added(object)));
        let id = handlers.last_key_value().map_or(0, |(last, _)| last + 1);
        handlers.insert(id, Box::new(handler));
        let shared = self.shared.clone();
        Subscription(Box::new(move || drop(shared.handlers.lock().remove(&id))))
    }

    /// Subscribes a queue: each change adds the keys that `keys` gives for the old object and for the new.
    pub fn feed<T, I>(&self, queue: &Queue<T>, keys: impl Fn(&K) -> I + Send + 'static) -> Subscription
    where
        T: Clone + Ord + Hash + Send + 'static,
        I: IntoIterator<Item = T>,
    {
        let queue = queue.clone();
        self.subscribe(move |change| change.versions().flat_map(|object| keys(object)).for_each(|key| queue.add(key)))
    }

    pub fn is_synced(&self) -> bool {
        self.shared.progress.borrow().listed.is_some()
    }

    /// Waits for the first list.
    pub async fn synced(&self) {
        self.reached(|progress| progress.listed.is_some()).await;
    }

    /// Waits until the cache shows every write that was acknowledged before this call. It costs a list.
    pub async fn catch_up(&self) {
        let mut ticket = 0;
        self.shared.lists_asked.send_modify(|asked| {
            *asked += 1;
            ticket = *asked;
        });
        self.reached(|progress| progress.listed >= Some(ticket)).await;
    }

    /// Waits until `wanted` holds for the object of that name, or for its absence.
    pub async fn until(&self, key: &Key, wanted: impl Fn(Option<&K>) -> bool) {
        let mut progress = self.shared.progress.subscribe();
        self.synced().await;
        while !wanted(self.get(key).as_deref()) {
            _ = progress.changed().await;
        }
    }

    /// Passes on the outcome of a create, update or patch, once the cache shows whatever it did. A worker that settles
    /// each write before it lets go of its key never plans from a cache that lacks its own writes.
    pub async fn settle<M: Object>(&self, outcome: Result<M>) -> Result<M> {
        let written = outcome.as_ref().map_or(0, |object| revision(&object.metadata().resource_version));
        self.settle_by(outcome, self.reached(|progress| progress.revision >= written)).await
    }

    /// The same for the deletion of `object`.
    pub async fn settle_deletion(&self, object: &impl Object, outcome: Result<()>) -> Result<()> {
        let (key, uid) = (Key::of(object), &object.metadata().uid);
        let gone = |now: Option<&K>| now.is_none_or(|now| now.metadata().uid != *uid || now.metadata().is_deleting());
        self.settle_by(outcome, self.until(&key, gone)).await
    }

    async fn settle_by<T>(&self, outcome: Result<T>, shown: impl Future<Output = ()>) -> Result<T> {
        let in_doubt = match &outcome {
            Ok(_) => timeout(MAX_WATCH_LAG, shown).await.is_err(),
            Err(error) => error.may_have_applied(),
        };
        if in_doubt {
            self.catch_up().await;
        }
        outcome
    }

    async fn reached(&self, goal: impl Fn(&Progress) -> bool) {
        // It cannot fail: we hold the sender.
        _ = self.shared.progress.subscribe().wait_for(goal).await;
    }
}

#[derive(Clone)]
pub struct Index<K> {
    cache: Cache<K>,
    name: &'static str,
}

impl<K: Object> Index<K> {
    pub fn get(&self, value: &str) -> Vec<Arc<K>> {
        self.cache.shared.store.read().indexed(self.name, value)
    }
}

/// Dropping it ends the calls.
#[must_use]
pub struct Subscription(Box<dyn Fn() + Send + Sync>);

impl Drop for Subscription {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// One cache of all the objects of each kind that a program reads, started when it is first asked for.
pub struct Caches {
    client: Client,
    started: Mutex<BTreeMap<TypeId, Arc<dyn AnyCache>>>,
}

trait AnyCache: Any + Send + Sync {
    fn synced(&self) -> BoxFuture<'_, ()>;
    fn catch_up(&self) -> BoxFuture<'_, ()>;
}

impl<K: Resource> AnyCache for Cache<K> {
    fn synced(&self) -> BoxFuture<'_, ()> {
        self.synced().boxed()
    }

    fn catch_up(&self) -> BoxFuture<'_, ()> {
        self.catch_up().boxed()
    }
}

impl Caches {
    pub fn new(client: Client) -> Self {
        Self { client, started: Mutex::default() }
    }

    pub fn of<K: Resource>(&self) -> Cache<K> {
        self.trimmed(|_| {})
    }

    /// Whoever first asks for a kind decides on its [trim](Cache::start_trimmed).
    pub fn trimmed<K: Resource>(&self, trim: fn(&mut K)) -> Cache<K> {
        let start = || Arc::new(Cache::start_trimmed(self.client.api(), Query::all(), trim)) as _;
        let cache: Arc<dyn Any> = self.started.lock().entry(TypeId::of::<K>()).or_insert_with(start).clone();
        cache.downcast_ref::<Cache<K>>().expect("a cache is filed under its own kind").clone()
    }

    /// [`Cache::synced`], for all that are started.
    pub async fn synced(&self) {
        join_all(self.started().iter().map(|cache| cache.synced())).await;
    }

    /// [`Cache::catch_up`], for all that are started.
    pub async fn catch_up(&self) {
        join_all(self.started().iter().map(|cache| cache.catch_up())).await;
    }

    fn started(&self) -> Vec<Arc<dyn AnyCache>> {
        self.started.lock().values().cloned().collect()
    }
}
