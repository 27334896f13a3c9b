//! Workloads that lack ready pods, or whose rollout does not end.

use keelson_api::Resource;
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::Job;
use keelson_api::meta::ObjectMeta;

use super::{Finding, Scene};

fn controls(owner: &ObjectMeta, object: &ObjectMeta) -> bool {
    object.controller().is_some_and(|it| it.uid == owner.uid)
}

/// `None` if all are ready, new and alone.
fn shortfall(wanted: i32, ready: i32, updated: i32, existing: i32) -> Option<String> {
    match (ready < wanted, updated < wanted || existing > updated) {
        (_, true) => Some(format!("has {updated} of {wanted} pods on its newest template, and {ready} available")),
        (true, false) => Some(format!("has {ready} of {wanted} pods available")),
        (false, false) => None,
    }
}

impl Scene {
    pub(super) fn deployment(
        &self,
        deployment @ Deployment { metadata, spec, status }: &Deployment,
    ) -> Option<Finding> {
        let problem =
            shortfall(spec.replicas.unwrap_or(1), status.available_replicas, status.updated_replicas, status.replicas)?;
        if spec.paused {
            let remedy = format!("run `kubectl rollout resume -n {} deployment/{}`", metadata.namespace, metadata.name);
            return Some(Finding::of(deployment, format!("is paused, and {problem}")).mend(remedy));
        }
        let sets = self.replica_sets.iter().filter(|set| controls(metadata, &set.metadata));
        Some(Finding::of(deployment, problem).because(sets.filter_map(|set| self.replica_set(set))))
    }

    pub(super) fn replica_set(&self, set @ ReplicaSet { spec, status, .. }: &ReplicaSet) -> Option<Finding> {
        let wanted = spec.replicas.unwrap_or(1);
        Some(self.staffing(
            set,
            shortfall(wanted, status.available_replicas, wanted, wanted)?,
            status.replicas < wanted,
        ))
    }

    pub(super) fn stateful_set(&self, set @ StatefulSet { spec, status, .. }: &StatefulSet) -> Option<Finding> {
        let wanted = spec.replicas.unwrap_or(1);
        let finding = self.staffing(
            set,
            shortfall(wanted, status.available_replicas, status.updated_replicas, status.replicas)?,
            status.replicas < wanted,
        );
        let partition = spec.update_strategy.rolling_update.as_ref().and_then(|it| it.partition).unwrap_or(0);
        Some(match spec.update_strategy.r#type.as_str() {
            _ if status.current_revision == status.update_revision => finding,
            "OnDelete" => finding.mend("delete the old pods, since its strategy is OnDelete"),
            _ if partition > 0 && finding.causes.is_empty() => {
                finding.mend(format!("lower its partition from {partition}"))
            }
            _ => finding.mend("once the template is right, delete any pod that is stuck on an older one"),
        })
    }

    pub(super) fn daemon_set(&self, set @ DaemonSet { status, .. }: &DaemonSet) -> Option<Finding> {
        let (wanted, existing) = (status.desired_number_scheduled, status.current_number_scheduled);
        Some(self.staffing(
            set,
            shortfall(wanted, status.number_available, status.updated_number_scheduled, existing)?,
            existing < wanted,
        ))
    }

    pub(super) fn job(&self, job @ Job { spec, status, .. }: &Job) -> Option<Finding> {
        let holds = |name: &str| status.conditions.iter().find(|it| it.r#type == name && it.status == "True");
        match (holds("Complete"), holds("Failed")) {
            (Some(_), _) => None,
            (_, Some(failed)) => Some(self.staffing(job, format!("has failed: {}", failed.message), false)),
            _ if spec.suspend == Some(true) => Some(Finding::of(job, "is suspended").mend("set spec.suspend to false")),
            _ => Some(self.staffing(job, "has not finished".to_owned(), status.active == 0)),
        }
    }

    /// Either pods cannot be made, or those that are made have faults.
    fn staffing<K: Resource>(&self, owner: &K, problem: String, lacks_pods: bool) -> Finding {
        let last = self.last_event(owner.metadata(), &["FailedCreate", "SuccessfulCreate"]);
        if let Some(refusal) = last.filter(|event| lacks_pods && event.reason == "FailedCreate") {
            let remedy = "correct the template, or lift the quota or policy that refuses it";
            return Finding::of(owner, format!("cannot make pods: {}", refusal.message)).mend(remedy);
        }
        let own = self.pods.iter().filter(|pod| controls(owner.metadata(), &pod.metadata));
        Finding::of(owner, problem).because(own.filter_map(|pod| self.pod(pod)))
    }
}
