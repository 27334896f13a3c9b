//! What must hold once the controllers have gone quiet.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use keelson_api::apps::{DaemonSet, Deployment, StatefulSet};
use keelson_api::batch::Job;
use keelson_api::core::{ConfigMap, Node, PersistentVolumeClaim, Pod, PodTemplateSpec};
use keelson_api::discovery::EndpointSlice;
use keelson_api::meta::ObjectMeta;
use keelson_api::policy::PodDisruptionBudget;
use keelson_kinds::downcast;

use crate::store::{Change, Objects, Store};
use crate::workloads::{HANGING, JOBS, REFUSED, is_active, node_of, pods_of};

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";

pub fn check(Store { objects, history, .. }: &Store) -> Result<()> {
    for metadata in objects.everything().map(|object| object.metadata()) {
        ensure!(!metadata.is_deleting() && !metadata.has_finalizer(FINALIZER), "{} is stuck", metadata.name);
        ensure!(
            metadata.owner_references.iter().all(|owner| objects.has_uid(&owner.uid)),
            "{} is garbage",
            metadata.name
        );
    }
    for Deployment { metadata, spec, status } in objects.all() {
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        rolled_out(objects, metadata, &spec.template, spec.replicas.unwrap(), status.observed_generation, counts)?;
    }
    for StatefulSet { metadata, spec, status } in objects.all() {
        let counts = [status.replicas, status.current_replicas, status.available_replicas];
        rolled_out(objects, metadata, &spec.template, spec.replicas.unwrap(), status.observed_generation, counts)?;
    }
    for DaemonSet { metadata, spec, status } in objects.all() {
        let is_wanted =
            |node: &&Node| spec.template.spec.node_selector.keys().all(|key| node.metadata.label(key).is_some());
        let wanted: BTreeSet<_> = objects.all().filter(is_wanted).map(|node| node.metadata.name.as_str()).collect();
        let counts = [status.desired_number_scheduled, status.updated_number_scheduled, status.number_available];
        rolled_out(objects, metadata, &spec.template, wanted.len() as i32, status.observed_generation, counts)?;
        ensure!(
            wanted == pods_of(objects, &metadata.name).filter_map(node_of).collect(),
            "{} is misplaced",
            metadata.name
        );
    }
    for name in JOBS {
        counted(objects.get(name).unwrap(), history).context(name)?;
    }
    ensure!(objects.all::<Job>().all(|job| job.ending().is_some()), "a Job has not finished");
    followers(objects)?;
    configured(objects, history)
}

/// `counts` are from the workload's status.
fn rolled_out(
    objects: &Objects,
    ObjectMeta { name, generation, .. }: &ObjectMeta,
    template: &PodTemplateSpec,
    wanted: i32,
    observed: i64,
    counts: [i32; 3],
) -> Result<()> {
    if [REFUSED, HANGING].contains(&name.as_str()) {
        return Ok(());
    }
    let pods: Vec<&Pod> = pods_of(objects, name).filter(|pod| is_active(pod)).collect();
    let is_right = |pod: &&Pod| pod.is_ready() && pod.spec.containers[0].image == template.spec.containers[0].image;
    ensure!(pods.len() as i32 == wanted && pods.iter().all(is_right), "{name} has not rolled out its {wanted} pods");
    ensure!(observed == *generation && counts == [wanted; 3], "the status of {name} is wrong");
    Ok(())
}

/// A pod that its Job had let go before it ended counts as nothing. Every other one counts once.
fn counted(job: &Job, history: &[Change]) -> Result<()> {
    let mut endings = BTreeMap::new();
    for pod in history.iter().filter_map(|change| downcast::<Pod>(&*change.new)) {
        if pod.metadata.label("app") == Some(&job.metadata.name) && !is_active(pod) {
            let ending = pod.metadata.has_finalizer(FINALIZER).then(|| pod.status.phase == "Succeeded");
            endings.entry(&pod.metadata.uid).or_insert(ending);
        }
    }
    let truth = [true, false].map(|well| endings.values().filter(|ending| **ending == Some(well)).count() as i32);
    let (status, given_up) = (&job.status, job.status.failed_indexes.as_deref().unwrap_or_default());
    ensure!(
        [status.succeeded, status.failed] == truth,
        "it counts {} and {}, not {truth:?}",
        status.succeeded,
        status.failed
    );
    let given_up = keelson_api::Indexes::read(given_up, i32::MAX).unwrap().count();
    ensure!(Some(status.succeeded + given_up) == job.spec.completions, "{} pods succeeded", status.succeeded);
    Ok(())
}

/// What follows from the pods: endpoints, a budget, and claims.
fn followers(objects: &Objects) -> Result<()> {
    let ready: BTreeSet<_> =
        pods_of(objects, "web").filter(|pod| pod.is_ready()).map(|pod| &pod.status.pod_ip).collect();
    let mut published: Vec<_> =
        objects.all::<EndpointSlice>().flat_map(|slice| &slice.endpoints).map(|it| &it.addresses[0]).collect();
    published.sort();
    ensure!(ready.iter().eq(&published), "the endpoints are {published:?}, not {ready:?}");
    if objects.get::<Deployment>("web").is_some() && !ready.is_empty() {
        let status = &objects.get::<PodDisruptionBudget>("web").unwrap().status;
        ensure!(
            (status.current_healthy, status.disruptions_allowed) == (ready.len() as i32, 1),
            "the budget is {status:?}"
        );
    }
    if objects.get::<StatefulSet>("parallel").is_some() {
        let has_claim =
            |pod: &Pod| objects.get::<PersistentVolumeClaim>(&format!("data-{}", pod.metadata.name)).is_some();
        ensure!(pods_of(objects, "parallel").all(has_claim), "a member has no claim");
    }
    Ok(())
}

fn configured(objects: &Objects, history: &[Change]) -> Result<()> {
    let edited: usize = objects.get::<ConfigMap>("settings").unwrap().metadata.resource_version.parse()?;
    let mut earlier = history[..edited].iter().filter_map(Change::created::<Pod>);
    let is_stale = |pod: &Pod| pod.metadata.label("app") == Some("configured") && objects.has_uid(&pod.metadata.uid);
    ensure!(!earlier.any(is_stale), "a pod is older than its settings");
    Ok(())
}
