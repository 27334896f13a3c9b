//! Deletes objects whose owners are gone, and finishes foreground and orphaning deletions.
//!
//! The caches only say where to look. That an owner is gone, or has no dependent left, is asked of the API server, and
//! each write names the version that it was planned from.

mod finalizers;
mod plan;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use keelson_api::Message;
use keelson_api::core::ObjectReference;
use keelson_api::meta::{ObjectMeta, OwnerReference, Status};
use keelson_client::{Change, Client, Key, Patch, Queue, Recorder, ResultExt, Subscription, delete_unchanged};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::plan::{Action, OwnerState};
use crate::controller::{Context, Controller, Outcome};
use crate::inventory::{GroupKind, Inventory, Kind, Kinds, Metadata};

/// At this many owners that are known to be gone, all are forgotten.
const MAX_GONE: usize = 1024;
/// For an owner that exists and is in no cache, so that its deletion might go unseen.
const RECHECK_UNCACHED: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Item {
    kind: GroupKind,
    key: Key,
}

impl fmt::Display for Item {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.kind, self.key)
    }
}

/// An object of any kind.
struct Found {
    kind: Arc<Kind>,
    object: Arc<Metadata>,
}

pub struct GarbageCollector {
    inventory: Inventory,
    client: Client,
    recorder: Recorder,
    /// Saves each of an owner's dependents from asking after it.
    gone: Mutex<HashSet<(Item, String)>>,
}

impl Controller for GarbageCollector {
    type Key = Item;

    const NAME: &'static str = "garbage-collector";
    const WORKERS: usize = 16;

    fn subscribe(&self, _: &Queue<Item>) -> Vec<Subscription> {
        Vec::new()
    }

    async fn follow(&self, queue: &Queue<Item>) {
        let (inventory, queue) = (self.inventory.clone(), queue.clone());
        self.inventory.follow(|_| true, move |kind, change| enqueue(&queue, &inventory.kinds(), kind, change)).await;
    }

    async fn reconcile(&self, item: &Item) -> Outcome {
        let kinds = self.inventory.kinds();
        match cached(&kinds, item) {
            None => Ok(None),
            Some(found) if found.object.metadata.is_deleting() => self.finalize(&kinds, &found).await.map(|()| None),
            Some(found) => self.collect(&kinds, &found).await,
        }
    }
}

/// Adds the objects whose fate a change may decide.
fn enqueue(queue: &Queue<Item>, kinds: &Kinds, kind: &GroupKind, change: &Change<Metadata>) {
    if let Change::Modified { old, new } = change
        && !new.metadata.is_deleting()
        && old.metadata.owner_references == new.metadata.owner_references
    {
        return;
    }
    for object in change.versions() {
        let metadata = &object.metadata;
        if metadata.is_deleting() || !metadata.owner_references.is_empty() {
            queue.add(Item { kind: kind.clone(), key: Key::of(&**object) });
        }
        let owners = metadata.owner_references.iter().filter_map(|owner| locate(kinds, metadata, owner));
        let is_deleting = |owner: &Item| cached(kinds, owner).is_some_and(|found| found.object.metadata.is_deleting());
        owners.filter(is_deleting).for_each(|owner| queue.add(owner));
        if matches!(change, Change::Deleted(_)) || plan::is_waiting(metadata) {
            for Found { kind, object } in dependents(kinds, metadata) {
                queue.add(Item { kind: (&kind.resource).into(), key: Key::of(&*object) });
            }
        }
    }
}

fn cached(kinds: &Kinds, item: &Item) -> Option<Found> {
    let kind = kinds.get(&item.kind)?;
    Some(Found { object: kind.objects.as_ref()?.cache.get(&item.key)?, kind: kind.clone() })
}

/// Where an owner would be, if its kind is served.
fn locate(kinds: &Kinds, dependent: &ObjectMeta, owner: &OwnerReference) -> Option<Item> {
    let kind = GroupKind::from(owner);
    let namespace = if kinds.get(&kind)?.resource.namespaced { &dependent.namespace } else { "" };
    Some(Item { kind, key: Key::new(namespace, &owner.name) })
}

fn dependents(kinds: &Kinds, owner: &ObjectMeta) -> Vec<Found> {
    let mut found = Vec::new();
    for kind in kinds.values() {
        let objects = kind.objects.iter().flat_map(|objects| objects.by_owner_uid.get(&owner.uid));
        let in_reach =
            objects.filter(|object| owner.namespace.is_empty() || object.metadata.namespace == owner.namespace);
        found.extend(in_reach.map(|object| Found { kind: kind.clone(), object }));
    }
    found
}

impl GarbageCollector {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as("generic-garbage-collector");
        let recorder = Recorder::new(&client, "garbage-collector-controller", "");
        Self { inventory: context.inventory.clone(), client, recorder, gone: Mutex::default() }
    }

    async fn collect(&self, kinds: &Kinds, found: &Found) -> Outcome {
        let metadata = &found.object.metadata;
        let (mut owners, mut recheck) = (Vec::new(), None);
        for reference in &metadata.owner_references {
            let unknown =
                || format!("its owner's kind, {} of {}, is not served", reference.kind, reference.api_version);
            let owner = locate(kinds, metadata, reference).with_context(unknown)?;
            let kind = &kinds[&owner.kind];
            if kind.resource.namespaced && metadata.namespace.is_empty() {
                let message =
                    format!("its owner {} {} is namespaced, so it is never collected", reference.kind, reference.name);
                self.recorder.warning(found.reference(), "OwnerRefInvalidNamespace", message);
                return Ok(None);
            }
            let seen = cached(kinds, &owner);
            let mut state = OwnerState::of(reference, seen.as_ref().map(|seen| &seen.object.metadata));
            if state != OwnerState::Present {
                state = self.ask(kind, owner, reference).await?;
                recheck = recheck.or((state == OwnerState::Present).then_some(RECHECK_UNCACHED));
            }
            owners.push(state);
        }

        let dependents = if owners.contains(&OwnerState::Waiting) { dependents(kinds, metadata) } else { Vec::new() };
        let dependents: Vec<&ObjectMeta> = dependents.iter().map(|dependent| &dependent.object.metadata).collect();
        match plan::plan(metadata, &owners, &dependents) {
            None => {}
            Some(Action::SetOwners(owners)) => self.set_owners(found, &owners).await?,
            Some(Action::Delete { propagation }) => {
                let mut options = delete_unchanged(metadata);
                options.propagation_policy = Some(propagation.to_owned());
                let api = self.client.metadata(found.kind.resource.clone());
                api.delete(&Key::of(&*found.object), &options).await.optional()?;
            }
        }
        Ok(recheck)
    }

    async fn ask(&self, kind: &Kind, owner: Item, reference: &OwnerReference) -> keelson_client::Result<OwnerState> {
        let entry = (owner, reference.uid.clone());
        if self.gone.lock().contains(&entry) {
            return Ok(OwnerState::Gone);
        }
        // A path that is no longer served is "not found" too, and says nothing about the owner.
        let names_object = |status: &Status| status.details.as_ref().is_some_and(|about| !about.name.is_empty());
        let state = match self.client.metadata(kind.resource.clone()).get(&entry.0.key).await {
            Err(error) if error.is_not_found() && error.status().is_some_and(names_object) => OwnerState::Gone,
            live => OwnerState::of(reference, Some(&live?.metadata)),
        };
        if state == OwnerState::Gone {
            let mut gone = self.gone.lock();
            if gone.len() >= MAX_GONE {
                gone.clear();
            }
            gone.insert(entry);
        }
        Ok(state)
    }

    async fn set_owners(&self, found: &Found, owners: &[OwnerReference]) -> keelson_client::Result<()> {
        self.set(found, "ownerReferences", owners.iter().map(Message::to_value).collect()).await
    }

    /// A merge patch, because custom resources take no strategic one.
    async fn set(&self, Found { kind, object }: &Found, field: &str, value: Value) -> keelson_client::Result<()> {
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": object.metadata.resource_version, field: value}}));
        self.client.metadata(kind.resource.clone()).patch(&Key::of(&**object), &patch).await.optional().map(drop)
    }
}

impl Found {
    fn reference(&self) -> ObjectReference {
        let (resource, metadata) = (&self.kind.resource, &self.object.metadata);
        ObjectReference {
            api_version: format!("{}/{}", resource.group, resource.version).trim_start_matches('/').to_owned(),
            kind: resource.kind.clone(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }
}
