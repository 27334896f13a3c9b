//! Pods, and the templates that workloads make them from.

mod amounts;
mod container;
mod defaults;
mod environment;
mod mounts;
mod placement;
mod probe;
mod row;
mod security;
pub(crate) mod source;
mod spec;
mod status;
mod update;
mod volume;
mod warnings;
mod windows;

use jiff::Timestamp;
use keelson_api::Time;
use keelson_api::core::{Pod, PodCondition, PodStatus, PodTemplateSpec};
use keelson_api::meta::ObjectMeta;
use keelson_api::pod::MIRROR;
use keelson_api::reflect::{Struct, View};
use serde_json::Value;

pub(crate) use defaults::{drop_disabled, fill_part_defaults, fill_template_defaults, reconcile_first};
pub(crate) use placement::{node_selector, toleration};
pub(crate) use probe::validate_port;
pub(crate) use update::copy_node_choice;
pub(crate) use warnings::{label_successor, label_warning, name_warning, warnings};

use crate::table::Column;
use crate::{At, Info, Part, Strategy, metadata};

pub(crate) struct Pods;

impl Strategy for Pods {
    type Object = Pod;
    const INFO: Info = Info {
        short_names: &["po"],
        categories: &["all"],
        parts: &[Part::Status, Part::Resize, Part::EphemeralContainers],
        fields: &[
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ],
        has_generation: true,
        returns_deleted: true,
        ..Info::PLAIN
    };
    const COLUMNS: &'static [Column] = row::COLUMNS;

    fn fill_defaults(pod: &mut Pod) {
        defaults::fill_pod_defaults(pod);
    }

    fn prepare_create(pod: &mut Pod) {
        drop_disabled(&mut pod.spec, None);
        placement::bind_label_keys(pod);
        security::adopt_app_armor_annotations(pod);
        let qos_class = pod.spec.qos().as_str().to_owned();
        pod.status = PodStatus { phase: "Pending".to_owned(), qos_class, ..PodStatus::default() };
        if !pod.spec.scheduling_gates.is_empty() {
            let gated = PodCondition {
                r#type: "PodScheduled".to_owned(),
                status: "False".to_owned(),
                reason: "SchedulingGated".to_owned(),
                message: "The pod waits for its scheduling gates to be removed".to_owned(),
                ..PodCondition::default()
            };
            pod.status.set_condition(gated, Time::now());
        }
    }

    fn prepare_update(pod: &mut Pod, old: &Pod, part: Part) {
        match part {
            Part::Status => status::prepare(pod, old),
            Part::Resize | Part::EphemeralContainers => update::keep_all_but(part, pod, old),
            _ => pod.status = old.status.clone(),
        }
        drop_disabled(&mut pod.spec, Some(&old.spec));
    }

    fn is_new_generation(pod: &Pod, old: &Pod) -> bool {
        pod.spec != old.spec
    }

    fn validate(pod: &Pod, at: At<'_>) {
        validate_whole(pod, at);
        at.forbid_set(
            &[("spec.ephemeralContainers", !pod.spec.ephemeral_containers.is_empty())],
            "cannot be set on create",
        );
        if !pod.spec.node_name.is_empty() && !pod.spec.scheduling_gates.is_empty() {
            at.field("spec.nodeName").forbidden("cannot be set until all schedulingGates have been cleared");
        }
    }

    fn validate_change(pod: &Pod, old: &Pod, part: Part, at: At<'_>) {
        if part == Part::Status {
            return status::validate(pod, old, at.field("status"));
        }
        validate_whole(pod, at);
        match part {
            Part::Resize => update::validate_resize(&pod.spec, old, at),
            Part::EphemeralContainers => update::validate_ephemeral(&pod.spec, &old.spec, at.field("spec")),
            _ => update::validate(&pod.spec, &old.spec, at.field("spec")),
        }
    }

    /// Little in a pod can change, so it hears of its oddities once.
    fn warnings(pod: &Pod, old: Option<&Pod>) -> Vec<String> {
        let all = || name_warning(&pod.metadata).into_iter().chain(warnings(&pod.metadata, &pod.spec, "")).collect();
        if old.is_none() { all() } else { Vec::new() }
    }

    /// Nothing needs to stop in a pod that has no node, or has finished.
    fn grace_period(pod: &Pod, requested: Option<i64>) -> Option<i64> {
        let runs = !pod.spec.node_name.is_empty() && !pod.is_finished();
        Some(requested.or(pod.spec.termination_grace_period_seconds).filter(|_| runs).unwrap_or(0))
    }

    fn fields(Pod { spec, status, .. }: &Pod) -> Vec<String> {
        let host_network = spec.host_network.to_string();
        let of_spec =
            [&spec.node_name, &spec.restart_policy, &spec.scheduler_name, &spec.service_account_name, &host_network];
        of_spec.into_iter().chain([&status.phase, &status.pod_ip, &status.nominated_node_name]).cloned().collect()
    }

    fn row(pod: &Pod, now: Timestamp) -> Vec<Value> {
        row::row(pod, now)
    }
}

fn validate_whole(Pod { metadata, spec, .. }: &Pod, at: At<'_>) {
    validate_annotations(metadata, &spec.node_name, at.field("metadata.annotations"));
    let at = at.field("spec");
    spec::validate(spec, &metadata.name, at);
    // A template may leave these to whatever makes pods of it.
    for (field, containers) in [("containers", &spec.containers), ("initContainers", &spec.init_containers)] {
        at.field(field).each(containers, |container, at| {
            if container.image != container.image.trim() {
                at.field("image").invalid(&container.image, "must not have leading or trailing whitespace");
            }
        });
    }
    at.field("volumes").each(&spec.volumes, |volume, at| {
        at.field("projected.sources").each(
            volume.projected.as_ref().map_or(&[][..], |all| &all.sources),
            |source, at| {
                let lacks_account = source.service_account_token.is_some() && spec.service_account_name.is_empty();
                at.forbid_set(&[("serviceAccountToken", lacks_account)], "needs serviceAccountName");
            },
        );
    });
}

pub(crate) fn validate_template(PodTemplateSpec { metadata: own, spec }: &PodTemplateSpec, at: At<'_>) {
    metadata::labels(&own.labels, at.field("labels"));
    metadata::annotations(&own.annotations, at.field("annotations"));
    validate_annotations(own, &spec.node_name, at.field("annotations"));
    spec::validate(spec, "", at.field("spec"));
    at.forbid_set(&[("spec.ephemeralContainers", !spec.ephemeral_containers.is_empty())], "not allowed in a template");
}

fn validate_annotations(metadata: &ObjectMeta, node: &str, at: At<'_>) {
    for (key, value) in &metadata.annotations {
        match key.as_str() {
            MIRROR if node.is_empty() => at.key(key).invalid(value, "needs spec.nodeName"),
            "controller.kubernetes.io/pod-deletion-cost"
                if !value.parse::<i32>().is_ok_and(|cost| cost.to_string() == *value) =>
            {
                at.key(key).invalid(value, "must be a 32-bit integer");
            }
            _ => {}
        }
    }
}

/// The alternatives that are set, in a struct whose optional struct fields exclude one another.
pub(crate) fn chosen(union: &dyn Struct) -> impl Iterator<Item = (&'static str, &dyn Struct)> {
    let fields = union.describe().fields.iter().enumerate().filter(|(_, field)| field.optional);
    fields.filter_map(|(index, field)| match union.field(index).view() {
        View::Struct(inner) => Some((field.name, inner)),
        _ => None,
    })
}

/// Checks each text field of `value` whose schema lists its values.
pub(crate) fn enumerations(value: &dyn Struct, at: At<'_>) {
    for (index, field) in value.describe().fields.iter().enumerate().filter(|(_, field)| !field.values.is_empty()) {
        if let View::String(text) = value.field(index).view()
            && (field.optional || !text.is_empty())
        {
            at.field(field.name).one_of(text, field.values);
        }
    }
}

#[cfg(test)]
mod tests;
