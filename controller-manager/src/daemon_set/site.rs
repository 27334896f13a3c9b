//! A DaemonSet on one node: whether it belongs there, and which pods it has there.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::apps::DaemonSet;
use keelson_api::core::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, Taint, Toleration};

use crate::history::REVISION_LABEL;
use crate::pods;

/// A daemon stays on a node that is unwell or cordoned.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];
const NAME_FIELD: &str = "metadata.name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Wanted,
    /// A pod that is there may stay, and none is added.
    Tolerated,
    Unwanted,
}

pub struct Site<'a> {
    pub node: &'a str,
    pub standing: Standing,
    /// Without those that have ended and are being deleted.
    pub pods: Vec<&'a Arc<Pod>>,
}

/// The pod that each node gets, before it is tied to one.
pub fn model(set: &DaemonSet, hash: &str) -> Pod {
    let mut pod = pods::from_template(set, &set.spec.template);
    pod.metadata.labels.insert(REVISION_LABEL.to_owned(), hash.to_owned());
    let generation = set.metadata.annotation("deprecated.daemonset.template.generation");
    pod.metadata.labels.extend(generation.map(|number| ("pod-template-generation".to_owned(), number.to_owned())));
    let without_network = pod.spec.host_network.then_some(("network-unavailable", "NoSchedule"));
    for (name, effect) in TOLERATED.into_iter().chain(without_network) {
        let (key, operator) = (format!("node.kubernetes.io/{name}"), "Exists".to_owned());
        let always = Toleration { key, operator, effect: effect.to_owned(), ..Toleration::default() };
        pod.spec.tolerations.retain(|own| Toleration { toleration_seconds: None, ..own.clone() } != always);
        pod.spec.tolerations.push(always);
    }
    pod
}

/// The scheduler still places the pod, so that it waits for room and can make room.
pub fn tie(model: &Pod, node: &str) -> Pod {
    let named = NodeSelectorRequirement { key: NAME_FIELD.into(), operator: "In".into(), values: vec![node.into()] };
    let term = NodeSelectorTerm { match_fields: vec![named], ..NodeSelectorTerm::default() };
    let mut pod = model.clone();
    let affinity = pod.spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    affinity.required_during_scheduling_ignored_during_execution =
        Some(NodeSelector { node_selector_terms: vec![term] }.into());
    pod
}

fn node_of(pod: &Pod) -> &str {
    let tied = || {
        let mut fields = pod.spec.required_nodes()?.node_selector_terms.iter().flat_map(|term| &term.match_fields);
        fields.find(|field| field.key == NAME_FIELD && field.operator == "In")?.values.first()
    };
    if pod.spec.node_name.is_empty() { tied().map_or("", String::as_str) } else { &pod.spec.node_name }
}

/// A site for each node, and for each other name that a pod is tied to.
pub fn sites<'a>(model: &Pod, nodes: &'a [Arc<Node>], pods: &'a [Arc<Pod>]) -> Vec<Site<'a>> {
    let (spec, demands) = (&model.spec, model.spec.node_demands());
    let standing = |node: &Node| {
        let (name, labels) = (&node.metadata.name, &node.metadata.labels);
        let repels =
            |effect| node.spec.taints.iter().any(|taint: &Taint| taint.effect == effect && !spec.tolerates(taint));
        let is_asked_for = (spec.node_name.is_empty() || spec.node_name == *name) && demands.admit(name, labels);
        match is_asked_for && !repels("NoExecute") {
            false => Standing::Unwanted,
            true if repels("NoSchedule") => Standing::Tolerated,
            true => Standing::Wanted,
        }
    };
    let mut placed = BTreeMap::<&str, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| !(pod.is_finished() && pod.metadata.is_deleting())) {
        placed.entry(node_of(pod)).or_default().push(pod);
    }
    let site = |node: &'a Arc<Node>| {
        let name = node.metadata.name.as_str();
        Site { node: name, standing: standing(node), pods: placed.remove(name).unwrap_or_default() }
    };
    let mut sites: Vec<_> = nodes.iter().map(site).collect();
    // Pods that were bound to a Node that is gone are the pod collector's, which gives the Node time to return.
    for (node, mut pods) in placed {
        pods.retain(|pod| pod.spec.node_name.is_empty());
        sites.push(Site { node, standing: Standing::Unwanted, pods });
    }
    sites
}
