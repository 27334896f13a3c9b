//! The rules for a Service that has its addresses and ports.

use std::collections::HashSet;

use keelson_api::core::{Service, ServiceSpec};
use keelson_api::names;

use super::{has_health_port, is_alias, is_balancer, is_exposed, is_headless, is_on_nodes};
use crate::{At, address, metadata, pod};

const DAY: i64 = 24 * 3600;

pub(super) fn whole(Service { spec, .. }: &Service, at: At<'_>) {
    let at = at.field("spec");
    at.field("type").one_of(&spec.r#type, &["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    at.field("sessionAffinity").one_of(&spec.session_affinity, &["ClientIP", "None"]);
    let timeout = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    if let Some(seconds) = timeout.filter(|_| spec.session_affinity == "ClientIP") {
        at.field("sessionAffinityConfig.clientIP.timeoutSeconds").within(seconds, 1, DAY);
    }
    metadata::labels(&spec.selector, at.field("selector"));
    validate_ports(spec, at.field("ports"));
    validate_reach(spec, at);
    if is_alias(spec) {
        let set = [
            ("clusterIPs", !spec.cluster_ips.is_empty()),
            ("ipFamilies", !spec.ip_families.is_empty()),
            ("ipFamilyPolicy", spec.ip_family_policy.is_some()),
        ];
        at.forbid_set(&set, "may not be set for ExternalName services");
        let name = spec.external_name.strip_suffix('.').unwrap_or(&spec.external_name);
        at.field("externalName").present_and_follows(name, names::dns_subdomain);
    }
    for (field, word, allowed) in [
        ("internalTrafficPolicy", &spec.internal_traffic_policy, &["Cluster", "Local"][..]),
        ("trafficDistribution", &spec.traffic_distribution, &["PreferClose", "PreferSameNode", "PreferSameZone"]),
    ] {
        word.iter().for_each(|word| at.field(field).one_of(word, allowed));
    }
}

fn validate_ports(spec: &ServiceSpec, at: At<'_>) {
    if spec.ports.is_empty() && !is_headless(spec) && !is_alias(spec) {
        at.required("");
    }
    let (mut names, mut ports, mut node_ports) = (HashSet::new(), HashSet::new(), HashSet::new());
    at.each(&spec.ports, |port, at| {
        if !port.name.is_empty() {
            at.field("name").follows(&port.name, names::dns_label);
            at.field("name").unique(&port.name, &mut names);
        } else if spec.ports.len() > 1 {
            at.field("name").required("");
        }
        at.field("port").within(port.port, 1, 65535);
        at.unique((port.port, &port.protocol), &mut ports);
        pod::enumerations(port, at);
        pod::validate_port(&port.target_port, at.field("targetPort"));
        port.app_protocol.iter().for_each(|name| at.field("appProtocol").follows(name, names::qualified_name));
        if port.node_port != 0 {
            at.forbid_set(&[("nodePort", spec.r#type == "ClusterIP")], "may not be used when `type` is 'ClusterIP'");
            at.field("nodePort").unique((port.node_port, &port.protocol), &mut node_ports);
        }
    });
}

/// The fields that say how it is reached from outside.
fn validate_reach(spec: &ServiceSpec, at: At<'_>) {
    if is_on_nodes(spec) && is_headless(spec) {
        at.field("clusterIPs[0]").invalid("None", &format!("may not be set to 'None' for {} services", spec.r#type));
    }
    at.field("externalIPs").each(&spec.external_ips, |text, at| at.follows(text, address::routable_ip));
    let ranges = at.field("LoadBalancerSourceRanges");
    ranges.each(&spec.load_balancer_source_ranges, |range, at| at.follows(range.trim(), address::lenient_cidr));
    if is_balancer(spec) {
        spec.load_balancer_class
            .iter()
            .for_each(|class| at.field("loadBalancerClass").follows(class, names::qualified_name));
    } else {
        let set = [
            ("LoadBalancerSourceRanges", !spec.load_balancer_source_ranges.is_empty()),
            ("allocateLoadBalancerNodePorts", spec.allocate_load_balancer_node_ports.is_some()),
            ("loadBalancerClass", spec.load_balancer_class.is_some()),
        ];
        at.forbid_set(&set, "may only be used when `type` is 'LoadBalancer'");
    }
    let (policy, field) = (&spec.external_traffic_policy, at.field("externalTrafficPolicy"));
    if is_exposed(spec) {
        field.one_of(policy, &["Cluster", "Local"]);
    } else if !policy.is_empty() {
        field.invalid(policy, "may only be set for externally-accessible services");
    }
    match (has_health_port(spec), spec.health_check_node_port) {
        (true, port) => at.field("healthCheckNodePort").within(port, 1, 65535),
        (false, 0) => {}
        (false, port) => {
            at.field("healthCheckNodePort").invalid(port, "needs a LoadBalancer whose externalTrafficPolicy is Local")
        }
    }
}

pub(super) fn change(new: &ServiceSpec, old: &ServiceSpec, at: At<'_>) {
    if is_balancer(new) && is_balancer(old) {
        at.field("loadBalancerClass").immutable(&new.load_balancer_class, &old.load_balancer_class);
    }
    let moves =
        has_health_port(new) && has_health_port(old) && new.health_check_node_port != old.health_check_node_port;
    at.forbid_set(&[("healthCheckNodePort", moves)], "field is immutable");
    if is_alias(new) || is_alias(old) {
        return;
    }
    // A second family may come and go, but what is there stays.
    let keeps = |field, new: &[String], old: &[String]| {
        for (index, (new, _)) in new.iter().zip(old).enumerate().filter(|(_, (new, old))| new != old) {
            at.field(field).index(index).invalid(new, "may not change once set");
        }
    };
    keeps("clusterIPs", &new.cluster_ips, &old.cluster_ips);
    if !is_headless(new) && !is_headless(old) {
        keeps("ipFamilies", &new.ip_families, &old.ip_families);
    }
}

pub(super) fn status(Service { spec, status, .. }: &Service, at: At<'_>) {
    let all = &status.load_balancer.ingress;
    if !is_balancer(spec) && !all.is_empty() {
        return at.forbidden("may only be used when `spec.type` is 'LoadBalancer'");
    }
    at.each(all, |ingress, at| {
        at.field("ip").follows_if_set(&ingress.ip, address::lenient_ip);
        at.field("hostname").follows_if_set(&ingress.hostname, |name| {
            address::no_address(name)?;
            names::dns_subdomain(name)
        });
        match &ingress.ip_mode {
            Some(_) if ingress.ip.is_empty() => {
                at.field("ipMode").forbidden("may not be specified when `ip` is not set")
            }
            Some(mode) => at.field("ipMode").one_of(mode, &["Proxy", "VIP"]),
            None if !ingress.ip.is_empty() => at.field("ipMode").required("must be specified when `ip` is set"),
            None => {}
        }
    });
}
