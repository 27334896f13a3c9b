//! DaemonSets.

use jiff::Timestamp;
use keelson_api::IntOrString;
use keelson_api::apps::{DaemonSet, DaemonSetUpdateStrategy};
use keelson_api::meta::LabelSelector;
use serde_json::Value;

use super::amounts::{validate_collisions, validate_share};
use super::template::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells, labels_cell};
use crate::{At, Info, Part, Strategy, metadata, pod};

/// Counts the changes to the template. The controller copies it to a label of each pod.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) struct DaemonSets;

impl Strategy for DaemonSets {
    type Object = DaemonSet;
    const INFO: Info = Info { short_names: &["ds"], ..super::INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::number("Desired", "The nodes that should run the pod."),
        Column::number("Current", "Those of them that do."),
        Column::number("Ready", "Those whose pod is ready."),
        Column::number("Up-to-date", "Those whose pod has the present template."),
        Column::number("Available", "Those whose pod has been ready for minReadySeconds."),
        Column::text("Node Selector", "The labels of those nodes."),
        AGE,
        CONTAINERS.wide(),
        IMAGES.wide(),
        SELECTOR,
    ];

    fn fill_defaults(set: &mut DaemonSet) {
        set_template_generation(set, template_generation(set));
        let spec = &mut set.spec;
        spec.revision_history_limit.get_or_insert(10);
        or(&mut spec.update_strategy.r#type, "RollingUpdate");
        if spec.update_strategy.r#type == "RollingUpdate" {
            let rolling = spec.update_strategy.rolling_update.get_or_insert_default();
            rolling.max_unavailable.get_or_insert(IntOrString::Int(1));
            rolling.max_surge.get_or_insert(IntOrString::Int(0));
        }
        pod::fill_template_defaults(&mut spec.template.spec);
    }

    fn prepare_create(set: &mut DaemonSet) {
        set.status = Default::default();
        pod::drop_disabled(&mut set.spec.template.spec, None);
        set_template_generation(set, template_generation(set).max(1));
    }

    fn prepare_update(set: &mut DaemonSet, old: &DaemonSet, part: Part) {
        if part == Part::Status {
            set.spec = old.spec.clone();
        } else {
            set.status = old.status.clone();
            pod::drop_disabled(&mut set.spec.template.spec, Some(&old.spec.template.spec));
        }
        let changes = i64::from(set.spec.template != old.spec.template);
        set_template_generation(set, template_generation(old).saturating_add(changes));
    }

    fn is_new_generation(set: &DaemonSet, old: &DaemonSet) -> bool {
        set.spec != old.spec
    }

    fn validate(DaemonSet { spec, .. }: &DaemonSet, at: At<'_>) {
        let at = at.field("spec");
        match spec.selector.as_deref() {
            Some(empty) if *empty == LabelSelector::default() => {
                at.field("selector").invalid(empty, "may not be empty")
            }
            Some(selector) => metadata::selector(selector, at.field("selector")),
            None => {}
        }
        template::validate(spec.selector.as_deref(), &spec.template, at.field("template"));
        at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
        at.field("revisionHistoryLimit").not_negative(spec.revision_history_limit.unwrap_or(0));
        validate_strategy(&spec.update_strategy, at.field("updateStrategy"));
    }

    fn validate_update(set: &DaemonSet, old: &DaemonSet, at: At<'_>) {
        at.field("spec.selector").immutable(&set.spec.selector, &old.spec.selector);
    }

    fn validate_status(DaemonSet { status, .. }: &DaemonSet, old: &DaemonSet, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        at.field("currentNumberScheduled").not_negative(status.current_number_scheduled);
        at.field("numberMisscheduled").not_negative(status.number_misscheduled);
        at.field("desiredNumberScheduled").not_negative(status.desired_number_scheduled);
        at.field("numberReady").not_negative(status.number_ready);
        at.field("updatedNumberScheduled").not_negative(status.updated_number_scheduled);
        at.field("numberAvailable").not_negative(status.number_available);
        at.field("numberUnavailable").not_negative(status.number_unavailable);
        validate_collisions(status.collision_count, old.status.collision_count, at);
    }

    fn warnings(set: &DaemonSet, old: Option<&DaemonSet>) -> Vec<String> {
        template::warnings(set, old, &set.spec.template)
    }

    fn row(DaemonSet { metadata, spec, status }: &DaemonSet, now: Timestamp) -> Vec<Value> {
        let head = cells![
            metadata.name,
            status.desired_number_scheduled,
            status.current_number_scheduled,
            status.number_ready,
            status.updated_number_scheduled,
            status.number_available,
            labels_cell(&spec.template.spec.node_selector),
            age(metadata.creation_timestamp, now),
        ];
        [head, template::wide_cells(spec.selector.as_deref(), &spec.template)].concat()
    }
}

fn template_generation(set: &DaemonSet) -> i64 {
    set.metadata.annotations.get(TEMPLATE_GENERATION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn set_template_generation(set: &mut DaemonSet, generation: i64) {
    set.metadata.annotations.insert(TEMPLATE_GENERATION.to_owned(), generation.to_string());
}

fn validate_strategy(strategy: &DaemonSetUpdateStrategy, at: At<'_>) {
    at.one_of(&strategy.r#type, &["OnDelete", "RollingUpdate"]);
    let ("RollingUpdate", Some(rolling)) = (strategy.r#type.as_str(), &strategy.rolling_update) else { return };
    let (unavailable, surge) = (at.field("rollingUpdate.maxUnavailable"), at.field("rollingUpdate.maxSurge"));
    match (
        validate_share(rolling.max_unavailable.as_ref(), unavailable),
        validate_share(rolling.max_surge.as_ref(), surge),
    ) {
        (0, 0) => unavailable.required("may not be 0 when `maxSurge` is 0"),
        (0, _) | (_, 0) => {}
        (_, amount) => surge.invalid(amount, "must be 0 unless `maxUnavailable` is"),
    }
}
