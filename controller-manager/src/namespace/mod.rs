//! Empties a namespace that is being deleted, and then lets it go.

mod plan;

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use keelson_api::Time;
use keelson_api::core::Namespace;
use keelson_api::meta::DeleteOptions;
use keelson_client::{Api, Cache, Change, Client, Key, Query, Queue, Result, ResultExt, Served, Subscription};

use self::plan::{FINALIZER, Sweep};
use crate::controller::{Context, Controller, Outcome};
use crate::inventory::{Inventory, Metadata};

/// Time for every API server to learn that the namespace takes no new objects, and for changes to share a sweep.
const SWEEP_DELAY: Duration = Duration::from_secs(1);
/// For what remains of a kind that cannot be watched.
const RECHECK: Duration = Duration::from_secs(30);
/// The most resources that one namespace is being emptied of at once.
const MAX_BATCH: usize = 8;

pub struct Namespaces {
    namespaces: Cache<Namespace>,
    inventory: Inventory,
    client: Client,
    api: Api<Namespace>,
}

impl Controller for Namespaces {
    type Key = Key;

    const NAME: &'static str = "namespace";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let queue = queue.clone();
        vec![self.namespaces.subscribe(move |change| {
            let doomed = change.versions().filter(|namespace| plan::is_doomed(namespace));
            doomed.for_each(|namespace| queue.add_after(Key::of(&**namespace), SWEEP_DELAY));
        })]
    }

    async fn follow(&self, queue: &Queue<Key>) {
        let (namespaces, queue) = (self.namespaces.clone(), queue.clone());
        let on_change = move |_: &_, change: &Change<Metadata>| {
            let Change::Deleted(object) = change else { return };
            let key = Key::cluster(&object.metadata.namespace);
            if namespaces.get(&key).is_some_and(|namespace| plan::is_doomed(&namespace)) {
                queue.add_after(key, SWEEP_DELAY);
            }
        };
        self.inventory.follow(|_| true, on_change).await;
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        // Never from the cache: by now the name may belong to a new namespace.
        let Some(mut namespace) = self.api.get(key).await.optional()?.filter(plan::is_doomed) else { return Ok(None) };
        let sweep = self.sweep(&key.name).await?;
        let status = plan::status(&namespace.status, &sweep, Time::now());
        if status != namespace.status {
            namespace = self.api.update_status(&Namespace { status, ..namespace }).await?;
        }
        ensure!(sweep.failures.is_empty(), "{}", sweep.failures.join("; "));
        if !sweep.is_clean() {
            return Ok(Some(RECHECK));
        }
        namespace.spec.finalizers.retain(|finalizer| finalizer != FINALIZER);
        self.api.update_subresource("finalize", &namespace).await.optional()?;
        Ok(None)
    }
}

impl Namespaces {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as("namespace-controller");
        Self { namespaces: context.caches.of(), inventory: context.inventory.clone(), api: client.api(), client }
    }

    async fn sweep(&self, namespace: &str) -> Result<Sweep> {
        let discovery = self.client.discover().await?;
        let mut sweep = Sweep { undiscovered: discovery.unavailable, ..Sweep::default() };
        for stage in plan::stages(discovery.resources) {
            for batch in stage.chunks(MAX_BATCH) {
                let outcomes = join_all(batch.iter().map(|served| self.empty(served, namespace))).await;
                batch.iter().zip(outcomes).for_each(|(served, outcome)| sweep.note(&served.resource, outcome));
            }
            if !sweep.remaining.is_empty() || !sweep.failures.is_empty() {
                break;
            }
        }
        Ok(sweep)
    }

    /// Returns the objects that are still there.
    async fn empty(&self, served: &Served, namespace: &str) -> Result<Vec<Metadata>> {
        let (api, query) = (self.client.metadata(served.resource.clone()), Query::namespace(namespace));
        let objects = api.list(&query).await?.items;
        if objects.iter().all(|object| object.metadata.is_deleting()) {
            return Ok(objects);
        }
        let options = DeleteOptions { propagation_policy: Some("Background".to_owned()), ..DeleteOptions::default() };
        if served.allows(&["deletecollection"]) {
            api.delete_collection(&query, &options).await?;
        } else {
            for object in &objects {
                api.delete(&Key::of(object), &options).await.optional()?;
            }
        }
        Ok(api.list(&query).await?.items)
    }
}
