//! Validation of a pod's spec as a whole.

use std::collections::HashSet;

use keelson_api::core::{Container, EphemeralContainer, PodSpec};
use keelson_api::{Message, names};

use super::container::Setting;
use super::{amounts, container, enumerations, placement, probe, security, volume, windows};
use crate::address::lenient_ip;
use crate::{At, metadata};

/// A template has no `pod_name`.
pub(super) fn validate(spec: &PodSpec, pod_name: &str, at: At<'_>) {
    enumerations(spec, at);
    let volumes = volume::validate_all(&spec.volumes, pod_name, at.field("volumes"));
    validate_containers(Setting { pod: spec, volumes: &volumes }, at);
    amounts::validate_pod(spec, at);
    windows::validate(spec, at);
    validate_dns(spec, at);
    placement::validate(spec, at);
    security::validate_pod(spec, at);
    metadata::labels(&spec.node_selector, at.field("nodeSelector"));

    at.field("serviceAccountName").follows_if_set(&spec.service_account_name, names::dns_subdomain);
    at.field("nodeName").follows_if_set(&spec.node_name, names::dns_subdomain);
    at.field("priorityClassName").follows_if_set(&spec.priority_class_name, names::dns_subdomain);
    if let Some(class) = &spec.runtime_class_name {
        at.field("runtimeClassName").follows(class, names::dns_subdomain);
    }
    if let Some(seconds) = spec.active_deadline_seconds {
        at.field("activeDeadlineSeconds").within(seconds, 1, i32::MAX.into());
    }
    at.field("readinessGates").each(&spec.readiness_gates, |gate, at| {
        at.field("conditionType").follows(&gate.condition_type, names::qualified_name);
    });
    let mut gates = HashSet::new();
    at.field("schedulingGates").each(&spec.scheduling_gates, |gate, at| {
        at.follows(&gate.name, names::qualified_name);
        at.unique(&gate.name, &mut gates);
    });
}

fn validate_containers(setting: Setting<'_>, at: At<'_>) {
    let spec = setting.pod;
    if spec.containers.is_empty() {
        at.field("containers").required("");
    }
    let (mut names, mut host_ports) = (HashSet::new(), HashSet::new());
    at.field("containers").each(&spec.containers, |one, at| {
        at.field("name").unique(&one.name, &mut names);
        container::validate(one, setting, at);
        container::claim_host_ports(one, &mut host_ports, at);
        probe::validate_all(one, spec, at);
        at.forbid_set(&[("restartPolicy", one.restart_policy.is_some())], "may not be set for non-init containers");
        at.field("ports").each(&one.ports, |port, at| {
            if spec.host_network && ![0, port.container_port].contains(&port.host_port) {
                at.field("hostPort").invalid(port.host_port, "must match `containerPort` when `hostNetwork` is true");
            }
        });
    });
    at.field("initContainers").each(&spec.init_containers, |one, at| {
        at.field("name").unique(&one.name, &mut names);
        container::validate(one, setting, at);
        container::claim_host_ports(one, &mut HashSet::new(), at);
        one.restart_policy.iter().for_each(|policy| at.field("restartPolicy").one_of(policy, &["Always"]));
        if one.is_sidecar() {
            return probe::validate_all(one, spec, at);
        }
        at.forbid_set(&probe::stated(one), "may not be set for init containers without restartPolicy=Always");
        if !one.resize_policy.is_empty() {
            at.field("resizePolicy").invalid(&one.resize_policy, "must not be set for non-sidecar init containers");
        }
    });
    at.field("ephemeralContainers").each(&spec.ephemeral_containers, |one, at| {
        at.field("name").unique(&one.name, &mut names);
        validate_ephemeral(one, setting, at);
    });
}

/// It gets no resources, and nothing waits for it.
fn validate_ephemeral(ephemeral: &EphemeralContainer, setting: Setting<'_>, at: At<'_>) {
    let (one, target) =
        (Container::from_value(&ephemeral.to_value()).unwrap_or_default(), &ephemeral.target_container_name);
    container::validate(&one, setting, at);
    if !target.is_empty() && setting.pod.all_containers().all(|other| other.name != *target) {
        at.field("targetContainerName").not_found(target);
    }
    let detail = "cannot be set for an Ephemeral Container";
    at.forbid_set(&probe::stated(&one), detail);
    let others = [
        ("ports", !one.ports.is_empty()),
        ("resources", one.resources != Default::default()),
        ("resizePolicy", !one.resize_policy.is_empty()),
        ("restartPolicy", one.restart_policy.is_some()),
    ];
    at.forbid_set(&others, detail);
    at.field("volumeMounts").each(&one.volume_mounts, |mount, at| {
        at.forbid_set(
            &[("subPath", !mount.sub_path.is_empty()), ("subPathExpr", !mount.sub_path_expr.is_empty())],
            detail,
        );
    });
}

fn validate_dns(spec: &PodSpec, at: At<'_>) {
    at.field("hostname").follows_if_set(&spec.hostname, names::dns_label);
    at.field("subdomain").follows_if_set(&spec.subdomain, names::dns_label);
    at.field("hostAliases").each(&spec.host_aliases, |alias, at| {
        at.field("ip").follows(&alias.ip, lenient_ip);
        at.field("hostnames").each(&alias.hostnames, |name, at| at.follows(name, names::dns_subdomain));
    });

    let at = at.field("dnsConfig");
    let Some(config) = &spec.dns_config else {
        if spec.dns_policy == "None" {
            at.required("must provide `dnsConfig` when `dnsPolicy` is None");
        }
        return;
    };
    if spec.dns_policy == "None" && config.nameservers.is_empty() {
        at.field("nameservers").required("must provide at least one DNS nameserver when `dnsPolicy` is None");
    }
    for (field, values, most) in [("nameservers", &config.nameservers, 3), ("searches", &config.searches, 32)] {
        if values.len() > most {
            at.field(field).invalid(values, &format!("must not have more than {most} entries"));
        }
    }
    if config.searches.join(" ").len() > 2048 {
        at.field("searches").invalid(&config.searches, "must not have more than 2048 characters in all");
    }
    at.field("nameservers").each(&config.nameservers, |server, at| at.follows(server, lenient_ip));
    at.field("searches").each(&config.searches, |domain, at| at.follows(domain, search_domain));
    at.field("options").each(&config.options, |option, at| _ = at.present(&option.name));
}

/// A subdomain whose labels may hold underscores and start with one, and which may end in a dot; or the root.
fn search_domain(text: &str) -> Result<(), String> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let plain: Vec<_> = labels.map(|label| label.strip_prefix('_').unwrap_or(label).replace('_', "-")).collect();
    if text == "." { Ok(()) } else { names::dns_subdomain(&plain.join(".")) }
}
