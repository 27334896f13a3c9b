//! Raises the claims of a StatefulSet that asks for it to the sizes in its templates.

use std::sync::Arc;

use keelson_api::Resource;
use keelson_api::apps::StatefulSet;
use keelson_api::core::PersistentVolumeClaim;
use keelson_api::volume::GROW_CLAIMS;
use keelson_client::{Cache, Key, Queue, Recorder, Subscription};

use super::{ACCOUNT, member};
use crate::controller::{Context, Controller, Outcome, for_all};
use crate::writer::Writer;

/// It is apart from the rest, so that a class which refuses to grow holds up no pod.
pub struct ClaimGrowth {
    sets: Cache<StatefulSet>,
    claims: Writer<PersistentVolumeClaim>,
    recorder: Recorder,
}

impl ClaimGrowth {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            sets: context.caches.of(),
            claims: context.writer(&client),
            recorder: Recorder::new(&client, ACCOUNT, ""),
        }
    }
}

fn asks(set: &StatefulSet) -> bool {
    set.metadata.annotation(GROW_CLAIMS) == Some("true")
}

/// Only a bound claim may change.
fn grown(set: &StatefulSet, claim: &Arc<PersistentVolumeClaim>) -> Option<PersistentVolumeClaim> {
    let (name, (_, ordinal)) = (&claim.metadata.name, member::split(&claim.metadata.name)?);
    let template = set.spec.volume_claim_templates.iter().find(|it| member::claim_name(set, it, ordinal) == *name)?;
    let mut grown = PersistentVolumeClaim::clone(claim);
    grown.spec.resources.requests.insert("storage".to_owned(), template.requested());
    (claim.status.phase == "Bound" && claim.requested() < template.requested()).then_some(grown)
}

impl Controller for ClaimGrowth {
    type Key = Key;

    const NAME: &'static str = "claim-growth";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let sets = self.sets.clone();
        let of_claim = move |claim: &PersistentVolumeClaim| {
            let nearby = sets.in_namespace(&claim.metadata.namespace);
            Vec::from_iter(nearby.iter().filter(|set| asks(set)).map(|set| Key::of(&**set)))
        };
        vec![self.sets.feed(queue, |set| asks(set).then(|| Key::of(set))), self.claims.cache.feed(queue, of_claim)]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(set) = self.sets.get(key).filter(|set| asks(set)) else { return Ok(None) };
        let all =
            Vec::from_iter(self.claims.cache.in_namespace(&key.namespace).iter().filter_map(|it| grown(&set, it)));
        let outcome = for_all(&all, |claim| async { self.claims.update(claim).await.map(drop) }).await;
        if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_conflict()) {
            self.recorder.warning(set.object_reference(), "FailedGrowClaim", error.to_string());
        }
        Ok(outcome.map(|()| None)?)
    }
}
