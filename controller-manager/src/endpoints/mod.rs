//! Publishes where each Service leads: in EndpointSlices, and here in the older Endpoints.

mod backend;
mod packing;
mod slices;

use std::collections::HashSet;
use std::sync::Arc;

use keelson_api::core::{Endpoints, Pod, Service};
use keelson_api::meta::ObjectMeta;
use keelson_api::{Requirement, Selector};
use keelson_client::{Cache, Change, Key, Queue, Subscription, delete_exactly};
use parking_lot::Mutex;

pub use self::slices::{Mirrors, Slices};
use crate::controller::{Context, Controller, Outcome, unless_namespace_ends};
use crate::selection::{PodsByLabel, might_select, selector_place};
use crate::writer::Writer;

const ACCOUNT: &str = "endpoint-controller";
const MANAGER: &str = "endpoints.kubernetes.io/managed-by";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";

fn services_of(services: &Cache<Service>) -> impl Fn(&Pod) -> Vec<Key> + use<> {
    let by_selector = services.index("selector", |service| {
        let place = || selector_place(&service.metadata.namespace, &service.spec.selector);
        Vec::from_iter(backend::has_selector(service).then(place))
    });
    move |pod| {
        let likely = if pod.status.pod_ips.is_empty() { Vec::new() } else { might_select(&by_selector, &pod.metadata) };
        likely.iter().filter(|service| backend::selects(service, pod)).map(|service| Key::of(&**service)).collect()
    }
}

fn pods_of(service: &Service, pods: &PodsByLabel) -> Vec<Arc<Pod>> {
    if !backend::has_selector(service) {
        return Vec::new();
    }
    let requirements = service.spec.selector.iter().map(|(key, value)| Requirement::equal(key, value));
    pods.selected(&service.metadata.namespace, &Selector { requirements: requirements.collect() })
}

fn wanted(service: &Service, pods: &[Arc<Pod>], existing: Option<&Endpoints>) -> Endpoints {
    let (subsets, is_cut) = backend::to_subsets(service, backend::of_pods(service, pods, |_| None));
    let named = || ObjectMeta::named(&service.metadata.namespace, &service.metadata.name);
    let mut metadata = existing.map_or_else(named, |existing| existing.metadata.clone());
    metadata.labels = backend::labels(service);
    metadata.labels.insert(MANAGER.to_owned(), ACCOUNT.to_owned());
    metadata.annotations.remove(OVER_CAPACITY);
    metadata.annotations.extend(is_cut.then(|| (OVER_CAPACITY.to_owned(), "truncated".to_owned())));
    Endpoints { metadata, subsets }
}

pub struct OlderEndpoints {
    endpoints: Writer<Endpoints>,
    services: Cache<Service>,
    pods: Cache<Pod>,
    pods_by_label: PodsByLabel,
    /// Endpoints have no owner. Hand-written ones go with their Service too, but may be there before it.
    deleted: Arc<Mutex<HashSet<Key>>>,
}

impl OlderEndpoints {
    pub fn new(context: &Context) -> Self {
        let endpoints = context.writer(&context.acting_as(ACCOUNT));
        Self {
            endpoints,
            services: context.caches.of(),
            pods: context.caches.of(),
            pods_by_label: context.pods_by_label.clone(),
            deleted: Arc::default(),
        }
    }
}

impl Controller for OlderEndpoints {
    type Key = Key;

    const NAME: &'static str = "endpoints";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (deleted, woken) = (self.deleted.clone(), queue.clone());
        deleted.lock().clear();
        let on_service_change = move |change: &Change<Service>| {
            if let Change::Deleted(service) = change {
                deleted.lock().insert(Key::of(&**service));
            }
            change.versions().for_each(|service| woken.add(Key::of(&**service)));
        };
        vec![
            self.services.subscribe(on_service_change),
            self.pods.feed(queue, services_of(&self.services)),
            self.endpoints.cache.feed(queue, |endpoints| [Key::of(endpoints)]),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let was_deleted = self.deleted.lock().contains(key);
        match (self.services.get(key), self.endpoints.cache.get(key)) {
            (None, Some(left)) if was_deleted || left.metadata.label(MANAGER) == Some(ACCOUNT) => {
                self.endpoints.delete(&left, &delete_exactly(&left.metadata)).await?;
            }
            (Some(service), existing) if backend::has_selector(&service) => {
                let wanted = wanted(&service, &pods_of(&service, &self.pods_by_label), existing.as_deref());
                match existing {
                    None => _ = unless_namespace_ends(self.endpoints.create(&wanted).await)?,
                    Some(existing) if *existing != wanted => _ = self.endpoints.update(&wanted).await?,
                    Some(_) => {}
                }
            }
            _ => {}
        }
        if was_deleted {
            self.deleted.lock().remove(key);
        }
        Ok(None)
    }
}
