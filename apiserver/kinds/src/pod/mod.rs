//! Pods, and the templates that workloads make them from.

mod container;
mod defaults;
mod environment;
mod placement;
mod row;
mod security;
mod spec;
mod update;
mod volume;

use std::net::IpAddr;

use jiff::Timestamp;
use keelson_api::Time;
use keelson_api::core::{Pod, PodCondition, PodStatus, PodTemplateSpec};
use keelson_api::reflect::{Struct, View};
use serde_json::Value;

pub(crate) use defaults::{fill_template_defaults, reconcile_first};

use crate::strategy::or;
use crate::table::Column;
use crate::{At, Info, Part, Strategy, metadata};

pub(crate) struct Pods;

impl Strategy for Pods {
    type Object = Pod;
    const INFO: Info = Info {
        short_names: &["po"],
        categories: &["all"],
        parts: &[Part::Status],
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
        if part != Part::Status {
            pod.status = old.status.clone();
            return;
        }
        pod.spec = old.spec.clone();
        pod.metadata.owner_references = old.metadata.owner_references.clone();
        or(&mut pod.status.qos_class, &old.status.qos_class);
    }

    fn is_new_generation(pod: &Pod, old: &Pod) -> bool {
        pod.spec != old.spec
    }

    fn validate(pod: &Pod, at: At<'_>) {
        let at = at.field("spec");
        spec::validate(&pod.spec, at);
        for (field, containers) in [("containers", &pod.spec.containers), ("initContainers", &pod.spec.init_containers)]
        {
            at.field(field).each(containers, |container, at| {
                if container.image != container.image.trim() {
                    at.field("image").invalid(&container.image, "must not have leading or trailing whitespace");
                }
            });
        }
        if !pod.spec.node_name.is_empty() && !pod.spec.scheduling_gates.is_empty() {
            at.field("nodeName").forbidden("cannot be set until all schedulingGates have been cleared");
        }
    }

    fn validate_update(pod: &Pod, old: &Pod, at: At<'_>) {
        update::validate(&pod.spec, &old.spec, at.field("spec"));
    }

    fn validate_status(pod: &Pod, old: &Pod, at: At<'_>) {
        let at = at.field("status");
        at.field("qosClass").immutable(&pod.status.qos_class, &old.status.qos_class);
        at.field("observedGeneration").not_negative(pod.status.observed_generation);
        at.field("podIPs").each(&pod.status.pod_ips, |address, at| at.follows(&address.ip, ip_address));
        at.field("hostIPs").each(&pod.status.host_ips, |address, at| at.follows(&address.ip, ip_address));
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

pub(crate) fn validate_template(template: &PodTemplateSpec, at: At<'_>) {
    metadata::labels(&template.metadata.labels, at.field("labels"));
    metadata::annotations(&template.metadata.annotations, at.field("annotations"));
    spec::validate(&template.spec, at.field("spec"));
}

fn ip_address(text: &str) -> Result<(), String> {
    text.parse::<IpAddr>().map(drop).map_err(|_| "must be a valid IP address, such as 10.9.8.7".to_owned())
}

/// The alternatives that are set, in a struct whose optional struct fields exclude one another.
fn chosen(union: &dyn Struct) -> Vec<&'static str> {
    let fields = union.describe().fields.iter().enumerate();
    let set = fields.filter(|(index, field)| field.optional && matches!(union.field(*index).view(), View::Struct(_)));
    set.map(|(_, field)| field.name).collect()
}

/// Checks that such a struct has exactly one alternative set.
fn exactly_one(union: &dyn Struct, what: &str, at: At<'_>) {
    match chosen(union).as_slice() {
        [] => at.required(&format!("must specify a {what}")),
        [_, extra @ ..] => {
            extra.iter().for_each(|name| at.field(name).forbidden(&format!("may not specify more than 1 {what}")))
        }
    }
}

/// Checks each text field of `value` whose schema lists its values.
fn enumerations(value: &dyn Struct, at: At<'_>) {
    for (index, field) in value.describe().fields.iter().enumerate().filter(|(_, field)| !field.values.is_empty()) {
        if let View::String(text) = value.field(index).view()
            && (field.optional || !text.is_empty())
        {
            at.field(field.name).one_of(text, field.values);
        }
    }
}
