//! HorizontalPodAutoscalers. They are stored as `autoscaling/v2`.

mod annotation;
mod metric;
mod older;
mod row;

use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::autoscaling_v2::{
    HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec,
};
use serde_json::Value;

use crate::table::Column;
use crate::{At, Info, Part, Strategy, View};

const DEFAULT_CPU_PERCENT: i32 = 80;

pub(super) struct Autoscalers;

impl Strategy for Autoscalers {
    type Object = HorizontalPodAutoscaler;
    const INFO: Info = Info { short_names: &["hpa"], has_generation: false, ..super::INFO };
    const COLUMNS: &'static [Column] = row::COLUMNS;

    fn views() -> Vec<Arc<dyn View>> {
        vec![Arc::new(older::FirstVersion)]
    }

    fn fill_defaults(HorizontalPodAutoscaler { spec, .. }: &mut HorizontalPodAutoscaler) {
        spec.min_replicas.get_or_insert(1);
        if spec.metrics.is_empty() {
            spec.metrics.push(metric::cpu(DEFAULT_CPU_PERCENT));
        }
        let Some(behavior) = &mut spec.behavior else { return };
        let up = behavior.scale_up.get_or_insert_default();
        up.stabilization_window_seconds.get_or_insert(0);
        fill_rules(up, &[("Pods", 4), ("Percent", 100)]);
        fill_rules(behavior.scale_down.get_or_insert_default(), &[("Percent", 100)]);
    }

    fn prepare_create(scaler: &mut HorizontalPodAutoscaler) {
        scaler.status = Default::default();
        older::drop_annotations(&mut scaler.metadata);
        drop_tolerances(&mut scaler.spec);
    }

    fn prepare_update(scaler: &mut HorizontalPodAutoscaler, old: &HorizontalPodAutoscaler, part: Part) {
        older::drop_annotations(&mut scaler.metadata);
        if part == Part::Status {
            return scaler.spec.clone_from(&old.spec);
        }
        scaler.status = old.status.clone();
        let mut before = old.spec.behavior.iter().flat_map(|rules| rules.scale_up.iter().chain(&rules.scale_down));
        if before.all(|rules| rules.tolerance.is_none()) {
            drop_tolerances(&mut scaler.spec);
        }
    }

    fn validate(scaler: &HorizontalPodAutoscaler, at: At<'_>) {
        validate_spec(&scaler.spec, None, at.field("spec"));
    }

    fn validate_change(scaler: &HorizontalPodAutoscaler, old: &HorizontalPodAutoscaler, part: Part, at: At<'_>) {
        if part != Part::Status {
            return validate_spec(&scaler.spec, Some(&old.spec), at.field("spec"));
        }
        at.field("status.currentReplicas").not_negative(scaler.status.current_replicas);
        at.field("status.desiredReplicas").not_negative(scaler.status.desired_replicas);
    }

    fn row(scaler: &HorizontalPodAutoscaler, now: Timestamp) -> Vec<Value> {
        row::row(scaler, now)
    }
}

fn fill_rules(rules: &mut HPAScalingRules, policies: &[(&str, i32)]) {
    rules.select_policy.get_or_insert_with(|| "Max".to_owned());
    if rules.policies.is_empty() {
        let policy =
            |&(unit, value): &(&str, i32)| HPAScalingPolicy { r#type: unit.to_owned(), value, period_seconds: 15 };
        rules.policies.extend(policies.iter().map(policy));
    }
}

/// Their feature gate is off.
fn drop_tolerances(spec: &mut HorizontalPodAutoscalerSpec) {
    let rules = spec.behavior.iter_mut().flat_map(|rules| rules.scale_up.iter_mut().chain(&mut rules.scale_down));
    rules.for_each(|rules| rules.tolerance = None);
}

fn validate_spec(spec: &HorizontalPodAutoscalerSpec, old: Option<&HorizontalPodAutoscalerSpec>, at: At<'_>) {
    let (least, may_idle) = (spec.min_replicas.unwrap_or(1), old.is_some_and(|old| old.min_replicas == Some(0)));
    at.field("minReplicas").within(least, (!may_idle).into(), i32::MAX.into());
    at.field("maxReplicas").within(spec.max_replicas, least.max(1).into(), i32::MAX.into());

    let target = &spec.scale_target_ref;
    metric::validate_reference(target, at.field("scaleTargetRef"));
    let is_known = |old: &HorizontalPodAutoscalerSpec| {
        (&old.scale_target_ref.api_version, &old.scale_target_ref.kind) == (&target.api_version, &target.kind)
    };
    let has_group = target.api_version.find('/').is_some_and(|length| length > 0);
    if !has_group && target.kind != "ReplicationController" && !old.is_some_and(is_known) {
        at.field("scaleTargetRef.apiVersion").invalid(&target.api_version, "must name a group, as apps/v1 does");
    }

    at.field("metrics").each(&spec.metrics, metric::validate);
    if least == 0 && !spec.metrics.iter().any(|metric| ["Object", "External"].contains(&metric.r#type.as_str())) {
        at.field("metrics").forbidden("scaling to zero needs an Object or an External metric");
    }
    if let Some(behavior) = &spec.behavior {
        behavior.scale_up.iter().for_each(|rules| validate_rules(rules, at.field("behavior.scaleUp")));
        behavior.scale_down.iter().for_each(|rules| validate_rules(rules, at.field("behavior.scaleDown")));
    }
}

fn validate_rules(rules: &HPAScalingRules, at: At<'_>) {
    at.field("stabilizationWindowSeconds").within(rules.stabilization_window_seconds.unwrap_or(0), 0, 3600);
    rules.select_policy.iter().for_each(|choice| at.field("selectPolicy").one_of(choice, &["Disabled", "Max", "Min"]));
    at.field("policies").each(&rules.policies, |policy, at| {
        at.field("type").one_of(&policy.r#type, &["Percent", "Pods"]);
        at.field("value").within(policy.value, 1, i32::MAX.into());
        at.field("periodSeconds").within(policy.period_seconds, 1, 1800);
    });
}
