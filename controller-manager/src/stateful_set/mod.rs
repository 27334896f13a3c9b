//! Keeps the numbered members of each StatefulSet: a pod and its claims for each ordinal.

mod growth;
mod member;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::apps::StatefulSet;
use keelson_api::core::{PersistentVolumeClaim, Pod};
use keelson_api::{Object, Resource};
use keelson_client::{Key, Patch, Queue, Result, Subscription};
use serde_json::json;

pub use self::growth::ClaimGrowth;
use self::member::Version;
use self::plan::{Observed, Plan};
use crate::clock::{Clock, sooner};
use crate::controller::{Context, Controller, Outcome, for_all, unless_namespace_ends};
use crate::history::{History, template_of};
use crate::notice::announce;
use crate::ownership::confirm;
use crate::pods::Pods;
use crate::writer::Writer;

const ACCOUNT: &str = "statefulset-controller";

pub struct StatefulSets {
    sets: Writer<StatefulSet>,
    claims: Writer<PersistentVolumeClaim>,
    history: History,
    pods: Pods,
    now: Clock,
}

impl Controller for StatefulSets {
    type Key = Key;

    const NAME: &'static str = "statefulset";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (sets, for_pods, for_claims) = (&self.sets.cache, self.sets.cache.clone(), self.sets.cache.clone());
        // By name, since somebody else's pod may be in a member's place.
        let of_pod = move |Pod { metadata, .. }: &Pod| {
            Some(Key::new(&metadata.namespace, member::split(&metadata.name)?.0))
                .filter(|key| for_pods.get(key).is_some())
        };
        let of_claim = move |PersistentVolumeClaim { metadata, .. }: &PersistentVolumeClaim| {
            let nearby = for_claims.in_namespace(&metadata.namespace);
            Vec::from_iter(
                nearby.iter().filter(|set| member::has_claim(set, &metadata.name)).map(|set| Key::of(&**set)),
            )
        };
        vec![
            sets.feed(queue, |set| [Key::of(set)]),
            self.history.feed(queue, sets),
            self.pods.owned.all.cache.feed(queue, of_pod),
            self.claims.cache.feed(queue, of_claim),
        ]
    }

    fn cause(&self, key: &Key) -> Option<Arc<dyn Object>> {
        Some(self.sets.cache.get(key)?)
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(set) = self.sets.cache.get(key) else { return Ok(None) };
        let set = &*set;
        let pods = self.pods.owned.claim(set, &self.sets.api, |pod| member::ordinal(set, pod).is_some()).await?;
        let Some(revisions) = self.history.record(set, &self.sets).await? else { return Ok(None) };
        let update = Version { name: &revisions.newest.metadata.name, template: &set.spec.template };
        let name = &set.status.current_revision;
        let earlier = revisions.all.iter().find(|revision| revision.metadata.name == *name && name != update.name);
        let template = earlier.and_then(|revision| template_of(revision));
        let observed = Observed {
            set,
            pods: &by_ordinal(set, pods),
            claim: &|name| self.claims.cache.get(&Key::new(&key.namespace, name)),
            current: template.as_ref().map_or(update, |template| Version { name, template }),
            update,
            now: (self.now)(),
        };
        let plan = plan::plan(&observed);
        let (again, outcome) = (plan.again, self.execute(set, plan).await);

        let pods = &by_ordinal(set, self.pods.owned.of(&set.metadata));
        let (status, ripens_in) = Observed { pods, ..observed }.status();
        self.sets.report(set, &StatefulSet { status, ..set.clone() }).await?;
        let is_used = |used: &str| used == name || pods.values().any(|pod| member::revision(pod) == used);
        self.history.trim(set, &revisions, |revision| is_used(&revision.metadata.name)).await?;
        outcome.map(|()| sooner(again, ripens_in))
    }
}

fn by_ordinal(set: &StatefulSet, pods: Vec<Arc<Pod>>) -> BTreeMap<i64, Arc<Pod>> {
    pods.into_iter().filter_map(|pod| Some((member::ordinal(set, &pod)?, pod))).collect()
}

impl StatefulSets {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            sets: context.writer(&client),
            claims: context.writer(&client),
            history: History::new(context.writer(&client)),
            pods: Pods::new(context, &client, ACCOUNT),
            now: context.now,
        }
    }

    async fn execute(&self, set: &StatefulSet, plan: Plan) -> anyhow::Result<()> {
        announce(&self.pods.recorder, set, plan.notices);
        if !plan.change_claims.is_empty() {
            confirm(set, &self.sets.api).await?;
        }
        for_all(&plan.change_claims, |claim| async { self.claims.update(claim).await.map(drop) }).await?;
        self.pods.delete(set, &plan.delete).await?;
        for claim in &plan.create_claims {
            self.create_claim(set, claim).await?;
        }
        self.pods.create(set, &plan.create).await?;
        Ok(for_all(&plan.relabel, |pod| self.relabel(pod)).await?)
    }

    async fn relabel(&self, pod: &Pod) -> Result<()> {
        let metadata = json!({"resourceVersion": pod.metadata.resource_version, "labels": pod.metadata.labels});
        self.pods.owned.all.patch(pod, &Patch::Merge(json!({"metadata": metadata}))).await.map(drop)
    }

    async fn create_claim(&self, set: &StatefulSet, claim: &PersistentVolumeClaim) -> Result<()> {
        let outcome = unless_namespace_ends(self.claims.create(claim).await);
        let (recorder, about, name) = (&self.pods.recorder, set.object_reference(), &claim.metadata.name);
        match &outcome {
            Ok(Some(_)) => recorder.normal(about, "SuccessfulCreate", format!("Created claim: {name}")),
            Ok(None) => {}
            Err(error) => recorder.warning(about, "FailedCreate", format!("Error creating the claim {name}: {error}")),
        }
        outcome.map(drop)
    }
}
