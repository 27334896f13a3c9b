//! Whether the node takes a pod. The scheduler may have been bypassed, or have decided from an older view.

use keelson_api::core::{Node, NodeSelectorRequirement, NodeSelectorTerm, Pod};
use keelson_api::pod::Resources;
use keelson_api::{Quantity, Requirement};
use keelson_proto_cri::PortMapping;

use super::situation::Problem;
use super::unsupported::{self, Treatment};
use crate::config::sandbox::{dotted, host_ports};

/// Each affects only its own pod, and cannot starve the node.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// `others` are the admitted pods that have not finished.
pub fn admit(pod: &Pod, node: &Node, allocatable: &Resources, others: &[&Pod]) -> Result<(), Problem> {
    supported(pod)?;
    placed(pod, node)?;
    fits(pod, allocatable, others)
}

fn supported(pod: &Pod) -> Result<(), Problem> {
    if let Some(os) = pod.spec.os.as_ref().filter(|os| os.name != "linux") {
        return refuse("PodOSNotSupported", format!("it needs {}, and the node runs Linux", os.name));
    }
    if let Some(finding) = unsupported::findings(pod).iter().find(|finding| finding.treatment == Treatment::Refuse) {
        return refuse("UnsupportedField", finding.message());
    }
    for sysctl in pod.spec.security_context.iter().flat_map(|context| &context.sysctls) {
        let name = dotted(&sysctl.name);
        if !SAFE_SYSCTLS.contains(&name.as_str()) {
            return refuse("SysctlForbidden", format!("the sysctl {name:?} is not one of the safe ones"));
        }
        let shared = if name.starts_with("net.") { pod.spec.host_network } else { pod.spec.host_ipc };
        if shared {
            return refuse("SysctlForbidden", format!("the sysctl {name:?} would change the node's own namespace"));
        }
    }
    Ok(())
}

fn placed(pod: &Pod, node: &Node) -> Result<(), Problem> {
    let affinity = pod.spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let selected = pod.spec.node_selector.iter().all(|(key, value)| node.metadata.labels.get(key) == Some(value))
        && required.is_none_or(|any| any.node_selector_terms.iter().any(|term| meets(node, term)));
    if !selected {
        return refuse("NodeAffinity", "the node does not match its node selector or affinity".to_owned());
    }
    match node.spec.taints.iter().find(|taint| taint.effect == "NoExecute" && !pod.spec.tolerates(taint)) {
        Some(taint) => refuse("TaintToleration", format!("it does not tolerate the node's taint {}", taint.key)),
        None => Ok(()),
    }
}

/// An empty term is met by no node. The only field that a term can name is the node's name.
fn meets(node: &Node, term: &NodeSelectorTerm) -> bool {
    let admits = |NodeSelectorRequirement { key, operator, values }: &_, value: Option<&String>| {
        let requirement =
            operator.parse().map(|operator| Requirement { key: key.clone(), operator, values: values.clone() });
        requirement.is_ok_and(|requirement| requirement.admits(value.map(String::as_str)))
    };
    *term != NodeSelectorTerm::default()
        && term.match_expressions.iter().all(|stated| admits(stated, node.metadata.labels.get(&stated.key)))
        && term.match_fields.iter().all(|stated| admits(stated, Some(&node.metadata.name)))
}

fn fits(pod: &Pod, allocatable: &Resources, others: &[&Pod]) -> Result<(), Problem> {
    let needs = |pod: &Pod| pod.spec.requests().into_iter().chain([("pods".to_owned(), Quantity::from_value(1))]);
    let mut used = Resources::new();
    for (name, amount) in others.iter().flat_map(|other| needs(other)) {
        *used.entry(name).or_default() += amount;
    }
    for (name, asked) in needs(pod).filter(|(_, asked)| !asked.is_zero()) {
        let [used, all] = [&used, allocatable].map(|amounts| amounts.get(&name).copied().unwrap_or_default());
        if used + asked > all {
            return refuse(
                &format!("OutOf{name}"),
                format!("it asks for {asked} {name}, and {used} of {all} is in use"),
            );
        }
    }
    match host_ports(pod).find(|port| others.iter().flat_map(|other| host_ports(other)).any(|held| clash(port, &held)))
    {
        Some(port) => refuse("NodePorts", format!("another pod has the host port {}", port.host_port)),
        None => Ok(()),
    }
}

fn clash(a: &PortMapping, b: &PortMapping) -> bool {
    let everywhere = |port: &PortMapping| matches!(port.host_ip.as_str(), "" | "0.0.0.0");
    (a.host_port, a.protocol) == (b.host_port, b.protocol) && (a.host_ip == b.host_ip || everywhere(a) || everywhere(b))
}

fn refuse(reason: &str, why: String) -> Result<(), Problem> {
    Err(Problem::new(reason, format!("Pod was rejected: {why}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn each_refusal_has_its_reason() {
        let taints = json!([{"key": "a", "effect": "NoSchedule"}]);
        let mut node: Node = object(json!({"metadata": {"labels": {"disk": "ssd"}}, "spec": {"taints": taints}}));
        node.status = object(json!({"allocatable": {"cpu": "1", "pods": "2"}}));
        let asking = |requests| json!({"containers": [{"resources": {"requests": requests}}]});
        let port = |port| json!({"containers": [{"ports": [port], "resources": {"requests": {"cpu": "400m"}}}]});
        let affinity = |operator| {
            let terms = json!([{}, {"matchExpressions": [{"key": "disk", "operator": operator}]}]);
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let sysctl = |name| json!({"sysctls": [{"name": name}]});
        let other: Pod = object(json!({"spec": port(json!({"hostPort": 80, "protocol": "TCP"}))}));
        let reason = |spec, node: &Node, others: &[&Pod]| {
            let verdict = admit(&object(json!({"spec": spec})), node, &node.status.allocatable, others);
            verdict.err().map(|problem| problem.reason).unwrap_or_default()
        };
        for (spec, expected) in [
            (asking(json!({"cpu": "600m", "memory": "0"})), ""),
            (asking(json!({"cpu": "601m"})), "OutOfcpu"),
            (asking(json!({"example.com/dongle": "1"})), "OutOfexample.com/dongle"),
            (port(json!({"hostPort": 80, "protocol": "UDP"})), ""),
            (port(json!({"hostPort": 80, "protocol": "TCP", "hostIP": "192.0.2.1"})), "NodePorts"),
            (json!({"nodeSelector": {"disk": "ssd"}}), ""),
            (json!({"nodeSelector": {"disk": "tape"}}), "NodeAffinity"),
            (json!({"securityContext": sysctl("net/ipv4/tcp_syncookies")}), ""),
            (json!({"securityContext": sysctl("net.ipv4.tcp_syncookies"), "hostNetwork": true}), "SysctlForbidden"),
            (json!({"securityContext": sysctl("kernel.msgmax")}), "SysctlForbidden"),
            (affinity("Exists"), ""),
            (affinity("DoesNotExist"), "NodeAffinity"),
            (json!({"hostUsers": false}), "UnsupportedField"),
            (json!({"os": {"name": "windows"}}), "PodOSNotSupported"),
        ] {
            assert_eq!(reason(spec.clone(), &node, &[&other]), expected, "{spec}");
        }
        assert_eq!(reason(json!({}), &node, &[&other, &other]), "OutOfpods");
        node.spec.taints[0].effect = "NoExecute".into();
        assert_eq!(reason(json!({}), &node, &[]), "TaintToleration");
    }
}
