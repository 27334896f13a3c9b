//! What no write of a controller may ever do, judged by the true state and not by what the controller had seen.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::Job;
use keelson_api::core::{PersistentVolumeClaim, Pod};
use keelson_api::meta::{ObjectMeta, OwnerReference};
use keelson_api::{IntOrString, Object, Time};
use keelson_kinds::downcast;

use crate::store::{Change, NODE, Objects, USER};
use crate::workloads::{NODES, is_active, node_of, pods_of};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const COLLECTOR: &str = "generic-garbage-collector";
/// No controller can know what time does to a pod while its request is under way.
const FLIGHT_SECONDS: i32 = 2;
/// A create has no precondition, so it is judged by what has been true for longer than a cache can lag.
const LAG_SECONDS: i32 = 30;

#[derive(Default)]
struct World {
    objects: Objects,
    /// The UIDs of the pods that were made for each owner, and not adopted by it.
    made: HashSet<(String, String)>,
    /// By UID, each size that a ReplicaSet or a Job has been given, with its generation.
    sizes: HashMap<String, Vec<(i64, i32)>>,
    started_jobs: HashSet<String>,
    /// The UIDs of the pods that were made beside an available one.
    surged: HashSet<String>,
    /// The UIDs of owners, each with that of an object which it has orphaned.
    orphaned: HashSet<(String, String)>,
}

pub fn check(history: &[Change]) -> Result<()> {
    let mut world = World::default();
    for change in history {
        world.objects.apply(change);
        world.note_size(&*change.new);
        if ![USER, NODE].contains(&change.writer.as_str()) {
            world.judge(change).map_err(|why| why.context(change.to_string()))?;
        }
    }
    Ok(())
}

fn is_available(pod: &Pod, min_ready_seconds: i32, now: Time) -> bool {
    let since = pod.status.condition("Ready").and_then(|ready| ready.last_transition_time);
    let is_ripe = |since: Time| now.timestamp().as_second() - since.timestamp().as_second() >= min_ready_seconds.into();
    is_active(pod) && pod.is_ready() && since.is_some_and(is_ripe)
}

fn is_live(found: &ObjectMeta, owner: &OwnerReference) -> bool {
    found.uid == owner.uid && !found.is_deleting()
}

fn number(bound: &Option<IntOrString>) -> usize {
    bound.as_ref().map_or(0, |bound| bound.at_most_of(0) as usize)
}

impl World {
    fn note_size(&mut self, object: &dyn Object) {
        let replicas = downcast::<ReplicaSet>(object).and_then(|set| set.spec.replicas);
        let size = replicas.or_else(|| downcast::<Job>(object)?.spec.parallelism);
        let metadata = object.metadata();
        self.sizes.entry(metadata.uid.clone()).or_default().extend(size.map(|size| (metadata.generation, size)));
    }

    fn judge(&mut self, change: &Change) -> Result<()> {
        if let Some(pod) = change.created::<Pod>() {
            let owner = pod.metadata.controller().expect("a controller's pod has an owner");
            self.made.insert((owner.uid.clone(), pod.metadata.uid.clone()));
            self.not_twice(pod, owner)?;
            self.room_for(pod, owner, change.at)?;
        }
        if let Some(job) = change.created::<Job>() {
            ensure!(self.started_jobs.insert(job.metadata.name.clone()), "this run has been started before");
            let is_running = |job: &&Job| job.metadata.controller().is_some() && job.ending().is_none();
            ensure!(self.objects.all().filter(is_running).count() == 1, "an earlier run is still going");
        }
        if let Some(pod) = change.deleted().and_then(downcast::<Pod>) {
            self.may_go(pod, change.at)?;
        }
        if let Some(object) = change.deleted().filter(|_| change.writer == COLLECTOR) {
            let lives = |owner: &OwnerReference| {
                self.objects
                    .everything()
                    .any(|it| it.metadata().uid == owner.uid && !it.metadata().has_finalizer("foregroundDeletion"))
            };
            let owners = &object.metadata().owner_references;
            ensure!(!owners.is_empty() && !owners.iter().any(lives), "it is no garbage");
        }
        self.orphans_stay_free(change)
    }

    fn orphans_stay_free(&mut self, change: &Change) -> Result<()> {
        let ties = |object: &dyn Object| -> HashSet<_> {
            let metadata = object.metadata();
            metadata.owner_references.iter().map(|owner| (owner.uid.clone(), metadata.uid.clone())).collect()
        };
        let now = ties(&*change.new);
        if let Some(old) = change.old.as_deref().filter(|_| change.writer == COLLECTOR) {
            self.orphaned.extend(&ties(old) - &now);
        }
        ensure!(self.orphaned.is_disjoint(&now), "it is back with the owner that orphaned it");
        Ok(())
    }

    /// A controller may act on any spec that is no older than the one that it has reported on.
    fn not_twice(&self, pod: &Pod, owner: &OwnerReference) -> Result<()> {
        let is_sibling = |other: &&Pod| self.made.contains(&(owner.uid.clone(), other.metadata.uid.clone()));
        let active: Vec<&Pod> = self.objects.all().filter(is_sibling).filter(|other| is_active(other)).collect();
        let most_since =
            |observed| self.sizes[&owner.uid].iter().filter(|(at, _)| *at >= observed).map(|(_, size)| *size).max();
        let (count, most) = match owner.kind.as_str() {
            "ReplicaSet" => {
                let set = self.objects.get::<ReplicaSet>(&owner.name).filter(|set| set.metadata.uid == owner.uid);
                (active.len(), most_since(set.map_or(0, |set| set.status.observed_generation)))
            }
            "Job" => {
                let index = pod.metadata.annotation(INDEX);
                let twins = active.iter().filter(|other| index.is_some() && other.metadata.annotation(INDEX) == index);
                ensure!(twins.count() <= 1, "its index has a pod");
                (active.len(), most_since(0))
            }
            "DaemonSet" => {
                let is_rival = |other: &Pod| owner.name != "surging" || other.spec.containers == pod.spec.containers;
                (active.iter().filter(|other| node_of(other) == node_of(pod) && is_rival(other)).count(), Some(1))
            }
            _ => return Ok(()),
        };
        ensure!(Some(count as i32) <= most, "that makes {count} pods, where {most:?} were asked for");
        Ok(())
    }

    fn room_for(&mut self, pod: &Pod, owner: &OwnerReference, now: Time) -> Result<()> {
        let app = &pod.metadata.labels["app"];
        let active: Vec<&Pod> = pods_of(&self.objects, app).filter(|pod| is_active(pod)).collect();
        match app.as_str() {
            "rolling" => {
                let spec = &self.objects.get::<Deployment>(app).unwrap().spec;
                let most =
                    spec.replicas.unwrap() as usize + number(&spec.strategy.rolling_update.as_ref().unwrap().max_surge);
                ensure!(active.len() <= most, "the surge is too large");
            }
            "recreating" => {
                let mut unfinished = pods_of(&self.objects, app).filter(|other| !other.is_finished());
                ensure!(unfinished.all(|other| other.spec.containers == pod.spec.containers), "two versions run");
            }
            "ordered" => {
                let seconds = self.objects.get::<StatefulSet>(app).unwrap().spec.min_ready_seconds;
                let lower = active
                    .iter()
                    .filter(|other| other.metadata.name < pod.metadata.name && is_available(other, seconds, now));
                ensure!(format!("ordered-{}", lower.count()) == pod.metadata.name, "a lower member is not available");
            }
            "surging" => {
                let spec = &self.objects.get::<DaemonSet>(app).unwrap().spec;
                let beside = |pod: &Pod| {
                    let is_neighbour = |other: &&&Pod| node_of(other) == node_of(pod) && **other != pod;
                    Vec::from_iter(active.iter().filter(is_neighbour))
                };
                if beside(pod).iter().any(|old| is_available(old, spec.min_ready_seconds + LAG_SECONDS, now)) {
                    self.surged.insert(pod.metadata.uid.clone());
                }
                let extra = active.iter().filter(|pod| self.surged.contains(&pod.metadata.uid) && !pod.is_ready());
                let most = number(&spec.update_strategy.rolling_update.as_ref().unwrap().max_surge);
                ensure!(extra.filter(|pod| !beside(pod).is_empty()).count() <= most, "the surge is too large");
            }
            // The claims of a set that is gone are collected, and this pod will be too.
            "parallel" if self.objects.get::<StatefulSet>(app).is_some_and(|set| is_live(&set.metadata, owner)) => {
                let claim = self.objects.get::<PersistentVolumeClaim>(&format!("data-{}", pod.metadata.name));
                ensure!(claim.is_some(), "it has no claim");
            }
            _ => {}
        }
        Ok(())
    }

    /// A rollout takes an available pod only while enough others are. With a surge, one on the same node must be.
    fn may_go(&self, pod: &Pod, now: Time) -> Result<()> {
        let app = &pod.metadata.labels["app"];
        let (seconds, least) = match app.as_str() {
            "rolling" => {
                let spec = &self.objects.get::<Deployment>(app).unwrap().spec;
                let spare = number(&spec.strategy.rolling_update.as_ref().unwrap().max_unavailable);
                (spec.min_ready_seconds, spec.replicas.unwrap() as usize - spare)
            }
            "surging" => (self.objects.get::<DaemonSet>(app).unwrap().spec.min_ready_seconds, 1),
            "replacing" => {
                let spec = &self.objects.get::<DaemonSet>(app).unwrap().spec;
                (
                    spec.min_ready_seconds,
                    NODES.len() - number(&spec.update_strategy.rolling_update.as_ref().unwrap().max_unavailable),
                )
            }
            "ordered" => {
                let spec = &self.objects.get::<StatefulSet>(app).unwrap().spec;
                (spec.min_ready_seconds, spec.replicas.unwrap() as usize - 1)
            }
            _ => return Ok(()),
        };
        let peers = pods_of(&self.objects, app).filter(|other| app != "surging" || node_of(other) == node_of(pod));
        let left = peers.filter(|other| is_available(other, seconds, now)).count();
        ensure!(
            !is_available(pod, if seconds > 0 { seconds + FLIGHT_SECONDS } else { 0 }, now) || left >= least,
            "that leaves {left} available, of the {least} needed"
        );
        Ok(())
    }
}
