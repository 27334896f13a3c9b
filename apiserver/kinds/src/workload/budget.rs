//! PodDisruptionBudgets.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::meta::Condition;
use keelson_api::policy::PodDisruptionBudget;
use keelson_api::{IntOrString, names};
use serde_json::Value;

use super::amounts::validate_share;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata, pod};

pub(super) struct DisruptionBudgets;

impl Strategy for DisruptionBudgets {
    type Object = PodDisruptionBudget;
    const INFO: Info = Info { short_names: &["pdb"], categories: &[], update_needs_version: true, ..super::INFO };
    const NAME_RULE: fn(&str) -> names::Verdict = names::path_segment;
    const KNOWS_FINALIZERS: bool = false;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Min Available", "The pods that must remain."),
        Column::text("Max Unavailable", "The pods that may be missing."),
        Column::number("Allowed Disruptions", "The pods that may be evicted now."),
        AGE,
    ];

    fn prepare_create(budget: &mut PodDisruptionBudget) {
        budget.status = Default::default();
    }

    fn prepare_update(budget: &mut PodDisruptionBudget, old: &PodDisruptionBudget, part: Part) {
        match part {
            Part::Status => budget.spec = old.spec.clone(),
            _ => budget.status = old.status.clone(),
        }
    }

    fn is_new_generation(budget: &PodDisruptionBudget, old: &PodDisruptionBudget) -> bool {
        budget.spec != old.spec
    }

    fn validate(PodDisruptionBudget { spec, .. }: &PodDisruptionBudget, at: At<'_>) {
        let at = at.field("spec");
        if spec.min_available.is_some() && spec.max_unavailable.is_some() {
            at.invalid("", "minAvailable and maxUnavailable exclude each other");
        }
        validate_share(spec.min_available.as_ref(), at.field("minAvailable"));
        validate_share(spec.max_unavailable.as_ref(), at.field("maxUnavailable"));
        spec.selector.iter().for_each(|selector| metadata::selector(selector, at.field("selector")));
        pod::enumerations(spec, at);
    }

    fn validate_status(PodDisruptionBudget { status, .. }: &Self::Object, _: &Self::Object, at: At<'_>) {
        let (at, mut types) = (at.field("status"), HashSet::new());
        at.field("conditions").each(&status.conditions, |condition, at| {
            at.field("type").unique(&condition.r#type, &mut types);
            validate_condition(condition, at);
        });
        at.field("disruptionsAllowed").not_negative(status.disruptions_allowed);
        at.field("currentHealthy").not_negative(status.current_healthy);
        at.field("desiredHealthy").not_negative(status.desired_healthy);
        at.field("expectedPods").not_negative(status.expected_pods);
    }

    fn row(PodDisruptionBudget { metadata, spec, status }: &PodDisruptionBudget, now: Timestamp) -> Vec<Value> {
        let [least, most] = [&spec.min_available, &spec.max_unavailable]
            .map(|bound| bound.as_ref().map_or_else(|| "N/A".to_owned(), IntOrString::to_string));
        cells![metadata.name, least, most, status.disruptions_allowed, age(metadata.creation_timestamp, now)]
    }
}

fn validate_condition(condition: &Condition, at: At<'_>) {
    at.field("type").follows(&condition.r#type, names::qualified_name);
    at.field("status").one_of(&condition.status, &["False", "True", "Unknown"]);
    at.field("observedGeneration").not_negative(condition.observed_generation);
    if condition.last_transition_time.is_none() {
        at.field("lastTransitionTime").required("");
    }
    at.field("reason").present_and_follows(&condition.reason, |reason| {
        let is_word = reason.starts_with(|c: char| c.is_ascii_alphabetic())
            && reason.chars().all(|c| c.is_ascii_alphanumeric() || "_,:".contains(c))
            && !reason.ends_with([',', ':']);
        is_word.then_some(()).ok_or_else(|| "must be a word such as SufficientPods".to_owned())
    });
    at.field("reason").at_most_bytes(condition.reason.len(), 1024);
    at.field("message").at_most_bytes(condition.message.len(), 32 << 10);
}
