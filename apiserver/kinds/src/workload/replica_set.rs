//! ReplicaSets.

use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::apps::ReplicaSet;
use serde_json::Value;

use super::amounts::validate_counts;
use super::template::{self, CONTAINERS, IMAGES, SELECTOR};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, View, pod, scale};

pub(super) struct ReplicaSets;

impl Strategy for ReplicaSets {
    type Object = ReplicaSet;
    const INFO: Info = Info { short_names: &["rs"], fields: &["status.replicas"], ..super::INFO };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::number("Desired", "The pods that are wanted."),
        Column::number("Current", "The pods that exist."),
        Column::number("Ready", "The pods that are ready."),
        AGE,
        CONTAINERS.wide(),
        IMAGES.wide(),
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
        pod::drop_disabled(&mut set.spec.template.spec, None);
    }

    fn prepare_update(set: &mut ReplicaSet, old: &ReplicaSet, part: Part) {
        if part == Part::Status {
            set.spec = old.spec.clone();
            // Its feature gate is off.
            set.status.terminating_replicas.take_if(|_| old.status.terminating_replicas.is_none());
        } else {
            set.status = old.status.clone();
            pod::drop_disabled(&mut set.spec.template.spec, Some(&old.spec.template.spec));
        }
    }

    fn is_new_generation(set: &ReplicaSet, old: &ReplicaSet) -> bool {
        set.spec != old.spec
    }

    fn validate(ReplicaSet { spec, .. }: &ReplicaSet, at: At<'_>) {
        let at = at.field("spec");
        at.field("replicas").not_negative(spec.replicas.unwrap_or(1));
        at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
        if template::validate_selector(spec.selector.as_deref(), at.field("selector")) {
            template::validate(spec.selector.as_deref(), &spec.template, at.field("template"));
        }
    }

    fn validate_update(set: &ReplicaSet, old: &ReplicaSet, at: At<'_>) {
        at.field("spec.selector").immutable(&set.spec.selector, &old.spec.selector);
    }

    fn validate_status(ReplicaSet { status, .. }: &ReplicaSet, _old: &ReplicaSet, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        let other = ("fullyLabeledReplicas", status.fully_labeled_replicas);
        validate_counts(status.replicas, status.ready_replicas, status.available_replicas, &[other], at);
    }

    fn fields(set: &ReplicaSet) -> Vec<String> {
        vec![set.status.replicas.to_string()]
    }

    fn warnings(set: &ReplicaSet, old: Option<&ReplicaSet>) -> Vec<String> {
        template::warnings_with_name(set, old, &set.spec.template)
    }

    fn row(ReplicaSet { metadata, spec, status }: &ReplicaSet, now: Timestamp) -> Vec<Value> {
        let age = age(metadata.creation_timestamp, now);
        let head = cells![metadata.name, spec.replicas.unwrap_or(1), status.replicas, status.ready_replicas, age];
        [head, template::wide_cells(spec.selector.as_deref(), &spec.template)].concat()
    }
}
