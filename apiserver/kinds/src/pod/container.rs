//! Validation of one container.

use std::collections::HashSet;

use keelson_api::core::{Container, HTTPGetAction, LifecycleHandler, PodSpec, Probe, ResourceRequirements};
use keelson_api::{IntOrString, names};

use super::volume::stays_inside;
use super::{enumerations, environment, exactly_one, security};
use crate::At;

pub(super) fn validate(container: &Container, pod: &PodSpec, at: At<'_>) {
    at.field("name").present_and_follows(&container.name, names::dns_label);
    at.field("image").present(&container.image);
    enumerations(container, at);
    validate_ports(container, pod, at.field("ports"));
    validate_mounts(container, pod, at.field("volumeMounts"));
    validate_resources(&container.resources, at.field("resources"));
    environment::validate(container, at);
    if let Some(context) = &container.security_context {
        security::validate_container(context, at.field("securityContext"));
    }
    let probes = [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    for (field, probe) in probes {
        probe.iter().for_each(|probe| validate_probe(probe, field != "readinessProbe", at.field(field)));
    }
    if let Some(hooks) = &container.lifecycle {
        for (field, hook) in [("lifecycle.postStart", &hooks.post_start), ("lifecycle.preStop", &hooks.pre_stop)] {
            hook.iter().for_each(|hook| validate_hook(hook, pod, at.field(field)));
        }
    }
}

fn validate_ports(container: &Container, pod: &PodSpec, at: At<'_>) {
    let mut seen = HashSet::new();
    at.each(&container.ports, |port, at| {
        if !port.name.is_empty() {
            at.field("name").follows(&port.name, names::port_name);
            at.field("name").unique(&port.name, &mut seen);
        }
        match port.container_port {
            0 => at.field("containerPort").required(""),
            number => at.field("containerPort").within(number, 1, 65535),
        }
        if port.host_port != 0 {
            at.field("hostPort").within(port.host_port, 1, 65535);
            if pod.host_network && port.host_port != port.container_port {
                at.field("hostPort").invalid(port.host_port, "must match `containerPort` when `hostNetwork` is true");
            }
        }
        enumerations(port, at);
    });
}

fn validate_mounts(container: &Container, pod: &PodSpec, at: At<'_>) {
    let privileged = container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true));
    let volumes: HashSet<_> = pod.volumes.iter().map(|volume| &volume.name).collect();
    let mut paths = HashSet::new();
    at.each(&container.volume_mounts, |mount, item| {
        item.field("name").present(&mount.name);
        if !volumes.contains(&mount.name) {
            item.field("name").not_found(&mount.name);
        }
        if item.field("mountPath").present(&mount.mount_path) && !paths.insert(&mount.mount_path) {
            item.field("mountPath").invalid(&mount.mount_path, "must be unique");
        }
        at.field("subPath").follows(&mount.sub_path, stays_inside);
        at.field("subPathExpr").follows(&mount.sub_path_expr, stays_inside);
        if !mount.sub_path.is_empty() && !mount.sub_path_expr.is_empty() {
            item.field("subPathExpr").invalid(&mount.sub_path_expr, "subPathExpr and subPath are mutually exclusive");
        }
        enumerations(mount, at);
        if mount.mount_propagation.as_deref() == Some("Bidirectional") && !privileged {
            at.field("mountPropagation").forbidden("Bidirectional is available only to privileged containers");
        }
    });
}

pub(super) fn validate_resources(resources: &ResourceRequirements, at: At<'_>) {
    // Only these can be promised to more pods than a node can serve at once.
    let is_elastic =
        |name: &str| ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.contains("kubernetes.io/");
    for (field, amounts) in [("limits", &resources.limits), ("requests", &resources.requests)] {
        let at = at.field(field);
        for (name, amount) in amounts {
            at.key(name).follows(name, names::qualified_name);
            if !is_elastic(name) && !name.contains('/') && !name.starts_with("hugepages-") {
                at.key(name).invalid(name, "must be a standard resource for containers, or fully qualified");
            }
            if amount.is_negative() {
                at.key(name).invalid(amount.to_string(), "must be greater than or equal to 0");
            }
            if !is_elastic(name) && name.contains('/') && !amount.is_whole() {
                at.key(name).invalid(amount.to_string(), "must be an integer");
            }
        }
    }
    for (name, request) in &resources.requests {
        let refuse = |detail: String| at.field("requests").invalid(request.to_string(), &detail);
        match (resources.limits.get(name), is_elastic(name)) {
            (Some(limit), true) if request > limit => {
                refuse(format!("must be less than or equal to {name} limit of {limit}"))
            }
            (Some(limit), false) if request != limit => refuse(format!("must be equal to {name} limit of {limit}")),
            (None, false) => {
                at.field("limits").required(&format!("{name} cannot be overcommitted, so it needs a limit"))
            }
            _ => {}
        }
    }
}

fn validate_probe(probe: &Probe, can_kill: bool, at: At<'_>) {
    exactly_one(probe, "handler type", at);
    validate_actions(probe.exec.as_ref().map(|exec| &exec.command), probe.http_get.as_deref(), at);
    probe.tcp_socket.iter().for_each(|socket| validate_port(&socket.port, at.field("tcpSocket.port")));
    probe.grpc.iter().for_each(|call| at.field("grpc.port").within(call.port, 1, 65535));
    at.field("initialDelaySeconds").not_negative(probe.initial_delay_seconds);
    at.field("timeoutSeconds").not_negative(probe.timeout_seconds);
    at.field("periodSeconds").not_negative(probe.period_seconds);
    at.field("successThreshold").not_negative(probe.success_threshold);
    at.field("failureThreshold").not_negative(probe.failure_threshold);
    if can_kill && probe.success_threshold != 1 {
        at.field("successThreshold").invalid(probe.success_threshold, "must be 1");
    }
    let grace = at.field("terminationGracePeriodSeconds");
    match probe.termination_grace_period_seconds {
        Some(seconds) if !can_kill => grace.invalid(seconds, "must not be set for readinessProbes"),
        Some(seconds @ ..=0) => grace.invalid(seconds, "must be greater than 0"),
        _ => {}
    }
}

fn validate_hook(hook: &LifecycleHandler, pod: &PodSpec, at: At<'_>) {
    exactly_one(hook, "handler type", at);
    validate_actions(hook.exec.as_ref().map(|exec| &exec.command), hook.http_get.as_deref(), at);
    if let Some(sleep) = &hook.sleep {
        at.field("sleep").within(sleep.seconds, 0, pod.termination_grace_period_seconds.unwrap_or_default());
    }
}

fn validate_actions(command: Option<&Vec<String>>, get: Option<&HTTPGetAction>, at: At<'_>) {
    if command.is_some_and(Vec::is_empty) {
        at.field("exec.command").required("");
    }
    let (Some(get), at) = (get, at.field("httpGet")) else { return };
    validate_port(&get.port, at.field("port"));
    enumerations(get, at);
    for name in get.http_headers.iter().map(|header| &header.name) {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            at.field("httpHeaders").invalid(name, "a header's name consists of letters, digits and '-'");
        }
    }
}

fn validate_port(port: &IntOrString, at: At<'_>) {
    match port {
        IntOrString::Int(number) => at.within(*number, 1, 65535),
        IntOrString::String(name) => at.follows(name, names::port_name),
    }
}
