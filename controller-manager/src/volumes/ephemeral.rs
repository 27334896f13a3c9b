//! Makes a claim for each ephemeral volume of a pod. The garbage collector removes it with the pod.

use keelson_api::Resource;
use keelson_api::core::{PersistentVolumeClaim, Pod};
use keelson_api::meta::ObjectMeta;
use keelson_client::{Cache, Key, Queue, Recorder, Subscription};

use crate::controller::{Context, Controller, Outcome, unless_namespace_ends};
use crate::writer::Writer;

const ACCOUNT: &str = "ephemeral-volume-controller";

pub struct EphemeralClaims {
    pods: Cache<Pod>,
    claims: Writer<PersistentVolumeClaim>,
    recorder: Recorder,
}

impl EphemeralClaims {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            pods: context.caches.of(),
            claims: context.writer(&client),
            recorder: Recorder::new(&client, ACCOUNT, ""),
        }
    }
}

fn wanted(pod: &Pod) -> impl Iterator<Item = PersistentVolumeClaim> {
    pod.spec.volumes.iter().filter(|_| !pod.metadata.is_deleting()).filter_map(|volume| {
        let template = volume.ephemeral.as_ref()?.volume_claim_template.as_deref()?.clone();
        let metadata = ObjectMeta {
            labels: template.metadata.labels,
            annotations: template.metadata.annotations,
            owner_references: vec![pod.controller_reference()],
            ..ObjectMeta::named(&pod.metadata.namespace, &pod.claim_name(volume)?)
        };
        Some(PersistentVolumeClaim { metadata, spec: template.spec, ..PersistentVolumeClaim::default() })
    })
}

impl Controller for EphemeralClaims {
    type Key = Key;

    const NAME: &'static str = "ephemeral-volume";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let by_claim =
            self.pods.index("ephemeral", |pod| wanted(pod).map(|claim| Key::of(&claim).to_string()).collect());
        let of_claim = move |claim: &PersistentVolumeClaim| {
            Vec::from_iter(by_claim.get(&Key::of(claim).to_string()).iter().map(|pod| Key::of(&**pod)))
        };
        vec![
            self.pods.feed(queue, |pod| wanted(pod).next().map(|_| Key::of(pod))),
            self.claims.cache.feed(queue, of_claim),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(pod) = self.pods.get(key) else { return Ok(None) };
        for claim in Vec::from_iter(wanted(&pod)) {
            let warn = |why: &dyn std::fmt::Display| {
                let message = format!("Cannot make the claim {}: {why}", claim.metadata.name);
                self.recorder.warning(pod.object_reference(), "FailedBinding", message);
            };
            match self.claims.cache.get(&Key::of(&claim)) {
                Some(found) if found.is_made_for(&pod) => {}
                Some(_) => warn(&"one of that name exists, and is not this pod's"),
                None => _ = unless_namespace_ends(self.claims.create(&claim).await).inspect_err(|error| warn(error))?,
            }
        }
        Ok(None)
    }
}
