use std::collections::BTreeSet;

use keelson_client::Key;

use crate::{Cluster, ClusterEvent, Filter, Plugin, PodInfo, Refusal, Reuse, Storage, filter};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

/// A `ReadWriteOncePod` claim serves one pod at a time.
pub struct VolumeRestrictions;

impl Plugin for VolumeRestrictions {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let is_taken = |key: &Key| {
            let claim = cluster.storage().claims.get(key);
            cluster.is_claim_used(key)
                && claim.is_some_and(|it| it.spec.access_modes.iter().any(|it| it == "ReadWriteOncePod"))
        };
        if !pod.claims.iter().any(is_taken) {
            return Ok(None);
        }
        // Node by node, so that preemption may remove the user.
        let reason = "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode";
        Ok(filter(move |_| Err(Refusal::new(reason))))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        matches!(event, ClusterEvent::RoomFreed | ClusterEvent::Storage)
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        super::reuse(pod)
    }
}

/// A node holds no more volumes of a driver than its CSINode says.
pub struct NodeVolumeLimits;

/// The driver, and what tells one of its volumes from another. An unbound claim will get a volume of its own.
fn driven<'a>(storage: &'a Storage, claim: &Key) -> Option<(&'a str, &'a str)> {
    let claim = storage.claims.get(claim)?;
    match storage.volume_of(claim) {
        Some(volume) => volume.spec.csi.as_ref().map(|it| (&*it.driver, &*it.volume_handle)),
        None => Some((&storage.class_of(claim)?.provisioner, &claim.metadata.uid)),
    }
}

impl Plugin for NodeVolumeLimits {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let storage = cluster.storage();
        let wanted = BTreeSet::from_iter(pod.claims.iter().filter_map(|claim| driven(storage, claim)));
        if wanted.is_empty() {
            return Ok(None);
        }
        Ok(filter(move |node| {
            let drivers = storage.nodes.get(&Key::cluster(&node.name)).into_iter().flat_map(|it| &it.spec.drivers);
            let mut limits = drivers.filter_map(|it| Some((it.name.as_str(), it.allocatable.as_ref()?.count?)));
            let is_exceeded = limits.any(|(driver, limit)| {
                let held = node.pods.values().flat_map(|pod| &pod.claims).filter_map(|claim| driven(storage, claim));
                let held = BTreeSet::from_iter(held.filter(|(of, _)| *of == driver));
                let more = wanted.difference(&held).filter(|(of, _)| *of == driver).count();
                more > 0 && (held.len() + more) as i64 > limit.into()
            });
            Refusal::unless(!is_exceeded, "node(s) exceed max volume count")
        }))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        matches!(event, ClusterEvent::RoomFreed | ClusterEvent::Storage)
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        super::reuse(pod)
    }
}

/// The zone and region labels of a volume, which are older than its node affinity.
pub struct VolumeZone;

impl Plugin for VolumeZone {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let storage = cluster.storage();
        let volumes = pod.claims.iter().filter_map(|claim| storage.volume_of(storage.claims.get(claim)?));
        let demands =
            volumes.flat_map(|it| ZONE_LABELS.into_iter().filter_map(|key| Some((key, it.metadata.label(key)?))));
        let demands = Vec::from_iter(demands);
        if demands.is_empty() {
            return Ok(None);
        }
        Ok(filter(move |node| {
            let is_met = |(key, any): &(&str, &str)| {
                node.labels.get(*key).is_some_and(|own| any.split("__").any(|it| it == own))
            };
            let has_zones = ZONE_LABELS.iter().any(|key| node.labels.contains_key(*key));
            Refusal::unless(!has_zones || demands.iter().all(is_met), "node(s) had no available volume zone")
        }))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        matches!(event, ClusterEvent::NodeLabels | ClusterEvent::Storage)
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        super::reuse(pod)
    }
}
