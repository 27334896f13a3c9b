//! Pod templates: those that stand alone, and those that a workload's selector must match.

use jiff::Timestamp;
use keelson_api::core::{Container, PodTemplate, PodTemplateSpec};
use keelson_api::meta::LabelSelector;
use keelson_api::{Object, Selector};
use serde_json::Value;

use crate::table::{Column, NAME, cells, labels_cell, or_none};
use crate::{At, Info, Part, Strategy, metadata, pod};

pub(super) const CONTAINERS: Column = Column::text("Containers", "The names of the template's containers.");
pub(super) const IMAGES: Column = Column::text("Images", "The images of the template's containers.");
pub(super) const SELECTOR: Column = Column::text("Selector", "The labels of its pods.").wide();

pub(super) struct PodTemplates;

impl Strategy for PodTemplates {
    type Object = PodTemplate;
    const INFO: Info = Info { has_generation: true, returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, CONTAINERS, IMAGES, Column::text("Pod Labels", "The pods' labels.")];

    fn fill_defaults(object: &mut PodTemplate) {
        pod::fill_template_defaults(&mut object.template.spec);
    }

    fn prepare_create(object: &mut PodTemplate) {
        pod::drop_disabled(&mut object.template.spec, None);
    }

    fn prepare_update(object: &mut PodTemplate, old: &PodTemplate, _: Part) {
        pod::drop_disabled(&mut object.template.spec, Some(&old.template.spec));
    }

    fn is_new_generation(object: &PodTemplate, old: &PodTemplate) -> bool {
        object.template != old.template
    }

    fn validate(object: &PodTemplate, at: At<'_>) {
        pod::validate_template(&object.template, at.field("template"));
    }

    fn warnings(object: &PodTemplate, old: Option<&PodTemplate>) -> Vec<String> {
        let PodTemplateSpec { metadata, spec } = &object.template;
        if has_news(object, old) { pod::warnings(metadata, spec, "template.") } else { Vec::new() }
    }

    fn row(PodTemplate { metadata, template }: &PodTemplate, _: Timestamp) -> Vec<Value> {
        [cells![metadata.name], container_cells(template), cells![labels_cell(&template.metadata.labels)]].concat()
    }
}

/// Checks a workload's selector, and says whether it can be read. Its template is judged only if so.
pub(super) fn validate_selector(selector: Option<&LabelSelector>, at: At<'_>) -> bool {
    let Some(selector) = selector else {
        at.required("");
        return true;
    };
    let before = at.fault_count();
    metadata::selector(selector, at);
    let is_readable = at.fault_count() == before;
    if !is_readable || *selector == LabelSelector::default() {
        at.invalid(selector, "must be a valid selector, and not an empty one");
    }
    is_readable
}

pub(super) fn validate_match(selector: Option<&LabelSelector>, template: &PodTemplateSpec, at: At<'_>) {
    let labels = &template.metadata.labels;
    if selector.is_none_or(|selector| Selector::try_from(selector).is_ok_and(|selector| !selector.matches(labels))) {
        at.field("metadata.labels").invalid(labels, "`selector` does not match template `labels`");
    }
}

/// The template of pods that run for ever.
pub(super) fn validate_lasting(template: &PodTemplateSpec, at: At<'_>) {
    at.field("spec.restartPolicy").one_of(&template.spec.restart_policy, &["Always"]);
    if template.spec.active_deadline_seconds.is_some() {
        at.field("spec.activeDeadlineSeconds").forbidden("the pods of this kind cannot have a deadline");
    }
}

/// All three checks, for a template whose selector can be read.
pub(super) fn validate(selector: Option<&LabelSelector>, template: &PodTemplateSpec, at: At<'_>) {
    validate_match(selector, template, at);
    pod::validate_template(template, at);
    validate_lasting(template, at);
}

/// Whether the object is new, or its spec is. Nothing else is warned of again.
pub(super) fn has_news<T: Object>(object: &T, old: Option<&T>) -> bool {
    old.is_none_or(|old| old.metadata().generation != object.metadata().generation)
}

/// The warnings for a workload's `spec.template`.
pub(super) fn warnings<T: Object>(object: &T, old: Option<&T>, template: &PodTemplateSpec) -> Vec<String> {
    if has_news(object, old) { pod::warnings(&template.metadata, &template.spec, "spec.template.") } else { Vec::new() }
}

/// The same, for a workload whose name becomes part of its pods' host names.
pub(super) fn warnings_with_name<T: Object>(object: &T, old: Option<&T>, template: &PodTemplateSpec) -> Vec<String> {
    let name = pod::name_warning(object.metadata()).filter(|_| old.is_none());
    name.into_iter().chain(warnings(object, old, template)).collect()
}

pub(super) fn container_cells(template: &PodTemplateSpec) -> Vec<Value> {
    let joined = |part: fn(&Container) -> &str| template.spec.containers.iter().map(part).collect::<Vec<_>>().join(",");
    cells![joined(|container| &container.name), joined(|container| &container.image)]
}

pub(super) fn wide_cells(selector: Option<&LabelSelector>, template: &PodTemplateSpec) -> Vec<Value> {
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok()).unwrap_or_default();
    [container_cells(template), cells![or_none(&selector.to_string())]].concat()
}
