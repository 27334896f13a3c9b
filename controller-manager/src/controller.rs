//! What all controllers have in common.

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use keelson_api::core::Pod;
use keelson_api::{Object, Resource};
use keelson_client::{Caches, Client, Index, Key, Queue, Subscription};
use keelson_process::Mark;
use tracing::Instrument;

use crate::clock::Clock;
use crate::inventory::Inventory;
use crate::metrics::Metrics;
use crate::selection::PodsByLabel;
use crate::writer::Writer;

/// The most requests that one key has under way.
pub const MAX_BATCH: usize = 32;

/// On success, how soon to look at the key again even if nothing changes.
pub type Outcome = anyhow::Result<Option<Duration>>;

pub struct Context {
    /// The manager's own identity, which may list and watch everything, and write next to nothing.
    pub client: Client,
    /// Its pods are trimmed.
    pub caches: Caches,
    pub inventory: Inventory,
    pub pods_by_label: PodsByLabel,
    pub now: Clock,
}

impl Context {
    pub fn new(client: Client, now: Clock) -> Self {
        let caches = Caches::new(client.clone());
        let pods_by_label = PodsByLabel::new(caches.trimmed(crate::pods::trim));
        Self { inventory: Inventory::start(&client), pods_by_label, caches, client, now }
    }

    pub fn writer<K: Resource>(&self, client: &Client) -> Writer<K> {
        Writer { cache: self.caches.of(), api: client.api() }
    }

    pub fn acting_as(&self, service_account: &str) -> Client {
        self.client.as_service_account(Key::new("kube-system", service_account))
    }

    pub fn pods_by_node(&self) -> Index<Pod> {
        self.caches.of::<Pod>().index("node", |pod| vec![pod.spec.node_name.clone()])
    }

    /// By the text of each claim's [`Key`].
    pub fn pods_by_claim(&self) -> Index<Pod> {
        let claims_of =
            |pod: &Pod| pod.claim_names().map(|name| Key::new(&pod.metadata.namespace, &name).to_string()).collect();
        self.caches.of::<Pod>().index("claim", claims_of)
    }
}

/// It is built once, so a standby's caches are warm, and gets a new queue for each term as leader.
pub trait Controller: Send + Sync + 'static {
    type Key: Clone + Ord + Hash + Display + Send + Sync + 'static;

    const NAME: &'static str;
    /// How many keys are reconciled at once.
    const WORKERS: usize = 8;

    /// Makes each change in a cache add the keys that it concerns.
    fn subscribe(&self, queue: &Queue<Self::Key>) -> Vec<Subscription>;

    /// Adds keys from any other source, for the length of a term.
    fn follow(&self, _queue: &Queue<Self::Key>) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// The object whose last change the work on a key follows from, for tracing.
    fn cause(&self, _key: &Self::Key) -> Option<Arc<dyn Object>> {
        None
    }

    fn reconcile(&self, key: &Self::Key) -> impl Future<Output = Outcome> + Send;
}

/// A controller of any type.
pub trait Runnable: Send + Sync {
    /// Works until it is dropped.
    fn run(self: Arc<Self>, metrics: &Metrics) -> BoxFuture<'static, ()>;
}

impl<C: Controller> Runnable for C {
    fn run(self: Arc<Self>, metrics: &Metrics) -> BoxFuture<'static, ()> {
        let meter = metrics.of(C::NAME);
        let work = async move {
            let (controller, meter, queue) = (&*self, &meter, &Queue::new());
            let _subscriptions = controller.subscribe(queue);
            let reconcile = |key: C::Key| async move {
                let span = tracing::debug_span!(parent: None, "reconcile", controller = C::NAME, %key);
                if let Some(cause) = (!span.is_disabled()).then(|| controller.cause(&key)).flatten() {
                    Mark::follow(&span, &cause.metadata().annotations);
                }
                let start = Instant::now();
                let outcome = controller.reconcile(&key).instrument(span).await;
                meter.note(outcome.is_ok(), start.elapsed(), queue.depth());
                outcome.map_err(|error| format!("{}: {error:#}", C::NAME))
            };
            tokio::join!(controller.follow(queue), queue.work(C::WORKERS, reconcile));
        };
        work.boxed()
    }
}

/// For a create: in a namespace that is going or gone there is nothing to make, and nothing to try again.
pub fn unless_namespace_ends<T>(outcome: keelson_client::Result<T>) -> keelson_client::Result<Option<T>> {
    match outcome {
        Err(error) if error.is_namespace_terminating() || error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// Does `work` for every item, a batch at a time, and gives the first failure. One failure spares no other item.
pub async fn for_all<'a, T, F>(items: &'a [T], work: impl Fn(&'a T) -> F) -> keelson_client::Result<()>
where
    F: Future<Output = keelson_client::Result<()>>,
{
    let mut outcome = Ok(());
    for batch in items.chunks(MAX_BATCH) {
        outcome = join_all(batch.iter().map(&work)).await.into_iter().fold(outcome, Result::and);
    }
    outcome
}
