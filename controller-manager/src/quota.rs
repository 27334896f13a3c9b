//! Keeps each ResourceQuota's usage true. Admission adds to it; this counts anew when something goes.
//!
//! It counts from consistent lists, not from caches. A cache could lack a pod that admission has just charged, and the
//! quota would then be exceeded. Whatever is charged after the quota was read makes our write of it a conflict.

use std::time::Duration;

use keelson_api::core::{PersistentVolumeClaim, Pod, ResourceQuota, ResourceQuotaStatus, Service};
use keelson_api::pod::{Resources, add};
use keelson_api::quota::{is_measured_by, usage};
use keelson_api::resource::ResourceClaim;
use keelson_api::{Object, Resource, Time};
use keelson_client::{ApiResource, Cache, Change, Client, Key, Query, Queue, Result, Subscription};

use crate::clock::Clock;
use crate::controller::{Context, Controller, Outcome};
use crate::inventory::Inventory;
use crate::writer::Writer;

/// Changes that come within this time share one count.
const GATHER: Duration = Duration::from_millis(250);
/// For a pod that stays past its grace period, which no change tells of.
const RECOUNT_EVERY: Duration = Duration::from_mins(5);

pub struct Quotas {
    quotas: Writer<ResourceQuota>,
    pods: Cache<Pod>,
    inventory: Inventory,
    client: Client,
    now: Clock,
}

impl Quotas {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as("resourcequota-controller");
        let (pods, inventory) = (context.caches.of(), context.inventory.clone());
        Self { quotas: context.writer(&client), pods, inventory, client, now: context.now }
    }

    async fn objects(&self, resource: &ApiResource, namespace: &str) -> Result<Vec<Box<dyn Object>>> {
        fn boxed<T: Object>(items: Vec<T>) -> Vec<Box<dyn Object>> {
            items.into_iter().map(|item| Box::new(item) as _).collect()
        }
        let query = &Query::namespace(namespace);
        macro_rules! whole {
            ($($kind:ident),*) => {$(
                if *resource == $kind::TYPE.into() {
                    return Ok(boxed(self.client.api::<$kind>().list(query).await?.items));
                }
            )*};
        }
        whole!(Pod, Service, PersistentVolumeClaim, ResourceClaim);
        Ok(boxed(self.client.metadata(resource.clone()).list(query).await?.items))
    }
}

/// Queues those quotas of a namespace that bound something of this resource.
fn recount(quotas: &Cache<ResourceQuota>, queue: &Queue<Key>, namespace: &str, group: &str, plural: &str) {
    for quota in quotas.in_namespace(namespace).iter().filter(|quota| measures(quota, group, plural)) {
        queue.add_after(Key::of(&**quota), GATHER);
    }
}

fn measures(quota: &ResourceQuota, group: &str, plural: &str) -> bool {
    quota.spec.hard.keys().any(|name| is_measured_by(name, group, plural))
}

/// A bound that no served resource measures gets no usage.
fn tally(quota: &ResourceQuota, resource: &ApiResource, objects: &[Box<dyn Object>], now: Time) -> Resources {
    let ApiResource { group, plural, .. } = resource;
    let mut total = Resources::new();
    for object in objects.iter().filter(|object| quota.spec.covers(&***object)) {
        add(&mut total, &usage(group, plural, &**object, now));
    }
    let bounded = quota.spec.hard.keys().filter(|name| is_measured_by(name, group, plural));
    bounded.map(|name| (name.clone(), total.get(name).copied().unwrap_or_default())).collect()
}

impl Controller for Quotas {
    type Key = Key;

    const NAME: &'static str = "resourcequota";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (quotas, now, for_quotas, for_pods) = (self.quotas.cache.clone(), self.now, queue.clone(), queue.clone());
        let on_quota = move |change: &Change<ResourceQuota>| {
            let Some(quota) = change.versions().last() else { return };
            let is_new = quota.spec.hard != quota.status.hard;
            for_quotas.add_after(Key::of(&**quota), if is_new { Duration::ZERO } else { GATHER });
        };
        // Most changes of a pod are to its status, and make no difference.
        let on_pod = move |change: &Change<Pod>| {
            let mut versions = change.versions();
            let Some((old, new)) = versions.next().map(|old| (old, versions.next())) else { return };
            let weight = |pod: &Pod| (usage("", "pods", pod, now()), pod.spec.active_deadline_seconds);
            let is_bounded = !quotas.in_namespace(&old.metadata.namespace).is_empty();
            if is_bounded && new.is_none_or(|new| weight(new) != weight(old)) {
                recount(&quotas, &for_pods, &old.metadata.namespace, "", "pods");
            }
        };
        vec![self.quotas.cache.subscribe(on_quota), self.pods.subscribe(on_pod)]
    }

    async fn follow(&self, queue: &Queue<Key>) {
        let (quotas, queue, inventory) = (self.quotas.cache.clone(), queue.clone(), self.inventory.clone());
        let changed = move |kind: &_, change: &Change<_>| {
            let Some((kind, object)) = inventory.kinds().get(kind).cloned().zip(change.versions().next()) else {
                return;
            };
            let ApiResource { group, plural, .. } = &kind.resource;
            recount(&quotas, &queue, &Object::metadata(&**object).namespace, group, plural);
        };
        self.inventory.follow(|kind| !(kind.group.is_empty() && kind.kind == "Pod"), changed).await;
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(quota) = self.quotas.cache.get(key) else { return Ok(None) };
        let (kinds, mut used) = (self.inventory.kinds(), Resources::new());
        if kinds.is_empty() {
            return Ok(Some(GATHER));
        }
        for resource in kinds.values().filter(|kind| kind.objects.is_some()).map(|kind| &kind.resource) {
            if resource.namespaced && measures(&quota, &resource.group, &resource.plural) {
                used.extend(tally(&quota, resource, &self.objects(resource, &key.namespace).await?, (self.now)()));
            }
        }
        // A definition may come at any time, and none of its objects is let in until they have been counted.
        let awaits_kind = quota.spec.hard.keys().any(|name| name.starts_with("count/") && !used.contains_key(name));
        let status = ResourceQuotaStatus { hard: quota.spec.hard.clone(), used };
        match self.quotas.report(&quota, &ResourceQuota { status, ..ResourceQuota::clone(&quota) }).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(Some(if awaits_kind { 20 * GATHER } else { RECOUNT_EVERY })),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, parse};

    #[test]
    fn only_what_is_in_scope_and_still_runs_is_counted() {
        let quota = parse(
            json!({"spec": {"hard": {"pods": "9", "cpu": "9", "count/pods": "9", "secrets": "9"}, "scopes": ["NotTerminating"]}}),
        );
        let pod = |phase, deadline: Option<u32>| {
            Box::new(Pod::clone(&parse(
                json!({"spec": {"activeDeadlineSeconds": deadline}, "status": {"phase": phase}}),
            ))) as _
        };
        let used = tally(
            &quota,
            &Pod::TYPE.into(),
            &[pod("Running", None), pod("Failed", None), pod("Running", Some(1))],
            at(0),
        );
        assert_eq!(
            Vec::from_iter(used.iter().map(|(name, amount)| format!("{name}={amount}"))),
            ["count/pods=2", "cpu=0", "pods=1"]
        );
    }
}
