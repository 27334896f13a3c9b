//! VerticalPodAutoscalers: the requests of a workload's containers follow what they use.
//!
//! All that is learnt is in the checkpoints, so a new leader goes on where the last one stopped.

mod advice;
mod definitions;
mod histogram;
mod update;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use keelson_api::apps::DaemonSet;
use keelson_api::autoscaling::Scale;
use keelson_api::batch::{CronJob, Job};
use keelson_api::core::Pod;
use keelson_api::meta::{LabelSelector, ObjectMeta, Status as Answer, Unstructured};
use keelson_api::metrics::PodMetrics;
use keelson_api::policy::Eviction;
use keelson_api::sizing::{Autoscaler, SELECTOR};
use keelson_api::vertical::{CheckpointSpec, CheckpointStatus, Condition, Status};
use keelson_api::{Message, Resource, Selector, Time};
use keelson_client::{
    Api, Cache, Change, Client, Key, Patch, Query, Queue, Recorder, ResultExt, Subscription, delete_exactly,
};
use serde_json::json;

use self::definitions::{AUTOSCALER, CHECKPOINT, GROUP};
use self::update::Update;
use crate::clock::Clock;
use crate::controller::{Context, Controller, Outcome};
use crate::horizontal::selector_of;
use crate::inventory::Inventory;
use crate::pods::state::is_active;
use crate::selection::PodsByLabel;

const ACCOUNT: &str = "vertical-pod-autoscaler";
const RETRY_INSTALL: Duration = Duration::from_secs(2);

pub struct VerticalScaling {
    autoscalers: Api<Unstructured>,
    checkpoints: Api<Unstructured>,
    pods: Cache<Pod>,
    pods_by_label: PodsByLabel,
    daemon_sets: Cache<DaemonSet>,
    jobs: Cache<Job>,
    cron_jobs: Cache<CronJob>,
    inventory: Inventory,
    client: Client,
    recorder: Recorder,
    period: Duration,
    now: Clock,
}

impl Controller for VerticalScaling {
    type Key = Key;

    const NAME: &'static str = "vertical-autoscaler";

    fn subscribe(&self, _queue: &Queue<Key>) -> Vec<Subscription> {
        Vec::new()
    }

    async fn follow(&self, queue: &Queue<Key>) {
        while let Err(error) = definitions::install(&self.client).await {
            tracing::warn!(%error, "cannot define {AUTOSCALER}s");
            tokio::time::sleep(RETRY_INSTALL).await;
        }
        let queue = queue.clone();
        let changed = move |_: &_, change: &Change<crate::inventory::Metadata>| match change {
            Change::Modified { old, new } if old.metadata.generation == new.metadata.generation => {}
            _ => change.versions().for_each(|autoscaler| queue.add(Key::of(&**autoscaler))),
        };
        self.inventory.follow(|it| it.group == GROUP && it.kind == AUTOSCALER, changed).await;
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(stored) = self.autoscalers.get(key).await.optional()? else { return Ok(None) };
        let (mut autoscaler, now) = (Autoscaler::read(&stored)?, (self.now)());
        let before = autoscaler.status.clone();
        let outcome = self.advise(&mut autoscaler, now).await;
        // Another recommender keeps the status.
        if is_ours(&autoscaler) {
            let status = conclude(&mut autoscaler.status, outcome.as_ref().err(), now);
            if *status != before {
                let patch = Patch::Json(json!([{"op": "add", "path": "/status", "value": status.to_value()}]));
                self.autoscalers.patch_status(key, &patch).await.optional()?;
            }
        }
        for update in update::plan(&autoscaler, &outcome.unwrap_or_default(), now) {
            if self.execute(&key.name, update).await? {
                break;
            }
        }
        Ok(Some(self.period))
    }
}

fn is_ours(autoscaler: &Autoscaler) -> bool {
    autoscaler.spec.recommenders.iter().all(|it| it.name == "default")
}

/// After a failure the last recommendation stands.
fn conclude<'a>(status: &'a mut Status, failure: Option<&anyhow::Error>, now: Time) -> &'a Status {
    let holds = if status.recommendation.container_recommendations.is_empty() { "False" } else { "True" };
    let message = failure
        .map_or(if holds == "True" { "" } else { "No container has been measured yet" }.to_owned(), |it| {
            format!("{it:#}")
        });
    let [r#type, holds, reason] =
        ["RecommendationProvided", holds, failure.map_or("", |_| "CannotMeasure")].map(str::to_owned);
    let same = status.conditions.iter().find(|it| it.r#type == r#type && it.status == holds);
    let last_transition_time = same.map_or(Some(now), |it| it.last_transition_time);
    status.conditions = vec![Condition { r#type, status: holds, last_transition_time, reason, message }];
    status
}

impl VerticalScaling {
    pub fn new(context: &Context, period: Duration) -> Self {
        let (client, caches) = (context.acting_as(ACCOUNT), &context.caches);
        Self {
            autoscalers: client.custom(definitions::resource(AUTOSCALER)),
            checkpoints: client.custom(definitions::resource(CHECKPOINT)),
            pods: caches.of(),
            pods_by_label: context.pods_by_label.clone(),
            daemon_sets: caches.of(),
            jobs: caches.of(),
            cron_jobs: caches.of(),
            inventory: context.inventory.clone(),
            recorder: Recorder::new(&client, ACCOUNT, ""),
            client,
            period,
            now: context.now,
        }
    }

    /// Brings the recommendation up to date, and gives the pods that it is for.
    async fn advise(&self, autoscaler: &mut Autoscaler, now: Time) -> Result<Vec<Arc<Pod>>> {
        let (selector, ObjectMeta { namespace, name, .. }) = (self.selector(autoscaler).await?, &autoscaler.metadata);
        if autoscaler.metadata.annotation(SELECTOR) != Some(&selector.to_string()) {
            let mark = Patch::Merge(json!({"metadata": {"annotations": {SELECTOR: selector.to_string()}}}));
            self.autoscalers.patch(&Key::new(namespace, name), &mark).await?;
        }
        let mut pods = self.pods_by_label.selected(namespace, &selector);
        if is_ours(autoscaler) && !pods.is_empty() {
            let usage = self.client.api::<PodMetrics>().list(&Query::namespace(namespace).labels(&selector)).await;
            let usage = usage.context("cannot read metrics.k8s.io")?.items;
            let names = BTreeSet::from_iter(pods.iter().flat_map(|pod| &pod.spec.containers).map(|it| &it.name));
            let mut all = Vec::new();
            for container in &names {
                let Some(policy) = autoscaler.policy(container) else { continue };
                let learn = |known: &_| advice::learn(known, container, &pods, &usage, now);
                let known = self.checkpoint(&autoscaler.metadata, container, learn).await?;
                all.extend(advice::advise(&known, container, &policy, names.len(), now));
            }
            autoscaler.status.recommendation.container_recommendations = all;
        }
        pods.retain(|pod| is_active(pod));
        Ok(pods)
    }

    async fn selector(&self, Autoscaler { metadata, spec, .. }: &Autoscaler) -> Result<Selector> {
        let (target, key) = (&spec.target_ref, Key::new(&metadata.namespace, &spec.target_ref.name));
        let resource = self.inventory.resource(&target.api_version, &target.kind)?;
        let stated = match resource.to_string().as_str() {
            "daemonsets.apps" => self.daemon_sets.get(&key).and_then(|it| it.spec.selector.as_deref().cloned()),
            "jobs.batch" => self.jobs.get(&key).and_then(|it| it.spec.selector.as_deref().cloned()),
            "cronjobs.batch" => self.cron_jobs.get(&key).map(|it| LabelSelector {
                match_labels: it.spec.job_template.spec.template.metadata.labels.clone(),
                ..LabelSelector::default()
            }),
            _ => return selector_of(&self.client.metadata(resource).get_subresource::<Scale>(&key, "scale").await?),
        };
        let selector =
            Selector::try_from(&stated.with_context(|| format!("there is no {} {}", target.kind, key.name))?)?;
        ensure!(!selector.is_empty(), "the target's pods have no labels");
        Ok(selector)
    }

    /// Reads, changes and stores what is known of one container.
    async fn checkpoint(
        &self,
        owner: &ObjectMeta,
        container: &str,
        change: impl FnOnce(&CheckpointStatus) -> CheckpointStatus,
    ) -> Result<CheckpointStatus> {
        let key = Key::new(&owner.namespace, &format!("{}-{container}", owner.name));
        let spec = CheckpointSpec { vpa_object_name: owner.name.clone(), container_name: container.to_owned() };
        let mut known = CheckpointStatus::default();
        if let Some(stored) = self.checkpoints.get(&key).await.optional()? {
            ensure!(
                CheckpointSpec::from_value(&stored.spec.to_value())? == spec,
                "the checkpoint {} is another's",
                key.name
            );
            known = CheckpointStatus::from_value(&stored.status.to_value())?;
        }
        let (known, api_version) = (change(&known), format!("{GROUP}/v1"));
        let owner = json!({"apiVersion": api_version, "kind": AUTOSCALER, "name": owner.name, "uid": owner.uid});
        let object = json!({
            "apiVersion": api_version, "kind": CHECKPOINT, "metadata": {"name": key.name, "ownerReferences": [owner]},
            "spec": spec.to_value(), "status": known.to_value(),
        });
        self.checkpoints.patch(&key, &Patch::Apply { manager: ACCOUNT, object }).await?;
        Ok(known)
    }

    /// Says whether a pod was evicted, or a budget forbade it.
    async fn execute(&self, autoscaler: &str, update: Update) -> Result<bool> {
        let api = self.client.api::<Pod>();
        let pod = match update {
            Update::Evict(pod) => pod,
            Update::Resize { pod, may_evict } => {
                let resized = api.patch_subresource(&Key::of(&*pod), "resize", &update::resizing(&pod)).await;
                match self.pods.settle(resized).await {
                    Ok(_) => {
                        let message = format!("The VerticalPodAutoscaler {autoscaler} has resized the pod in place");
                        self.recorder.normal(pod.object_reference(), "InPlaceResizedByVPA", message);
                        return Ok(false);
                    }
                    Err(error) if error.code() == Some(422) && may_evict => Arc::from(pod),
                    Err(error) if error.is_conflict() => return Ok(false),
                    Err(error) => {
                        self.recorder.warning(pod.object_reference(), "FailedResizeByVPA", error.to_string());
                        return Ok(false);
                    }
                }
            }
        };
        let (key, delete_options) = (Key::of(&*pod), Some(Box::new(delete_exactly(&pod.metadata))));
        let eviction = Eviction { metadata: ObjectMeta::named(&key.namespace, &key.name), delete_options };
        let outcome = api.create_subresource::<Answer>(&key, "eviction", &eviction).await.map(drop);
        match self.pods.settle_deletion(&*pod, outcome).await {
            Err(error) if matches!(error.code(), Some(404 | 409 | 429)) => {}
            outcome => {
                outcome?;
                let message = format!("The VerticalPodAutoscaler {autoscaler} has evicted the pod to resize it");
                self.recorder.normal(pod.object_reference(), "EvictedByVPA", message);
            }
        }
        Ok(true)
    }
}
