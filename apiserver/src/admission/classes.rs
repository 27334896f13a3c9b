//! What a new object takes from its class, and which class it gets if it names none.

use std::cmp::Reverse;

use keelson_api::core::{PersistentVolumeClaim, Pod, PodSpec};
use keelson_api::networking::{Ingress, IngressClass};
use keelson_api::node::RuntimeClass;
use keelson_api::scheduling::PriorityClass;
use keelson_api::storage::StorageClass;
use keelson_api::{Object, Resource};
use keelson_kinds::{downcast, downcast_mut};

use super::Attempt;
use crate::cache::Cache;
use crate::status::Result;

pub async fn resolve(attempt: Attempt<'_>, pod: &mut Pod) -> Result<()> {
    let priority = match pod.spec.priority_class_name.as_str() {
        "" => default_priority(&attempt.server.cache).unwrap_or_default(),
        name => {
            let found = attempt.server.look_up::<PriorityClass>("", name).await?;
            found.ok_or_else(|| attempt.refuse(pod, format!("no PriorityClass with name {name} was found")))?.owned()
        }
    };
    let runtime = match pod.spec.runtime_class_name.as_deref() {
        None => RuntimeClass::default(),
        Some(name) => {
            let found = attempt.server.look_up::<RuntimeClass>("", name).await?;
            found.ok_or_else(|| attempt.refuse(pod, format!("pod rejected: RuntimeClass {name:?} not found")))?.owned()
        }
    };
    let verdict = take_priority(&mut pod.spec, priority).and_then(|()| take_runtime(&mut pod.spec, runtime));
    verdict.map_err(|why| attempt.refuse(pod, why))
}

fn default_priority(cache: &Cache) -> Option<PriorityClass> {
    let all = cache.of::<PriorityClass>().all("");
    all.iter()
        .map(|entry| entry.shared::<PriorityClass>())
        .filter(|class| class.global_default)
        .min_by_key(|class| class.value)
        .cloned()
}

fn take_priority(spec: &mut PodSpec, class: PriorityClass) -> Result<(), &'static str> {
    let policy = class.preemption_policy.unwrap_or_else(|| "PreemptLowerPriority".to_owned());
    spec.priority_class_name = class.metadata.name;
    if *spec.priority.get_or_insert(class.value) != class.value
        || *spec.preemption_policy.get_or_insert_with(|| policy.clone()) != policy
    {
        return Err("priority and preemptionPolicy come from priorityClassName, and may not differ from the class's");
    }
    Ok(())
}

fn take_runtime(spec: &mut PodSpec, class: RuntimeClass) -> Result<(), &'static str> {
    let overhead = class.overhead.map(|overhead| overhead.pod_fixed).unwrap_or_default();
    if !spec.overhead.is_empty() && spec.overhead != overhead {
        return Err("pod rejected: its overhead is not that of its RuntimeClass");
    }
    spec.overhead = overhead;
    let scheduling = class.scheduling.unwrap_or_default();
    for (key, value) in scheduling.node_selector {
        if *spec.node_selector.entry(key).or_insert_with(|| value.clone()) != value {
            return Err("conflict: its nodeSelector contradicts that of its RuntimeClass");
        }
    }
    let missing: Vec<_> = scheduling.tolerations.into_iter().filter(|one| !spec.tolerations.contains(one)).collect();
    spec.tolerations.extend(missing);
    Ok(())
}

/// An update may leave out what the class gave.
pub fn keep_priority(object: &mut dyn Object, old: &dyn Object) {
    if let Some((Pod { spec, .. }, old)) = downcast_mut::<Pod>(object).zip(downcast::<Pod>(old)) {
        spec.priority = spec.priority.or(old.spec.priority);
        spec.preemption_policy = spec.preemption_policy.take().or_else(|| old.spec.preemption_policy.clone());
    }
}

pub fn check_default(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    let Some(class) = downcast::<PriorityClass>(object).filter(|class| class.global_default) else { return Ok(()) };
    match default_priority(&attempt.server.cache)
        .map(|other| other.metadata.name)
        .filter(|name| *name != class.metadata.name)
    {
        Some(other) => Err(attempt
            .refuse(object, format!("PriorityClass {other} is already marked as default. Only one default can exist"))),
        None => Ok(()),
    }
}

pub fn choose_default(cache: &Cache, object: &mut dyn Object) {
    let has = |object: &dyn Object, annotation| object.metadata().annotations.contains_key(annotation);
    if let Some(claim) = downcast_mut::<PersistentVolumeClaim>(object)
        && claim.spec.storage_class_name.is_none()
        && !has(claim, "volume.beta.kubernetes.io/storage-class")
    {
        claim.spec.storage_class_name = newest_default::<StorageClass>(cache, "storageclass");
    }
    if let Some(ingress) = downcast_mut::<Ingress>(object)
        && ingress.spec.ingress_class_name.is_none()
        && !has(ingress, "kubernetes.io/ingress.class")
    {
        ingress.spec.ingress_class_name = newest_default::<IngressClass>(cache, "ingressclass");
    }
}

fn newest_default<T: Resource>(cache: &Cache, domain: &str) -> Option<String> {
    let (all, marks) =
        (cache.of::<T>().all(""), ["", "beta."].map(|stage| format!("{domain}.{stage}kubernetes.io/is-default-class")));
    let classes = all.iter().map(|entry| entry.shared::<T>().metadata());
    let defaults = classes
        .filter(|class| marks.iter().any(|mark| class.annotations.get(mark).is_some_and(|value| value == "true")));
    defaults.min_by_key(|class| Reverse(class.creation_timestamp)).map(|class| class.name.clone())
}
