//! Validation of a container's probes and hooks.

use keelson_api::core::*;
use keelson_api::reflect::Struct;
use keelson_api::{IntOrString, names};

use super::{enumerations, source};
use crate::At;

/// What only a container that lasts may have, and whether this one does.
pub(super) fn stated(container: &Container) -> [(&'static str, bool); 4] {
    [
        ("lifecycle", container.lifecycle.is_some()),
        ("livenessProbe", container.liveness_probe.is_some()),
        ("readinessProbe", container.readiness_probe.is_some()),
        ("startupProbe", container.startup_probe.is_some()),
    ]
}

pub(super) fn validate_all(container: &Container, pod: &PodSpec, at: At<'_>) {
    let probes = [
        ("livenessProbe", &container.liveness_probe),
        ("readinessProbe", &container.readiness_probe),
        ("startupProbe", &container.startup_probe),
    ];
    for (field, probe) in probes {
        probe.iter().for_each(|probe| validate_probe(probe, field != "readinessProbe", pod, at.field(field)));
    }
    if let Some(hooks) = &container.lifecycle {
        for (field, hook) in [("lifecycle.postStart", &hooks.post_start), ("lifecycle.preStop", &hooks.pre_stop)] {
            hook.iter().for_each(|hook| validate_handler(&**hook, pod, at.field(field)));
        }
    }
}

fn validate_probe(probe: &Probe, can_kill: bool, pod: &PodSpec, at: At<'_>) {
    validate_handler(probe, pod, at);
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

fn validate_handler(handler: &dyn Struct, pod: &PodSpec, at: At<'_>) {
    source::exactly_one(handler, "exec httpGet tcpSocket grpc sleep", "handler type", at, |action, at| {
        source::by_type! { action;
            exec: ExecAction => if exec.command.is_empty() { at.field("command").required("") },
            get: HTTPGetAction => validate_get(get, at),
            socket: TCPSocketAction => validate_port(&socket.port, at.field("port")),
            call: GRPCAction => at.field("port").within(call.port, 1, 65535),
            sleep: SleepAction => at.within(sleep.seconds, 0, pod.termination_grace_period_seconds.unwrap_or_default()),
        }
    });
}

fn validate_get(get: &HTTPGetAction, at: At<'_>) {
    validate_port(&get.port, at.field("port"));
    enumerations(get, at);
    for name in get.http_headers.iter().map(|header| &header.name) {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            at.field("httpHeaders").invalid(name, "a header's name consists of letters, digits and '-'");
        }
    }
}

pub(crate) fn validate_port(port: &IntOrString, at: At<'_>) {
    match port {
        IntOrString::Int(number) => at.within(*number, 1, 65535),
        IntOrString::String(name) => at.follows(name, names::port_name),
    }
}
