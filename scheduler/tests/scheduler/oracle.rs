//! The filters, evaluated naively from the objects themselves. It shares no code with the plugins.

use std::collections::BTreeMap;

use keelson_api::Selector;
use keelson_api::core::{Node, Pod, PodAffinityTerm, TopologySpreadConstraint};
use keelson_api::meta::LabelSelector;

/// The placed pods, each with its node.
pub type Placed<'a> = [(&'a Pod, &'a Node)];

pub fn fits(pod: &Pod, node: &Node, nodes: &[&Node], placed: &Placed<'_>) -> bool {
    let here = Vec::from_iter(placed.iter().filter(|(_, at)| at.metadata.name == node.metadata.name).map(|it| it.0));
    let asks = |pod: &Pod, name| pod.spec.containers[0].resources.requests.get(name).map_or(0, |it| it.milli_value());
    let has_room = |name| {
        let sum: i64 = here.iter().map(|other| asks(other, name)).sum();
        asks(pod, name) == 0 || sum + asks(pod, name) <= node.status.allocatable[name].milli_value()
    };
    let has_port = |pod: &Pod| pod.spec.containers[0].ports.iter().any(|port| port.host_port > 0);
    let mut hard = pod.spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == "DoNotSchedule");
    (here.len() as i64) < node.status.allocatable["pods"].value()
        && ["cpu", "memory"].into_iter().all(has_room)
        && !(has_port(pod) && here.iter().any(|other| has_port(other)))
        && !node.spec.unschedulable
        && is_tolerated(pod, node)
        && is_selected(pod, node)
        && hard.all(|constraint| is_spread(constraint, pod, node, nodes, placed))
        && has_company(pod, node, placed)
        && placed.iter().all(|(other, at)| !shuns(pod, node, other, at) && !shuns(other, at, pod, node))
}

fn is_tolerated(pod: &Pod, node: &Node) -> bool {
    !pod.spec.tolerations.is_empty() || node.spec.taints.iter().all(|taint| taint.effect == "PreferNoSchedule")
}

fn is_selected(pod: &Pod, node: &Node) -> bool {
    pod.spec.node_selector.iter().all(|(key, value)| node.metadata.label(key) == Some(value))
}

fn matches(selector: &Option<Box<LabelSelector>>, pod: &Pod) -> bool {
    selector.as_deref().is_some_and(|it| Selector::try_from(it).unwrap().matches(&pod.metadata.labels))
}

fn selects(term: &PodAffinityTerm, holder: &Pod, pod: &Pod) -> bool {
    // The only namespace selector in these tests is the empty one.
    let is_in_scope = term.namespace_selector.is_some() || holder.metadata.namespace == pod.metadata.namespace;
    is_in_scope && matches(&term.label_selector, pod)
}

fn share(key: &str, one: &Node, other: &Node) -> bool {
    one.metadata.label(key).is_some_and(|value| other.metadata.label(key) == Some(value))
}

fn shuns(holder: &Pod, at: &Node, pod: &Pod, node: &Node) -> bool {
    let rules = holder.spec.affinity.iter().filter_map(|it| it.pod_anti_affinity.as_deref());
    let mut terms = rules.flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
    terms.any(|term| selects(term, holder, pod) && share(&term.topology_key, at, node))
}

fn has_company(pod: &Pod, node: &Node, placed: &Placed<'_>) -> bool {
    let rules = pod.spec.affinity.iter().filter_map(|it| it.pod_affinity.as_deref());
    let terms = Vec::from_iter(rules.flat_map(|it| &it.required_during_scheduling_ignored_during_execution));
    let is_company = |other: &Pod| terms.iter().all(|term| selects(term, pod, other));
    let company = Vec::from_iter(placed.iter().filter(|(other, _)| is_company(other)).map(|it| it.1));
    let has_key = |term: &&PodAffinityTerm, node: &Node| node.metadata.label(&term.topology_key).is_some();
    let is_first = is_company(pod) && !company.iter().any(|at| terms.iter().any(|term| has_key(term, at)));
    terms
        .iter()
        .all(|term| has_key(term, node) && (is_first || company.iter().any(|at| share(&term.topology_key, at, node))))
}

fn is_spread(stated: &TopologySpreadConstraint, pod: &Pod, node: &Node, nodes: &[&Node], placed: &Placed<'_>) -> bool {
    let Some(own) = node.metadata.label(&stated.topology_key) else { return false };
    let hard = pod.spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == "DoNotSchedule");
    let counts = |node: &&&Node| {
        hard.clone().all(|it| node.metadata.label(&it.topology_key).is_some())
            && (stated.node_affinity_policy.as_deref() == Some("Ignore") || is_selected(pod, node))
            && (stated.node_taints_policy.as_deref() != Some("Honor") || is_tolerated(pod, node))
    };
    let mut domains = BTreeMap::<_, i32>::new();
    for node in nodes.iter().filter(counts) {
        let there = placed.iter().filter(|(_, at)| at.metadata.name == node.metadata.name).map(|it| it.0);
        let staying = there.filter(|it| it.metadata.namespace == pod.metadata.namespace && !it.metadata.is_deleting());
        *domains.entry(node.metadata.label(&stated.topology_key).unwrap()).or_default() +=
            staying.filter(|other| matches(&stated.label_selector, other)).count() as i32;
    }
    let has_enough = domains.len() as i32 >= stated.min_domains.unwrap_or(1);
    let least = domains.values().min().copied().filter(|_| has_enough).unwrap_or(0);
    domains.get(own).unwrap_or(&0) + i32::from(matches(&stated.label_selector, pod)) - least <= stated.max_skew
}
