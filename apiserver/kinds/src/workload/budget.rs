//! PodDisruptionBudgets.

use jiff::Timestamp;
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
        let at = at.field("status");
        metadata::conditions(&status.conditions, at.field("conditions"));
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
