//! What a pod's claims would get on a node.

use std::cmp::Reverse;
use std::sync::Arc;

use keelson_api::Selector;
use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::storage::{CSIStorageCapacity, StorageClass};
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

pub struct Needs<'a> {
    storage: &'a Storage,
    bound: Vec<&'a PersistentVolume>,
    /// The largest first, or a small claim might take the only volume that suits it.
    waiting: Vec<(&'a Arc<PersistentVolumeClaim>, &'a StorageClass)>,
    /// Those for other pods, which the API may not show yet.
    promised: Vec<Choice>,
}

impl<'a> Needs<'a> {
    pub fn of(pod: &Pod, storage: &'a Storage, promised: Vec<Choice>) -> Result<Self, Refusal> {
        let mut needs = Self { storage, bound: Vec::new(), waiting: Vec::new(), promised };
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
            } else if needs.waiting.iter().all(|(other, _)| other.metadata.name != name) {
                let class =
                    storage.class_of(claim).filter(|it| it.waits_for_consumer() && claim.spec.volume_name.is_empty());
                needs
                    .waiting
                    .push((claim, class.ok_or(Refusal::new("pod has unbound immediate PersistentVolumeClaims"))?));
            }
        }
        needs.waiting.sort_by_key(|(claim, _)| Reverse(claim.requested()));
        Ok(needs)
    }

    pub fn on(&self, node: &NodeInfo) -> Result<Vec<Choice>, Refusal> {
        let reaches = |volume: &PersistentVolume| volume.is_reachable_from(&node.name, &node.labels);
        Refusal::unless(self.bound.iter().all(|volume| reaches(volume)), ELSEWHERE)?;
        let mut choices = Vec::<Choice>::new();
        for &(claim, class) in &self.waiting {
            let all = || self.storage.volumes.values().map(|volume| &**volume);
            let promise = self.promised.iter().find(|it| it.claim.metadata.uid == claim.metadata.uid);
            let is_named =
                |choice: &Choice, volume: &PersistentVolume| choice.volume.as_ref() == Some(&volume.metadata.name);
            let settled =
                all().find(|it| it.is_held_for(claim) || promise.is_some_and(|promise| is_named(promise, it)));
            let selected = claim.metadata.annotation(SELECTED_NODE).or(promise.map(|it| it.node.as_str()));
            let volume = match (settled, selected) {
                (Some(volume), _) => Refusal::unless(reaches(volume), ELSEWHERE).map(|()| Some(volume))?,
                (None, Some(selected)) => Refusal::unless(selected == node.name, NONE_FOUND).map(|()| None)?,
                (None, None) => {
                    let is_taken =
                        |it: &PersistentVolume| self.promised.iter().chain(&choices).any(|by| is_named(by, it));
                    let found = best_for(claim, all().filter(|it| it.is_free() && reaches(it) && !is_taken(it)));
                    if found.is_none() {
                        self.could_make(claim, class, node)?;
                    }
                    found
                }
            };
            let volume = volume.map(|it| it.metadata.name.clone());
            choices.push(Choice { claim: claim.clone(), volume, node: node.name.clone() });
        }
        Ok(choices)
    }

    fn could_make(&self, claim: &PersistentVolumeClaim, class: &StorageClass, node: &NodeInfo) -> Result<(), Refusal> {
        let is_allowed = class.allowed_topologies.iter().any(|term| {
            term.match_label_expressions
                .iter()
                .all(|it| node.labels.get(&it.key).is_some_and(|own| it.values.contains(own)))
        });
        Refusal::unless(class.provisions() && (is_allowed || class.allowed_topologies.is_empty()), NONE_FOUND)?;
        let driver = self.storage.drivers.get(&Key::cluster(&class.provisioner));
        let has_room = |it: &Arc<CSIStorageCapacity>| {
            let topology = it.node_topology.as_deref().and_then(|stated| Selector::try_from(stated).ok());
            it.storage_class_name == class.metadata.name
                && it.maximum_volume_size.or(it.capacity) >= Some(claim.requested())
                && topology.is_some_and(|topology| topology.matches(&node.labels))
        };
        let is_counted = driver.is_some_and(|driver| driver.spec.storage_capacity == Some(true));
        Refusal::unless(
            !is_counted || self.storage.capacities.values().any(has_room),
            "node(s) did not have enough free storage",
        )
    }
}
