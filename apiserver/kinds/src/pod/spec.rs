//! Validation of a pod's spec as a whole.

use std::collections::HashSet;

use keelson_api::core::PodSpec;
use keelson_api::names;

use super::{container, enumerations, ip_address, placement, security, volume};
use crate::{At, metadata};

pub(super) fn validate(spec: &PodSpec, at: At<'_>) {
    enumerations(spec, at);
    let mut volumes = HashSet::new();
    at.field("volumes").each(&spec.volumes, |one, at| {
        at.field("name").present_and_follows(&one.name, names::dns_label);
        at.field("name").unique(&one.name, &mut volumes);
        volume::validate(one, at);
    });
    validate_containers(spec, at);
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
    if let Some(os) = &spec.os {
        at.field("os").one_of(&os.name, &["linux", "windows"]);
    }
    if let Some(resources) = &spec.resources {
        container::validate_resources(resources, at.field("resources"));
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

fn validate_containers(spec: &PodSpec, at: At<'_>) {
    if spec.containers.is_empty() {
        at.field("containers").required("");
    }
    if !spec.ephemeral_containers.is_empty() {
        at.field("ephemeralContainers").forbidden("cannot be set here");
    }
    let (mut names, mut host_ports) = (HashSet::new(), HashSet::new());
    at.field("containers").each(&spec.containers, |one, at| {
        at.field("name").unique(&one.name, &mut names);
        container::validate(one, spec, at);
        at.field("ports").each(&one.ports, |port, at| {
            if port.host_port != 0 {
                at.field("hostPort")
                    .unique(format!("{}/{}/{}", port.protocol, port.host_ip, port.host_port), &mut host_ports);
            }
        });
        if one.restart_policy.is_some() {
            at.field("restartPolicy").forbidden("may not be set for non-init containers");
        }
    });
    at.field("initContainers").each(&spec.init_containers, |one, at| {
        at.field("name").unique(&one.name, &mut names);
        container::validate(one, spec, at);
        if let Some(policy) = &one.restart_policy {
            return at.field("restartPolicy").one_of(policy, &["Always"]);
        }
        let for_lasting = [
            ("lifecycle", one.lifecycle.is_some()),
            ("livenessProbe", one.liveness_probe.is_some()),
            ("readinessProbe", one.readiness_probe.is_some()),
            ("startupProbe", one.startup_probe.is_some()),
        ];
        for (field, _) in for_lasting.iter().filter(|(_, is_set)| *is_set) {
            at.field(field).forbidden("may not be set for init containers without restartPolicy=Always");
        }
    });
}

fn validate_dns(spec: &PodSpec, at: At<'_>) {
    at.field("hostname").follows_if_set(&spec.hostname, names::dns_label);
    at.field("subdomain").follows_if_set(&spec.subdomain, names::dns_label);
    at.field("hostAliases").each(&spec.host_aliases, |alias, at| {
        at.field("ip").follows(&alias.ip, ip_address);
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
    at.field("nameservers").each(&config.nameservers, |server, at| at.follows(server, ip_address));
    at.field("searches").each(&config.searches, |domain, at| at.follows(domain, search_domain));
    at.field("options").each(&config.options, |option, at| _ = at.present(&option.name));
}

/// A subdomain that may hold underscores and end in a dot, or the root.
fn search_domain(text: &str) -> Result<(), String> {
    if text == "." { Ok(()) } else { names::dns_subdomain(&text.strip_suffix('.').unwrap_or(text).replace('_', "a")) }
}
