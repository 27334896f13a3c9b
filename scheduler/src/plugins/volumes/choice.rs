//! What a pod's claims would get on a node.

use std::cmp::Reverse;
use std::sync::Arc;

use keelson_api::Selector;
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::storage::StorageClass;
use keelson_api::volume::{SELECTED_NODE, best_for};
use keelson_client::Key;

use crate::{NodeInfo, Refusal, Storage};

const ELSEWHERE: &str = "node(s) didn't match PersistentVolume's node affinity";
const NONE_FOUND: &str = "node(s) didn't find available persistent volumes to bind";

#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub claim: Arc<PersistentVolumeClaim>,
    /// `None` if one is to be made.
    pub volume: Option<String>,
    pub node: String,
}

impl Choice {
    fn names(&self, volume: &PersistentVolume) -> bool {
        self.volume.as_ref() == Some(&volume.metadata.name)
    }
}

pub struct Needs<'a> {
    bound: Vec<&'a PersistentVolume>,
    /// The largest first, or a small claim might take the only volume that suits it.
    waiting: Vec<Waiting<'a>>,
}

/// A claim that waits for its first pod, with all that is the same on every node.
struct Waiting<'a> {
    claim: &'a Arc<PersistentVolumeClaim>,
    class: &'a StorageClass,
    prospect: Prospect<'a>,
}

enum Prospect<'a> {
    /// This volume is held for it, or promised to it.
    Volume(&'a PersistentVolume),
    /// One is being made for this node.
    Node(String),
    Open {
        /// The volumes that nobody holds or has been promised.
        free: Vec<&'a PersistentVolume>,
        /// Where one of its size could be made. `None` if the driver does not say.
        room: Option<Vec<Selector>>,
    },
}

impl<'a> Needs<'a> {
    /// `promised` are the choices for other pods, which the API may not show yet.
    pub fn of(pod: &Pod, storage: &'a Storage, promised: &[Choice]) -> Result<Self, Refusal> {
        let mut needs = Self { bound: Vec::new(), waiting: Vec::new() };
        for (volume, name) in pod.spec.volumes.iter().filter_map(|volume| Some((volume, pod.claim_name(volume)?))) {
            let refuse = |why: &str| Refusal::new(format!("persistentvolumeclaim {name:?} {why}"));
            let claim =
                storage.claims.get(&Key::new(&pod.metadata.namespace, &name)).ok_or_else(|| refuse("not found"))?;
            if claim.metadata.is_deleting() {
                return Err(refuse("is being deleted"));
            } else if volume.ephemeral.is_some() && !claim.is_made_for(pod) {
                return Err(refuse("was not created for this pod"));
            } else if claim.is_bound() {
                needs.bound.push(storage.volume_of(claim).ok_or_else(|| refuse("is bound to a volume that is gone"))?);
            } else if needs.waiting.iter().all(|other| other.claim.metadata.name != name) {
                let class =
                    storage.class_of(claim).filter(|it| it.waits_for_consumer() && claim.spec.volume_name.is_empty());
                let class = class.ok_or(Refusal::new("pod has unbound immediate PersistentVolumeClaims"))?;
                needs.waiting.push(Waiting { claim, class, prospect: Prospect::of(claim, class, storage, promised) });
            }
        }
        needs.waiting.sort_by_key(|it| Reverse(it.claim.requested()));
        Ok(needs)
    }

    pub fn on(&self, node: &NodeInfo) -> Result<Vec<Choice>, Refusal> {
        let reaches = |volume: &PersistentVolume| volume.is_reachable_from(&node.name, &node.labels);
        Refusal::unless(self.bound.iter().all(|volume| reaches(volume)), ELSEWHERE)?;
        let mut choices = Vec::<Choice>::new();
        for Waiting { claim, class, prospect } in &self.waiting {
            let volume = match prospect {
                Prospect::Volume(volume) => Refusal::unless(reaches(volume), ELSEWHERE).map(|()| Some(*volume))?,
                Prospect::Node(selected) => Refusal::unless(*selected == node.name, NONE_FOUND).map(|()| None)?,
                Prospect::Open { free, room } => {
                    let is_left = |volume: &PersistentVolume| !choices.iter().any(|choice| choice.names(volume));
                    let found = best_for(claim, free.iter().copied().filter(|it| reaches(it) && is_left(it)));
                    if found.is_none() {
                        could_make(class, room.as_deref(), node)?;
                    }
                    found
                }
            };
            let volume = volume.map(|it| it.metadata.name.clone());
            choices.push(Choice { claim: Arc::clone(claim), volume, node: node.name.clone() });
        }
        Ok(choices)
    }
}

impl<'a> Prospect<'a> {
    fn of(claim: &PersistentVolumeClaim, class: &StorageClass, storage: &'a Storage, promised: &[Choice]) -> Self {
        let all = || storage.volumes.values().map(|volume| &**volume);
        let promise = promised.iter().find(|it| it.claim.metadata.uid == claim.metadata.uid);
        if let Some(volume) = all().find(|it| it.is_held_for(claim) || promise.is_some_and(|to| to.names(it))) {
            return Self::Volume(volume);
        }
        if let Some(node) = claim.metadata.annotation(SELECTED_NODE).or(promise.map(|it| it.node.as_str())) {
            return Self::Node(node.to_owned());
        }
        let free = all().filter(|it| it.is_free() && !promised.iter().any(|to| to.names(it))).collect();
        let driver = storage.drivers.get(&Key::cluster(&class.provisioner));
        let is_counted = driver.is_some_and(|driver| driver.spec.storage_capacity == Some(true));
        let enough = storage.capacities.values().filter(|it| {
            it.storage_class_name == class.metadata.name
                && it.maximum_volume_size.or(it.capacity) >= Some(claim.requested())
        });
        let topologies = enough.filter_map(|it| Selector::try_from(it.node_topology.as_deref()?).ok());
        Self::Open { free, room: is_counted.then(|| topologies.collect()) }
    }
}

fn could_make(class: &StorageClass, room: Option<&[Selector]>, node: &NodeInfo) -> Result<(), Refusal> {
    let is_allowed = class.allowed_topologies.iter().any(|term| {
        term.match_label_expressions
            .iter()
            .all(|it| node.labels.get(&it.key).is_some_and(|own| it.values.contains(own)))
    });
    Refusal::unless(class.provisions() && (is_allowed || class.allowed_topologies.is_empty()), NONE_FOUND)?;
    let has_room = room.is_none_or(|topologies| topologies.iter().any(|topology| topology.matches(&node.labels)));
    Refusal::unless(has_room, "node(s) did not have enough free storage")
}
