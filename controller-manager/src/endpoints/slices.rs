//! EndpointSlices: from a Service's selector, or mirrored from the Endpoints that somebody wrote for it.

use keelson_api::Resource;
use keelson_api::core::{Endpoints, Node, Pod, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::meta::ObjectMeta;
use keelson_client::{Cache, Change, Index, Key, Queue, Recorder, Result, Subscription, delete_exactly};

use super::backend::{self, Groups, Shape};
use super::{packing, pods_of, services_of};
use crate::controller::{Context, Controller, Outcome, for_all, unless_namespace_ends};
use crate::pods::name_prefix;
use crate::selection::PodsByLabel;
use crate::writer::Writer;

const SERVICE: &str = "kubernetes.io/service-name";
const MANAGER: &str = "endpointslice.kubernetes.io/managed-by";
const ZONE: &str = "topology.kubernetes.io/zone";

/// The slices that one of the two controllers manages.
struct Managed {
    name: &'static str,
    slices: Writer<EndpointSlice>,
    by_service: Index<EndpointSlice>,
    recorder: Recorder,
}

fn service_of(slice: &EndpointSlice) -> Option<Key> {
    Some(Key::new(&slice.metadata.namespace, slice.metadata.label(SERVICE)?))
}

impl Managed {
    fn new(context: &Context, account: &str, name: &'static str) -> Self {
        let client = context.acting_as(account);
        let slices = context.writer::<EndpointSlice>(&client);
        let by_service = slices.cache.index("service", |slice| service_of(slice).iter().map(Key::to_string).collect());
        Self { name, slices, by_service, recorder: Recorder::new(&client, account, "") }
    }

    fn feed(&self, queue: &Queue<Key>) -> Subscription {
        let name = self.name;
        self.slices
            .cache
            .feed(queue, move |slice| service_of(slice).filter(|_| slice.metadata.label(MANAGER) == Some(name)))
    }

    /// `model` has the labels and annotations. Slices of an earlier owner of this name are removed.
    async fn publish(&self, owner: &impl Resource, mut model: ObjectMeta, groups: Groups) -> Result<()> {
        let (key, mut existing) = (Key::of(owner), self.by_service.get(&Key::of(owner).to_string()));
        existing.retain(|slice| slice.metadata.label(MANAGER) == Some(self.name) && !slice.metadata.is_deleting());
        let is_own =
            |slice: &EndpointSlice| slice.metadata.controller().is_some_and(|it| it.uid == owner.metadata().uid);
        let (existing, foreign): (Vec<_>, Vec<_>) = existing.into_iter().partition(|slice| is_own(slice));
        model.labels.extend([(SERVICE.to_owned(), key.name.clone()), (MANAGER.to_owned(), self.name.to_owned())]);
        (model.generate_name, model.namespace) = (name_prefix(&key.name, 252), key.namespace);
        model.owner_references = vec![owner.controller_reference()];

        let plan = packing::plan(&model, groups, &existing);
        let write = async {
            for_all(&plan.create, |new| async { unless_namespace_ends(self.slices.create(new).await).map(drop) })
                .await?;
            for_all(&plan.update, |slice| async { self.slices.update(slice).await.map(drop) }).await?;
            let unwanted = [plan.delete.clone(), foreign].concat();
            for_all(&unwanted, |old| async { self.slices.delete(old, &delete_exactly(&old.metadata)).await }).await
        };
        write.await.inspect_err(|error| {
            if !error.is_conflict() {
                self.recorder.warning(owner.object_reference(), "FailedToUpdateEndpointSlices", error.to_string());
            }
        })
    }
}

pub struct Slices {
    managed: Managed,
    services: Cache<Service>,
    pods: Cache<Pod>,
    pods_by_label: PodsByLabel,
    pods_by_node: Index<Pod>,
    nodes: Cache<Node>,
}

impl Slices {
    pub fn new(context: &Context) -> Self {
        let managed = Managed::new(context, "endpointslice-controller", "endpointslice-controller.k8s.io");
        Self {
            managed,
            services: context.caches.of(),
            pods: context.caches.of(),
            pods_by_label: context.pods_by_label.clone(),
            pods_by_node: context.pods_by_node(),
            nodes: context.caches.of(),
        }
    }
}

impl Controller for Slices {
    /// A Service's.
    type Key = Key;

    const NAME: &'static str = "endpointslice";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (of_pod, pods_by_node, woken) = (services_of(&self.services), self.pods_by_node.clone(), queue.clone());
        let on_node_change = move |change: &Change<Node>| {
            let moved = match change {
                Change::Modified { old, new } if old.metadata.label(ZONE) != new.metadata.label(ZONE) => new,
                Change::Added(node) | Change::Deleted(node) if node.metadata.label(ZONE).is_some() => node,
                _ => return,
            };
            pods_by_node.get(&moved.metadata.name).iter().flat_map(|pod| of_pod(pod)).for_each(|key| woken.add(key));
        };
        vec![
            self.services.feed(queue, |service| [Key::of(service)]),
            self.pods.feed(queue, services_of(&self.services)),
            self.nodes.subscribe(on_node_change),
            self.managed.feed(queue),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(service) = self.services.get(key).filter(|service| !service.metadata.is_deleting()) else {
            return Ok(None);
        };
        let zone_of = |node: &str| self.nodes.get(&Key::cluster(node))?.metadata.labels.get(ZONE).cloned();
        let mut groups = backend::of_pods(&service, &pods_of(&service, &self.pods_by_label), zone_of);
        // An empty slice tells a reader that there are no endpoints, and not that they are yet to come.
        for family in backend::families(&service).filter(|_| backend::has_selector(&service)) {
            if groups.iter().all(|(shape, _)| shape.family != family) {
                groups.push((Shape { family, ports: Vec::new() }, Vec::new()));
            }
        }
        let model = ObjectMeta { labels: backend::labels(&service), ..ObjectMeta::default() };
        Ok(self.managed.publish(&*service, model, groups).await.map(|()| None)?)
    }
}

pub struct Mirrors {
    managed: Managed,
    services: Cache<Service>,
    endpoints: Cache<Endpoints>,
}

impl Mirrors {
    pub fn new(context: &Context) -> Self {
        let managed =
            Managed::new(context, "endpointslicemirroring-controller", "endpointslicemirroring-controller.k8s.io");
        Self { managed, services: context.caches.of(), endpoints: context.caches.of() }
    }
}

impl Controller for Mirrors {
    /// A Service's, and its Endpoints'.
    type Key = Key;

    const NAME: &'static str = "endpointslice-mirroring";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![
            self.services.feed(queue, |service| [Key::of(service)]),
            self.endpoints.feed(queue, |endpoints| [Key::of(endpoints)]),
            self.managed.feed(queue),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(endpoints) = self.endpoints.get(key).filter(|it| !it.metadata.is_deleting()) else { return Ok(None) };
        let ObjectMeta { labels, mut annotations, .. } = endpoints.metadata.clone();
        let is_mirrored = self.services.get(key).is_some_and(|service| service.spec.selector.is_empty())
            && endpoints.metadata.label("endpointslice.kubernetes.io/skip-mirror") != Some("true");
        let groups = if is_mirrored { backend::of_subsets(&endpoints.subsets) } else { Groups::new() };
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let model = ObjectMeta { labels, annotations, ..ObjectMeta::default() };
        Ok(self.managed.publish(&*endpoints, model, groups).await.map(|()| None)?)
    }
}
