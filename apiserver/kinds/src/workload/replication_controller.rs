//! ReplicationControllers: ReplicaSets with a plainer selector, which may change.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::core::ReplicationController;
use keelson_api::meta::LabelSelector;
use serde_json::Value;

use super::amounts::validate_counts;
use super::replica_set::ReplicaSets;
use super::template::{self, wide_cells};
use crate::scale::{self, Scalable};
use crate::table::{Column, age, cells};
use crate::{At, Info, Part, Strategy, View, pod};

fn selector(controller: &ReplicationController) -> LabelSelector {
    LabelSelector { match_labels: controller.spec.selector.clone(), ..LabelSelector::default() }
}

impl Scalable for ReplicationController {
    fn size(&self) -> (Option<i32>, i32, Option<Cow<'_, LabelSelector>>) {
        (self.spec.replicas, self.status.replicas, Some(Cow::Owned(selector(self))))
    }

    fn resize(&mut self, replicas: i32) {
        self.spec.replicas = Some(replicas);
    }
}

pub(super) struct ReplicationControllers;

impl Strategy for ReplicationControllers {
    type Object = ReplicationController;
    const INFO: Info =
        Info { short_names: &["rc"], folder: Some("controllers"), orphans_by_default: true, ..ReplicaSets::INFO };
    const COLUMNS: &'static [Column] = ReplicaSets::COLUMNS;

    fn views() -> Vec<Arc<dyn View>> {
        vec![scale::view::<ReplicationController>()]
    }

    fn fill_defaults(ReplicationController { metadata, spec, .. }: &mut ReplicationController) {
        spec.replicas.get_or_insert(1);
        let Some(template) = &mut spec.template else { return };
        for labels in [&mut spec.selector, &mut metadata.labels].into_iter().filter(|labels| labels.is_empty()) {
            labels.clone_from(&template.metadata.labels);
        }
        pod::fill_template_defaults(&mut template.spec);
    }

    fn prepare_create(controller: &mut ReplicationController) {
        controller.status = Default::default();
        controller.spec.template.iter_mut().for_each(|pods| pod::drop_disabled(&mut pods.spec, None));
    }

    fn prepare_update(controller: &mut ReplicationController, old: &ReplicationController, part: Part) {
        if part == Part::Status {
            return controller.spec.clone_from(&old.spec);
        }
        controller.status = old.status.clone();
        if let Some(pods) = &mut controller.spec.template {
            pod::drop_disabled(&mut pods.spec, old.spec.template.as_ref().map(|old| &old.spec));
        }
    }

    fn is_new_generation(controller: &ReplicationController, old: &ReplicationController) -> bool {
        controller.spec != old.spec
    }

    fn validate(ReplicationController { spec, .. }: &ReplicationController, at: At<'_>) {
        let at = at.field("spec");
        at.field("replicas").not_negative(spec.replicas.unwrap_or(1));
        at.field("minReadySeconds").not_negative(spec.min_ready_seconds);
        if spec.selector.is_empty() {
            at.field("selector").required("");
        }
        let at = at.field("template");
        let Some(pods) = &spec.template else { return at.required("") };
        let labels = &pods.metadata.labels;
        if spec.selector.iter().any(|(key, value)| labels.get(key) != Some(value)) {
            at.field("metadata.labels").invalid(labels, "`selector` does not match template `labels`");
        }
        pod::validate_template(pods, at);
        template::validate_lasting(pods, at);
    }

    fn validate_status(ReplicationController { status, .. }: &ReplicationController, _: &Self::Object, at: At<'_>) {
        let at = at.field("status");
        at.field("observedGeneration").not_negative(status.observed_generation);
        let other = ("fullyLabeledReplicas", status.fully_labeled_replicas);
        validate_counts(status.replicas, status.ready_replicas, status.available_replicas, &[other], at);
    }

    fn warnings(controller: &ReplicationController, old: Option<&ReplicationController>) -> Vec<String> {
        controller.spec.template.iter().flat_map(|pods| template::warnings_with_name(controller, old, pods)).collect()
    }

    fn fields(controller: &ReplicationController) -> Vec<String> {
        vec![controller.status.replicas.to_string()]
    }

    fn row(controller: &ReplicationController, now: Timestamp) -> Vec<Value> {
        let ReplicationController { metadata, spec, status } = controller;
        let age = age(metadata.creation_timestamp, now);
        let head = cells![metadata.name, spec.replicas.unwrap_or(1), status.replicas, status.ready_replicas, age];
        [head, wide_cells(Some(&selector(controller)), &spec.template.clone().unwrap_or_default())].concat()
    }
}
