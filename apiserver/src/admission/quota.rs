//! Charges a write to its namespace's quotas in the write's own transaction, so no race or failure can miscount.

use std::hash::{BuildHasher, RandomState};

use keelson_api::core::{Pod, ResourceQuota};
use keelson_api::pod::{Resources, add};
use keelson_api::quota::{is_measured_by, usage};
use keelson_api::{Object, Quantity, ResourceType, Time};
use keelson_kinds::downcast;
use tokio::sync::{Mutex, MutexGuard};

use crate::server::Server;
use crate::status::{Result, Subject};
use crate::storage::{Guard, Then};

const NEED_STATING: [&str; 6] = ["cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];

/// Writes that share a quota take turns, or all but one would lose each race for it.
#[derive(Default)]
pub struct Turns([Mutex<()>; 32], RandomState);

/// What a write would add to the quotas that cover it.
pub struct Charge<'a> {
    server: &'a Server,
    resource: &'a ResourceType,
    quotas: Vec<Box<str>>,
    _turn: MutexGuard<'a, ()>,
}

impl<'a> Charge<'a> {
    /// `None` if no quota is concerned.
    pub async fn open(
        server: &'a Server,
        resource: &'a ResourceType,
        old: Option<&dyn Object>,
        new: &dyn Object,
    ) -> Option<Self> {
        let namespace = Some(&new.metadata().namespace).filter(|namespace| !namespace.is_empty())?;
        let all = server.cache.of::<ResourceQuota>().all(namespace).into_iter();
        let concerned = all.filter(|quota| !matches!(charged(quota.shared(), resource, old, new), Ok(None)));
        let quotas: Vec<_> = concerned.map(|quota| quota.name.clone()).collect();
        if quotas.is_empty() {
            return None;
        }
        let Turns(turns, hasher) = &server.admission.turns;
        let turn = turns[hasher.hash_one(namespace) as usize % turns.len()].lock().await;
        Some(Self { server, resource, quotas, _turn: turn })
    }

    /// The writes to the quotas as the store has them now, or the refusal.
    pub async fn guards(charge: Option<&Self>, old: Option<&dyn Object>, new: &dyn Object) -> Result<Vec<Guard>> {
        let Some(Self { server, resource, quotas, .. }) = charge else { return Ok(Vec::new()) };
        let (shelf, metadata, mut guards) = (server.cache.of::<ResourceQuota>(), new.metadata(), Vec::new());
        for name in quotas {
            let Some(stored) = server.read(shelf, &metadata.namespace, name).await? else { continue };
            let mut quota: ResourceQuota = stored.owned();
            let verdict = charged(&quota, resource, old, new);
            if let Some(used) = verdict.map_err(|why| Subject::new(resource, &metadata.name).forbidden(why))? {
                quota.status.used = used;
                let key = shelf.key(&metadata.namespace, name);
                let then = Then::Put(server.cache.encode(shelf, &key, &mut quota)?);
                guards.push(Guard { key, revision: stored.revision, then });
            }
        }
        Ok(guards)
    }
}

/// What is used after the write, if that is more. What shrinks is the controller's to give back.
fn charged(
    ResourceQuota { metadata, spec, status }: &ResourceQuota,
    ResourceType { group, plural, .. }: &ResourceType,
    old: Option<&dyn Object>,
    new: &dyn Object,
) -> Result<Option<Resources>, String> {
    let bounded: Vec<_> = status.hard.keys().filter(|name| is_measured_by(name, group, plural)).collect();
    if bounded.is_empty() || !spec.covers(new) {
        return Ok(None);
    }
    if let Some(pod) = downcast::<Pod>(new).filter(|_| old.is_none()) {
        let lacks: Vec<_> = bounded.iter().filter_map(|name| unstated(pod, name)).collect();
        if !lacks.is_empty() {
            return Err(format!("failed quota: {}: must specify {}", metadata.name, lacks.join("; ")));
        }
    }
    let of = |object: &dyn Object| usage(group, plural, object, Time::now());
    let (before, after) = (old.filter(|old| spec.covers(*old)).map(of).unwrap_or_default(), of(new));
    let amount = |amounts: &Resources, name: &String| amounts.get(name).copied().unwrap_or_default();
    let growth = bounded.into_iter().map(|name| (name.clone(), amount(&after, name) - amount(&before, name)));
    let growth: Resources = growth.filter(|(_, more)| *more > Quantity::default()).collect();
    if let Some(name) = growth.keys().find(|name| !status.used.contains_key(*name)) {
        return Err(format!("status unknown for quota: {}, resources: {name}", metadata.name));
    }
    let mut used = status.used.clone();
    add(&mut used, &growth);
    let exceeded: Vec<_> = growth.keys().filter(|name| used[*name] > status.hard[*name]).collect();
    if exceeded.is_empty() {
        return Ok((!growth.is_empty()).then_some(used));
    }
    let [requested, used, limited] = [&growth, &status.used, &status.hard]
        .map(|amounts| Vec::from_iter(exceeded.iter().map(|name| format!("{name}={}", amounts[*name]))).join(","));
    Err(format!("exceeded quota: {}, requested: {requested}, used: {used}, limited: {limited}", metadata.name))
}

/// A container that asks for no CPU or memory could take any amount.
fn unstated(Pod { spec, .. }: &Pod, name: &str) -> Option<String> {
    let resource = NEED_STATING.contains(&name).then(|| name.rsplit('.').next())??;
    let states = |stated: &keelson_api::core::ResourceRequirements| {
        if name.starts_with("limits.") { &stated.limits } else { &stated.requests }.contains_key(resource)
    };
    let silent =
        spec.all_containers().filter(|it| !states(&it.resources) && !spec.resources.as_deref().is_some_and(states));
    let names = Vec::from_iter(silent.map(|container| container.name.as_str())).join(",");
    (!names.is_empty()).then(|| format!("{name} for: {names}"))
}

#[cfg(test)]
mod tests {
    use keelson_api::{Message, Resource};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_growth_is_charged_and_only_within_the_bounds() {
        let status = json!({"hard": {"cpu": "100m", "pods": "5", "secrets": "0"}, "used": {"cpu": "60m", "pods": "1"}});
        let quota = ResourceQuota::from_value(&json!({"metadata": {"name": "team"}, "status": status})).unwrap();
        let pod = |cpu: &str| {
            let requests = if cpu.is_empty() { json!({}) } else { json!({"cpu": cpu}) };
            Pod::from_value(&json!({"spec": {"containers": [{"name": "app", "resources": {"requests": requests}}]}}))
                .unwrap()
        };
        for (old, new, expected) in [
            (None, "40m", "100m 2"),
            (None, "41m", "exceeded quota: team, requested: cpu=41m, used: cpu=60m, limited: cpu=100m"),
            (None, "", "failed quota: team: must specify cpu for: app"),
            (Some("60m"), "70m", "70m 1"),
            (Some("60m"), "10m", "nothing"),
        ] {
            let found = match charged(&quota, Pod::TYPE, old.map(pod).as_ref().map(|old| old as _), &pod(new)) {
                Ok(used) => used.map_or("nothing".to_owned(), |used| format!("{} {}", used["cpu"], used["pods"])),
                Err(why) => why,
            };
            assert_eq!(found, expected);
        }
        let secret = keelson_api::core::Secret::default();
        assert!(
            charged(&quota, keelson_api::core::Secret::TYPE, None, &secret).unwrap_err().starts_with("status unknown")
        );
    }
}
