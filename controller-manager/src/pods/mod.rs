//! What the controllers of pods share: how they judge pods, and how they make and remove them.

pub mod state;

use std::sync::Arc;

use futures::future::join_all;
use keelson_api::core::{Pod, PodCondition, PodStatus, PodTemplateSpec};
use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, Resource, Time};
use keelson_client::{Client, Patch, Recorder, Result, delete_unchanged};
use serde_json::json;

use crate::controller::{Context, MAX_BATCH, for_all, unless_namespace_ends};
use crate::ownership::Dependents;

/// A plan makes or removes at most this many pods, so that status and other workloads get their turn.
pub const MAX_PER_ROUND: usize = 500;

/// Pods are most of the manager's memory. A cached one lacks what no controller reads, so it is changed only by patches.
pub fn trim(Pod { spec, status, .. }: &mut Pod) {
    spec.keep_outline();
    spec.topology_spread_constraints = Vec::new();
    for it in status.init_container_statuses.iter_mut().chain(&mut status.container_statuses) {
        (it.image, it.image_id, it.container_id, it.volume_mounts, it.user) = Default::default();
    }
}

/// For the pod's status. It is refused if the pod has changed since.
pub fn setting(pod: &Pod, condition: PodCondition, now: Time) -> Patch {
    let mut status = PodStatus { conditions: pod.status.conditions.clone(), ..PodStatus::default() };
    status.set_condition(condition, now);
    Patch::Merge(json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status.to_value()}))
}

/// A pod whose name the API server completes.
pub fn from_template(owner: &impl Resource, template: &PodTemplateSpec) -> Pod {
    let PodTemplateSpec { metadata, spec } = template.clone();
    let metadata = ObjectMeta {
        namespace: owner.metadata().namespace.clone(),
        generate_name: name_prefix(&owner.metadata().name, 252),
        labels: metadata.labels,
        annotations: metadata.annotations,
        finalizers: metadata.finalizers,
        owner_references: vec![owner.controller_reference()],
        ..ObjectMeta::default()
    };
    Pod { metadata, spec, ..Pod::default() }
}

/// At most `length` characters of a name and a dash, with which another valid name can begin.
pub fn name_prefix(name: &str, length: usize) -> String {
    format!("{name:.length$}-").replace(".-", "-")
}

pub struct Pods {
    pub owned: Dependents<Pod>,
    pub recorder: Recorder,
}

impl Pods {
    pub fn new(context: &Context, client: &Client, component: &str) -> Self {
        Self { owned: Dependents::new(context.writer(client)), recorder: Recorder::new(client, component, "") }
    }

    /// Batches start at one pod and double, so a template that is refused costs one request and not hundreds.
    pub async fn create(&self, owner: &impl Resource, mut pods: &[Pod]) -> Result<()> {
        let mut size = 1;
        while let Some(batch) = pods.split_off(..size.min(pods.len())).filter(|batch| !batch.is_empty()) {
            let outcomes = join_all(batch.iter().map(|pod| self.create_one(owner, pod))).await;
            if outcomes.into_iter().collect::<Result<Vec<_>>>()?.contains(&false) {
                break;
            }
            size = (size * 2).min(MAX_BATCH);
        }
        Ok(())
    }

    /// False if the namespace takes no more.
    async fn create_one(&self, owner: &impl Resource, pod: &Pod) -> Result<bool> {
        let outcome = unless_namespace_ends(self.owned.all.create(pod).await);
        let about = owner.object_reference();
        match &outcome {
            Ok(Some(pod)) => {
                self.recorder.normal(about, "SuccessfulCreate", format!("Created pod: {}", pod.metadata.name))
            }
            Ok(None) => {}
            Err(error) => self.recorder.warning(about, "FailedCreate", format!("Error creating: {error}")),
        }
        outcome.map(|created| created.is_some())
    }

    /// A pod that has changed since the plan saw it is spared: it may have become one that the workload needs.
    pub async fn delete(&self, owner: &impl Resource, pods: &[Arc<Pod>]) -> Result<()> {
        for_all(pods, |pod| self.delete_one(owner, pod)).await
    }

    pub async fn delete_one(&self, owner: &impl Resource, pod: &Pod) -> Result<()> {
        let outcome = self.owned.all.delete(pod, &delete_unchanged(&pod.metadata)).await;
        let about = owner.object_reference();
        match &outcome {
            Ok(()) => self.recorder.normal(about, "SuccessfulDelete", format!("Deleted pod: {}", pod.metadata.name)),
            Err(error) if error.is_conflict() => {}
            Err(error) => self.recorder.warning(about, "FailedDelete", format!("Error deleting: {error}")),
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object, parse};

    #[test]
    fn a_trimmed_pod_keeps_its_sizes_ports_and_claims() {
        let container =
            json!({"name": "app", "ports": [{"containerPort": 80}], "resources": {"requests": {"cpu": "1"}}});
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
        let outline = json!({"spec": {"containers": [container], "volumes": [claim]}});
        let mut running = container.clone();
        (running["env"], running["command"]) = (json!([{"name": "A"}]), json!(["run"]));
        let whole = json!({"spec": {"containers": [running], "volumes": [{"name": "tmp", "emptyDir": {}}, claim]}});
        let mut pod = Pod::clone(&object(outline.clone(), whole));
        trim(&mut pod);
        assert_eq!(pod, *parse(outline));
    }

    #[test]
    fn setting_a_condition_names_the_version_and_touches_no_other_field() {
        let status = json!({"podIP": "192.0.2.1", "conditions": [{"type": "Initialized", "status": "True"}]});
        let pod = parse::<Pod>(json!({"metadata": {"resourceVersion": "7"}, "status": status}));
        let unready = PodCondition { r#type: "Ready".into(), status: "False".into(), ..PodCondition::default() };
        let Patch::Merge(patch) = setting(&pod, unready, at(1)) else { panic!("it is a merge patch") };
        assert_eq!(patch["metadata"], json!({"resourceVersion": "7"}));
        let patched = object::<Pod>(pod.to_value(), patch);
        let types = Vec::from_iter(patched.status.conditions.iter().map(|it| it.r#type.as_str()));
        assert_eq!((patched.status.pod_ip.as_str(), types), ("192.0.2.1", vec!["Initialized", "Ready"]));
    }
}
