//! Which objects a workload controls: it adopts the strays that its selector matches, and releases what it no longer does.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, ensure};
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::Job;
use keelson_api::meta::{LabelSelector, ObjectMeta};
use keelson_api::{Message, Resource, Selector};
use keelson_client::{Api, Cache, Index, Key, Patch, Queue, Subscription};
use serde_json::json;

use crate::writer::Writer;

/// A workload whose selector says what it controls.
pub trait Owner: Resource {
    fn selector(&self) -> Option<Cow<'_, LabelSelector>>;
}

macro_rules! owners {
    ($($kind:ty),*) => {$(
        impl Owner for $kind {
            fn selector(&self) -> Option<Cow<'_, LabelSelector>> {
                self.spec.selector.as_deref().map(Cow::Borrowed)
            }
        }
    )*};
}

owners!(DaemonSet, Deployment, Job, ReplicaSet, StatefulSet);

/// The key of the controller of an object, if that is an `O`.
pub fn controller_key<O: Resource>(metadata: &ObjectMeta) -> Option<Key> {
    let controller = metadata.controller().filter(|controller| controller.kind == O::TYPE.kind)?;
    Some(Key::new(&metadata.namespace, &controller.name))
}

/// To be asked before an object is given to `owner`, which may have just orphaned it in a deletion that the cache has yet
/// to show.
pub async fn confirm<O: Resource>(owner: &O, owners: &Api<O>) -> anyhow::Result<()> {
    let live = owners.get(&Key::of(owner)).await?;
    ensure!(live.metadata().uid == owner.metadata().uid && !live.metadata().is_deleting(), "it is being deleted");
    Ok(())
}

/// The objects of one kind, by their controller.
#[derive(Clone)]
pub struct Dependents<D> {
    pub all: Writer<D>,
    by_controller: Index<D>,
}

#[derive(Debug, PartialEq)]
enum Claim {
    Keep,
    Adopt,
    Release,
    Ignore,
}

/// For an object that is the owner's or nobody's.
fn claim(owner: &ObjectMeta, selector: &Selector, object: &ObjectMeta) -> Claim {
    match (object.controller().is_some(), selector.matches(&object.labels)) {
        (true, true) => Claim::Keep,
        _ if owner.is_deleting() => Claim::Ignore,
        (true, false) => Claim::Release,
        (false, true) if !object.is_deleting() => Claim::Adopt,
        (false, _) => Claim::Ignore,
    }
}

/// A reference reaches only within its namespace. Strays are filed under the empty UID.
fn place(namespace: &str, controller_uid: &str) -> String {
    format!("{namespace}/{controller_uid}")
}

impl<D: Resource> Dependents<D> {
    pub fn new(all: Writer<D>) -> Self {
        let by_controller = all.cache.index("controller", |object| {
            let metadata = object.metadata();
            vec![place(&metadata.namespace, metadata.controller().map_or("", |controller| &controller.uid))]
        });
        Self { all, by_controller }
    }

    pub fn of(&self, owner: &ObjectMeta) -> Vec<Arc<D>> {
        self.by_controller.get(&place(&owner.namespace, &owner.uid))
    }

    /// A change wakes the object's controller, or all who might adopt it.
    pub fn feed<O: Owner>(&self, queue: &Queue<Key>, owners: &Cache<O>) -> Subscription {
        let owners = owners.clone();
        self.all.cache.feed(queue, move |object| {
            let metadata = object.metadata();
            if metadata.controller().is_some() {
                return Vec::from_iter(controller_key::<O>(metadata));
            }
            let might_match = |selector: Cow<LabelSelector>| {
                selector.match_labels.iter().all(|(key, value)| metadata.labels.get(key) == Some(value))
            };
            let nearby = owners.in_namespace(&metadata.namespace);
            nearby
                .iter()
                .filter(|owner| owner.selector().is_some_and(might_match))
                .map(|owner| Key::of(&**owner))
                .collect()
        })
    }

    /// Adopts and releases, and returns what `owner` then controls. A stray for which `wanted` is false stays one.
    pub async fn claim<O: Owner>(
        &self,
        owner: &O,
        owners: &Api<O>,
        wanted: impl Fn(&D) -> bool + Send + Sync,
    ) -> anyhow::Result<Vec<Arc<D>>> {
        let metadata = owner.metadata();
        let selector = Selector::try_from(&*owner.selector().context("it has no selector")?)?;
        let strays = self.by_controller.get(&place(&metadata.namespace, "")).into_iter().filter(|stray| wanted(stray));
        let (mut kept, mut confirmed) = (Vec::new(), false);
        for object in self.of(metadata).into_iter().chain(strays) {
            let verdict = claim(metadata, &selector, object.metadata());
            let reference = match verdict {
                Claim::Keep => {
                    kept.push(object);
                    continue;
                }
                Claim::Ignore => continue,
                Claim::Release => json!({"$patch": "delete", "uid": metadata.uid}),
                Claim::Adopt => owner.controller_reference().to_value(),
            };
            if verdict == Claim::Adopt && !confirmed {
                confirm(owner, owners).await?;
                confirmed = true;
            }
            let patch = json!({"metadata": {"uid": object.metadata().uid, "ownerReferences": [reference]}});
            let patched = self.all.patch(&object, &Patch::Strategic(patch)).await?;
            kept.extend(patched.filter(|_| verdict == Claim::Adopt).map(Arc::new));
        }
        Ok(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object};

    #[test]
    fn only_a_living_owner_adopts_and_releases() {
        let metadata = |changes| object::<ObjectMeta>(json!({"labels": {"app": "web"}}), changes);
        let (owned, dying) = (json!([{"controller": true}]), json!({"deletionTimestamp": at(1).to_string()}));
        let relabelled = json!({"ownerReferences": owned, "labels": {"app": "debug"}});
        for (owner, object, expected) in [
            (json!({}), json!({"ownerReferences": owned}), Claim::Keep),
            (json!({}), json!({}), Claim::Adopt),
            (json!({}), json!({"labels": null}), Claim::Ignore),
            (json!({}), dying.clone(), Claim::Ignore),
            (json!({}), relabelled.clone(), Claim::Release),
            (dying.clone(), relabelled, Claim::Ignore),
            (dying, json!({}), Claim::Ignore),
        ] {
            assert_eq!(claim(&metadata(owner), &"app=web".parse().unwrap(), &metadata(object)), expected);
        }
    }
}
