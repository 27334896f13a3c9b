//! Deployments.

use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::IntOrString;
use keelson_api::apps::{Deployment, DeploymentStrategy};
use serde_json::Value;

use super::amounts::{validate_bound, validate_collisions, validate_counts, validate_share};
use super::template::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, View, pod, scale};

pub(super) struct Deployments;

impl Strategy for Deployments {
    type Object = Deployment;
    const INFO: Info = Info { short_names: &["deploy"], ..super::INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Ready", "The pods that are ready, of those wanted."),
        Column::text("Up-to-date", "The pods that have the present template."),
        Column::text("Available", "The pods that have been ready for minReadySeconds."),
        AGE,
        CONTAINERS.wide(),
        IMAGES.wide(),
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
        pod::drop_disabled(&mut deployment.spec.template.spec, None);
    }

    fn prepare_update(deployment: &mut Deployment, old: &Deployment, part: Part) {
        if part == Part::Status {
            deployment.spec = old.spec.clone();
            deployment.metadata.labels = old.metadata.labels.clone();
            // Its feature gate is off.
            deployment.status.terminating_replicas.take_if(|_| old.status.terminating_replicas.is_none());
        } else {
            deployment.status = old.status.clone();
            pod::drop_disabled(&mut deployment.spec.template.spec, Some(&old.spec.template.spec));
        }
    }

    /// Annotations count, because the controller copies them to the ReplicaSet.
    fn is_new_generation(deployment: &Deployment, old: &Deployment) -> bool {
        deployment.spec != old.spec || deployment.metadata.annotations != old.metadata.annotations
    }

    fn validate(Deployment { spec, .. }: &Deployment, at: At<'_>) {
        let at = at.field("spec");
        at.field("replicas").not_negative(spec.replicas.unwrap_or(1));
        if template::validate_selector(spec.selector.as_deref(), at.field("selector")) {
            template::validate(spec.selector.as_deref(), &spec.template, at.field("template"));
        }
        validate_strategy(&spec.strategy, at.field("strategy"));
        at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
        at.field("revisionHistoryLimit").not_negative(spec.revision_history_limit.unwrap_or(0));
        if let Some(deadline) = spec.progress_deadline_seconds.filter(|deadline| *deadline <= spec.min_ready_seconds) {
            at.field("progressDeadlineSeconds").invalid(deadline, "must be greater than minReadySeconds");
        }
    }

    fn validate_update(deployment: &Deployment, old: &Deployment, at: At<'_>) {
        at.field("spec.selector").immutable(&deployment.spec.selector, &old.spec.selector);
    }

    fn validate_status(Deployment { status, .. }: &Deployment, old: &Deployment, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        at.field("unavailableReplicas").not_negative(status.unavailable_replicas);
        let other = ("updatedReplicas", status.updated_replicas);
        validate_counts(status.replicas, status.ready_replicas, status.available_replicas, &[other], at);
        validate_collisions(status.collision_count, old.status.collision_count, at);
    }

    fn warnings(deployment: &Deployment, old: Option<&Deployment>) -> Vec<String> {
        template::warnings_with_name(deployment, old, &deployment.spec.template)
    }

    fn row(Deployment { metadata, spec, status }: &Deployment, now: Timestamp) -> Vec<Value> {
        let ready = format!("{}/{}", status.ready_replicas, spec.replicas.unwrap_or(1));
        let age = age(metadata.creation_timestamp, now);
        let head = cells![metadata.name, ready, status.updated_replicas, status.available_replicas, age];
        [head, template::wide_cells(spec.selector.as_deref(), &spec.template)].concat()
    }
}

fn validate_strategy(strategy: &DeploymentStrategy, at: At<'_>) {
    at.one_of(&strategy.r#type, &["Recreate", "RollingUpdate"]);
    let at = at.field("rollingUpdate");
    match (strategy.r#type.as_str(), &strategy.rolling_update) {
        ("Recreate", Some(_)) => at.forbidden("may not be specified when strategy `type` is 'Recreate'"),
        ("RollingUpdate", Some(rolling)) => {
            let unavailable = validate_share(rolling.max_unavailable.as_ref(), at.field("maxUnavailable"));
            if (unavailable, validate_bound(rolling.max_surge.as_ref(), at.field("maxSurge"))) == (0, 0) {
                at.field("maxUnavailable").invalid(0, "may not be 0 when `maxSurge` is 0");
            }
        }
        _ => {}
    }
}
