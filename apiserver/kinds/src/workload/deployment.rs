//! Deployments and ReplicaSets.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::apps::{Deployment, DeploymentStrategy, ReplicaSet};
use keelson_api::core::{Container, PodTemplateSpec};
use keelson_api::meta::LabelSelector;
use keelson_api::{IntOrString, Selector};
use serde_json::Value;

use crate::scale::{self, Scalable};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells, or_none};
use crate::{At, Info, Part, Strategy, View, metadata, pod};

const INFO: Info = Info { categories: &["all"], parts: &[Part::Status], has_generation: true, ..Info::PLAIN };
const CONTAINERS: Column = Column::text("Containers", "The names of the template's containers.").wide();
const IMAGES: Column = Column::text("Images", "The images of the template's containers.").wide();
const SELECTOR: Column = Column::text("Selector", "The labels of its pods.").wide();

macro_rules! scalable {
    ($($object:ty),*) => {$(
        impl Scalable for $object {
            fn size(&self) -> (Option<i32>, i32, Option<Cow<'_, LabelSelector>>) {
                (self.spec.replicas, self.status.replicas, self.spec.selector.as_deref().map(Cow::Borrowed))
            }

            fn resize(&mut self, replicas: i32) {
                self.spec.replicas = Some(replicas);
            }
        }
    )*};
}

scalable!(Deployment, ReplicaSet);

pub(crate) struct Deployments;

impl Strategy for Deployments {
    type Object = Deployment;
    const INFO: Info = Info { short_names: &["deploy"], ..INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Ready", "The pods that are ready, of those wanted."),
        Column::text("Up-to-date", "The pods that have the present template."),
        Column::text("Available", "The pods that have been ready for minReadySeconds."),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ];

    fn views() -> Vec<Arc<dyn View>> {
        vec![scale::view::<Deployment>()]
    }

    fn fill_defaults(Deployment { spec, .. }: &mut Deployment) {
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.progress_deadline_seconds.get_or_insert(600);
        or(&mut spec.strategy.r#type, "RollingUpdate");
        if spec.strategy.r#type == "RollingUpdate" {
            let rolling = spec.strategy.rolling_update.get_or_insert_default();
            for bound in [&mut rolling.max_surge, &mut rolling.max_unavailable] {
                bound.get_or_insert_with(|| IntOrString::String("25%".to_owned()));
            }
        }
        pod::fill_template_defaults(&mut spec.template.spec);
    }

    fn prepare_create(deployment: &mut Deployment) {
        deployment.status = Default::default();
    }

    fn prepare_update(deployment: &mut Deployment, old: &Deployment, part: Part) {
        match part {
            Part::Status => {
                (deployment.spec, deployment.metadata.labels) = (old.spec.clone(), old.metadata.labels.clone())
            }
            _ => deployment.status = old.status.clone(),
        }
    }

    /// Annotations count, because the controller copies them to the ReplicaSet.
    fn is_new_generation(deployment: &Deployment, old: &Deployment) -> bool {
        deployment.spec != old.spec || deployment.metadata.annotations != old.metadata.annotations
    }

    fn validate(Deployment { spec, .. }: &Deployment, at: At<'_>) {
        let at = at.field("spec");
        at.field("replicas").not_negative(spec.replicas.unwrap_or(1));
        validate_pods(spec.selector.as_deref(), &spec.template, at);
        validate_strategy(&spec.strategy, at.field("strategy"));
        at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
        at.field("revisionHistoryLimit").not_negative(spec.revision_history_limit.unwrap_or(0));
        if let Some(deadline) = spec.progress_deadline_seconds.filter(|deadline| *deadline <= spec.min_ready_seconds) {
            at.field("progressDeadlineSeconds").invalid(deadline, "must be greater than minReadySeconds");
        }
    }

    fn validate_update(deployment: &Deployment, old: &Deployment, at: At<'_>) {
        validate_same_selector(deployment, old, at);
    }

    fn validate_status(Deployment { status, .. }: &Deployment, old: &Deployment, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        at.field("unavailableReplicas").not_negative(status.unavailable_replicas);
        let other = ("updatedReplicas", status.updated_replicas);
        validate_counts(status.replicas, status.ready_replicas, status.available_replicas, other, at);
        if status.collision_count < old.status.collision_count {
            at.field("collisionCount").invalid(status.collision_count.unwrap_or(0), "cannot be decremented");
        }
    }

    fn row(Deployment { metadata, spec, status }: &Deployment, now: Timestamp) -> Vec<Value> {
        let ready = format!("{}/{}", status.ready_replicas, spec.replicas.unwrap_or(1));
        let age = age(metadata.creation_timestamp, now);
        let head = cells![metadata.name, ready, status.updated_replicas, status.available_replicas, age];
        [head, wide_cells(spec.selector.as_deref(), &spec.template)].concat()
    }
}

pub(crate) struct ReplicaSets;

impl Strategy for ReplicaSets {
    type Object = ReplicaSet;
    const INFO: Info = Info { short_names: &["rs"], fields: &["status.replicas"], ..INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::number("Desired", "The pods that are wanted."),
        Column::number("Current", "The pods that exist."),
        Column::number("Ready", "The pods that are ready."),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ];

    fn views() -> Vec<Arc<dyn View>> {
        vec![scale::view::<ReplicaSet>()]
    }

    fn fill_defaults(set: &mut ReplicaSet) {
        set.spec.replicas.get_or_insert(1);
        pod::fill_template_defaults(&mut set.spec.template.spec);
    }

    fn prepare_create(set: &mut ReplicaSet) {
        set.status = Default::default();
    }

    fn prepare_update(set: &mut ReplicaSet, old: &ReplicaSet, part: Part) {
        match part {
            Part::Status => set.spec = old.spec.clone(),
            _ => set.status = old.status.clone(),
        }
    }

    fn is_new_generation(set: &ReplicaSet, old: &ReplicaSet) -> bool {
        set.spec != old.spec
    }

    fn validate(ReplicaSet { spec, .. }: &ReplicaSet, at: At<'_>) {
        let at = at.field("spec");
        at.field("replicas").not_negative(spec.replicas.unwrap_or(1));
        at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
        validate_pods(spec.selector.as_deref(), &spec.template, at);
    }

    fn validate_update(set: &ReplicaSet, old: &ReplicaSet, at: At<'_>) {
        validate_same_selector(set, old, at);
    }

    fn validate_status(ReplicaSet { status, .. }: &ReplicaSet, _old: &ReplicaSet, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        let other = ("fullyLabeledReplicas", status.fully_labeled_replicas);
        validate_counts(status.replicas, status.ready_replicas, status.available_replicas, other, at);
    }

    fn fields(set: &ReplicaSet) -> Vec<String> {
        vec![set.status.replicas.to_string()]
    }

    fn row(ReplicaSet { metadata, spec, status }: &ReplicaSet, now: Timestamp) -> Vec<Value> {
        let age = age(metadata.creation_timestamp, now);
        let head = cells![metadata.name, spec.replicas.unwrap_or(1), status.replicas, status.ready_replicas, age];
        [head, wide_cells(spec.selector.as_deref(), &spec.template)].concat()
    }
}

/// The selector and the template of a workload whose pods run for ever.
fn validate_pods(selector: Option<&LabelSelector>, template: &PodTemplateSpec, at: At<'_>) {
    match selector {
        None => at.field("selector").required(""),
        Some(selector) if *selector == LabelSelector::default() => {
            at.field("selector").invalid(selector, "may not be empty")
        }
        Some(selector) => metadata::selector(selector, at.field("selector")),
    }
    validate_template(selector, template, at.field("template"));
}

pub(crate) fn validate_template(selector: Option<&LabelSelector>, template: &PodTemplateSpec, at: At<'_>) {
    let labels = &template.metadata.labels;
    if selector.is_none_or(|selector| Selector::try_from(selector).is_ok_and(|selector| !selector.matches(labels))) {
        at.field("metadata.labels").invalid(labels, "`selector` does not match template `labels`");
    }
    pod::validate_template(template, at);
    at.field("spec.restartPolicy").one_of(&template.spec.restart_policy, &["Always"]);
    if template.spec.active_deadline_seconds.is_some() {
        at.field("spec.activeDeadlineSeconds").forbidden("the pods of this kind cannot have a deadline");
    }
}

fn validate_same_selector<T: Scalable>(new: &T, old: &T, at: At<'_>) {
    let selector = |workload: &T| workload.size().2.map(Cow::into_owned).unwrap_or_default();
    at.field("spec.selector").immutable(selector(new), selector(old));
}

fn validate_strategy(strategy: &DeploymentStrategy, at: At<'_>) {
    at.field("type").one_of(&strategy.r#type, &["Recreate", "RollingUpdate"]);
    let (Some(rolling), at) = (&strategy.rolling_update, at.field("rollingUpdate")) else { return };
    if strategy.r#type == "Recreate" {
        return at.forbidden("may not be specified when strategy `type` is 'Recreate'");
    }
    let amount = |field, bound: &Option<IntOrString>| match bound.as_ref()? {
        IntOrString::Int(count) => {
            at.field(field).not_negative(*count);
            Some(i64::from(*count))
        }
        text => text.percent().map(i64::from).or_else(|| {
            at.field(field).invalid(text.to_string(), "must be a number or a percentage, such as 25%");
            None
        }),
    };
    let (unavailable, surge) =
        (amount("maxUnavailable", &rolling.max_unavailable), amount("maxSurge", &rolling.max_surge));
    if (unavailable, surge) == (Some(0), Some(0)) {
        at.field("maxUnavailable").invalid(0, "may not be 0 when `maxSurge` is 0");
    }
    if let Some(percent @ 101..) = rolling.max_unavailable.as_ref().and_then(IntOrString::percent) {
        at.field("maxUnavailable").invalid(format!("{percent}%"), "must not be greater than 100%");
    }
}

pub(crate) fn validate_counts(replicas: i32, ready: i32, available: i32, other: (&str, i32), at: At<'_>) {
    at.field("replicas").not_negative(replicas);
    for (field, count) in [other, ("readyReplicas", ready), ("availableReplicas", available)] {
        at.field(field).not_negative(count);
        if count > replicas {
            at.field(field).invalid(count, "cannot be greater than status.replicas");
        }
    }
    if available > ready {
        at.field("availableReplicas").invalid(available, "cannot be greater than readyReplicas");
    }
}

pub(crate) fn wide_cells(selector: Option<&LabelSelector>, template: &PodTemplateSpec) -> Vec<Value> {
    let joined = |part: fn(&Container) -> &str| template.spec.containers.iter().map(part).collect::<Vec<_>>().join(",");
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok()).unwrap_or_default();
    cells![joined(|container| &container.name), joined(|container| &container.image), or_none(&selector.to_string())]
}
