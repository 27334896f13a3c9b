//! Lets a volume, a claim or a class of attributes go once nothing uses it. Admission gave each its finalizer.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::Resource;
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::storage::VolumeAttributesClass;
use keelson_client::{Cache, Client, Index, Key, Query, Queue, Result, ResultExt, Subscription};

use crate::controller::{Context, Controller, Outcome};

/// Few objects wait to be deleted, so each looks for its users at an interval.
const ASK_EVERY: Duration = Duration::from_secs(2);

pub trait Protected: Resource {
    const CONTROLLER: &str;
    const ACCOUNT: &str;
    const FINALIZER: &str;

    /// Spares the API server the question. A cache may lack a user, so it can only say yes.
    fn has_cached_user(&self, _pods_by_claim: &Index<Pod>) -> bool {
        false
    }

    fn is_in_use(&self, client: &Client) -> impl Future<Output = Result<bool>> + Send;
}

pub struct Protection<K> {
    objects: Cache<K>,
    pods_by_claim: Index<Pod>,
    client: Client,
}

impl<K: Protected> Protection<K> {
    pub fn new(context: &Context) -> Self {
        Self {
            objects: context.caches.of(),
            pods_by_claim: context.pods_by_claim(),
            client: context.acting_as(K::ACCOUNT),
        }
    }
}

impl<K: Protected> Controller for Protection<K> {
    type Key = Key;

    const NAME: &'static str = K::CONTROLLER;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.objects.feed(queue, |object| object.metadata().is_deleting().then(|| Key::of(object)))]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let waits = |object: &Arc<K>| object.metadata().is_deleting() && object.metadata().has_finalizer(K::FINALIZER);
        let Some(mut object) = self.objects.get(key).filter(waits).map(|object| K::clone(&object)) else {
            return Ok(None);
        };
        if object.has_cached_user(&self.pods_by_claim) || object.is_in_use(&self.client).await? {
            return Ok(Some(ASK_EVERY));
        }
        object.metadata_mut().finalizers.retain(|name| name != K::FINALIZER);
        self.client.api().update(&object).await.optional()?;
        Ok(None)
    }
}

impl Protected for PersistentVolumeClaim {
    const CONTROLLER: &str = "claim-protection";
    const ACCOUNT: &str = "pvc-protection-controller";
    const FINALIZER: &str = "kubernetes.io/pvc-protection";

    fn has_cached_user(&self, pods_by_claim: &Index<Pod>) -> bool {
        pods_by_claim.get(&Key::of(self).to_string()).iter().any(|pod| holds(pod, &self.metadata.name))
    }

    async fn is_in_use(&self, client: &Client) -> Result<bool> {
        let pods = client.api::<Pod>().list(&Query::namespace(&self.metadata.namespace)).await?;
        Ok(pods.items.iter().any(|pod| holds(pod, &self.metadata.name)))
    }
}

/// A pod without a node will not be given one while its claim is going.
fn holds(pod: &Pod, claim: &str) -> bool {
    !pod.spec.node_name.is_empty() && pod.claim_names().any(|name| name == claim)
}

impl Protected for PersistentVolume {
    const CONTROLLER: &str = "volume-protection";
    const ACCOUNT: &str = "pv-protection-controller";
    const FINALIZER: &str = "kubernetes.io/pv-protection";

    async fn is_in_use(&self, _client: &Client) -> Result<bool> {
        Ok(self.status.phase == "Bound")
    }
}

impl Protected for VolumeAttributesClass {
    const CONTROLLER: &str = "attributes-class-protection";
    const ACCOUNT: &str = "volumeattributesclass-protection-controller";
    const FINALIZER: &str = "kubernetes.io/vac-protection";

    async fn is_in_use(&self, client: &Client) -> Result<bool> {
        let volumes = client.api::<PersistentVolume>().list(&Query::all()).await?.items;
        let claims = client.api::<PersistentVolumeClaim>().list(&Query::all()).await?.items;
        let of_volumes = volumes.into_iter().map(|volume| volume.spec.volume_attributes_class_name);
        let of_claims = claims.into_iter().flat_map(|claim| {
            [claim.spec.volume_attributes_class_name, claim.status.current_volume_attributes_class_name]
        });
        Ok(of_volumes.chain(of_claims).flatten().any(|name| name == self.metadata.name))
    }
}
