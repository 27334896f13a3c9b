use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use keelson_api::core::{self, NodeSelectorRequirement, NodeSelectorTerm};
use keelson_api::placement::NodeTerm;
use serde::Deserialize;
use serde_json::Value;

use crate::config::{message, settings};
use crate::{
    Cluster, ClusterChange, ClusterEvent, Filter, NodeInfo, Obstacle, Plugin, PodInfo, Refusal, Reuse, Score, filter,
    scale_to_best, score,
};

const MISMATCH: &str = "node(s) didn't match Pod's node affinity/selector";
const ADDED_MISMATCH: &str = "node(s) didn't match scheduler-enforced node affinity";

/// `spec.nodeName`. Such a pod needs no scheduler, so this matters only to `why`.
pub struct NodeName;

impl Plugin for NodeName {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let name = &pod.pod.spec.node_name;
        if name.is_empty() {
            return Ok(None);
        }
        Ok(filter(move |node| Refusal::unless(node.name == *name, "node(s) didn't match the requested node name")))
    }

    fn explain(&self, pod: &PodInfo, _: &NodeInfo, _: &Cluster) -> Vec<Obstacle> {
        vec![Obstacle::new(format!("the pod names {}", pod.pod.spec.node_name), "remove spec.nodeName")]
    }

    fn could_help(&self, _: ClusterEvent) -> bool {
        false
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}

/// `spec.nodeSelector`, and both the required and the preferred terms of `spec.affinity.nodeAffinity`.
pub struct NodeAffinity {
    /// The profile's own terms, which hold for each of its pods.
    added_required: Option<Vec<NodeTerm>>,
    added_preferred: Vec<(NodeTerm, i64)>,
}

/// The plugin with its default settings.
#[allow(non_upper_case_globals)]
pub const NodeAffinity: NodeAffinity = NodeAffinity { added_required: None, added_preferred: Vec::new() };

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    added_affinity: Value,
}

impl NodeAffinity {
    fn judge<'a>(&'a self, pod: &'a PodInfo) -> Option<Filter<'a>> {
        let own = required(pod);
        if own.is_none() && self.added_required.is_none() {
            return None;
        }
        filter(move |node| {
            Refusal::unless(self.admits(node), ADDED_MISMATCH)?;
            Refusal::unless(own.as_ref().is_none_or(|admits| admits(node)), MISMATCH)
        })
    }

    fn admits(&self, node: &NodeInfo) -> bool {
        self.added_required.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(&node.name, &node.labels)))
    }

    fn rate<'a>(&'a self, pod: &PodInfo) -> Option<Score<'a>> {
        let own = pod.pod.spec.node_affinity().map(preferred).unwrap_or_default();
        own.first().or(self.added_preferred.first())?;
        score(move |node| {
            let met =
                own.iter().chain(&self.added_preferred).filter(|(term, _)| term.matches(&node.name, &node.labels));
            met.map(|(_, weight)| weight).sum()
        })
    }
}

impl Plugin for NodeAffinity {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        let added: core::NodeAffinity = message(&settings::<Settings>(args)?.added_affinity)?;
        let required =
            added.required_during_scheduling_ignored_during_execution.as_ref().map(|it| &it.node_selector_terms);
        let wished = added.preferred_during_scheduling_ignored_during_execution.iter().map(|it| &it.preference);
        let mut all = required.into_iter().flatten().chain(wished);
        ensure!(
            all.all(|term| NodeTerm::new(term).is_some()),
            "a term of addedAffinity is empty, or has an unknown operator"
        );
        let added_required = required.map(|terms| terms.iter().filter_map(NodeTerm::new).collect());
        Ok(Box::new(Self { added_required, added_preferred: preferred(&added) }))
    }

    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        Ok(self.judge(pod))
    }

    /// A DaemonSet's pod names its node in this way.
    fn shortlist<'a>(&self, pod: &'a PodInfo) -> Option<BTreeSet<&'a str>> {
        let mut names = BTreeSet::new();
        for term in &pod.pod.spec.required_nodes()?.node_selector_terms {
            names.extend(term.match_fields.iter().find(|it| it.operator == "In")?.values.iter().map(String::as_str));
        }
        Some(names)
    }

    fn explain(&self, pod: &PodInfo, node: &NodeInfo, _: &Cluster) -> Vec<Obstacle> {
        let spec = &pod.pod.spec;
        let unmatched = spec.node_selector.iter().filter(|(key, value)| node.labels.get(*key) != Some(value));
        let mut obstacles = Vec::from_iter(unmatched.map(|(key, value)| {
            let detail = format!("nodeSelector wants {key}={value}, and the node {}", has(node, key));
            Obstacle::new(detail, format!("label the node {key}={value}"))
        }));
        let terms = spec.required_nodes().into_iter().flat_map(|any| &any.node_selector_terms);
        obstacles.extend(terms.map(|term| unmet(term, node)).min_by_key(Vec::len).unwrap_or_default());
        if !self.admits(node) {
            obstacles.push(Obstacle::new("the profile's addedAffinity rules it out", "use another schedulerName"));
        }
        obstacles
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::NodeLabels
    }

    fn could_help_pod(&self, pod: &PodInfo, change: &ClusterChange<'_>) -> bool {
        change.node.zip(self.judge(pod)).is_some_and(|(node, judge)| judge(node).is_ok())
    }

    fn pre_score<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        self.rate(pod)
    }

    fn normalize(&self, scores: &mut [i64]) {
        scale_to_best(scores);
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        let Some(rate) = self.rate(pod) else { return Reuse::PerNode };
        let judge = self.judge(pod);
        Reuse::alike((), move |node| (judge.as_ref().is_none_or(|judge| judge(node).is_ok()), rate(node)))
    }
}

/// The test of the pod's selector and required terms, if it has any.
pub(super) fn required(pod: &PodInfo) -> Option<impl Fn(&NodeInfo) -> bool> {
    let demands = pod.pod.spec.node_demands();
    (!demands.is_empty()).then_some(move |node: &NodeInfo| demands.admit(&node.name, &node.labels))
}

fn preferred(affinity: &core::NodeAffinity) -> Vec<(NodeTerm, i64)> {
    let stated = affinity.preferred_during_scheduling_ignored_during_execution.iter();
    stated.filter_map(|term| Some((NodeTerm::new(&term.preference)?, term.weight.into()))).collect()
}

fn has(node: &NodeInfo, key: &str) -> String {
    node.labels.get(key).map_or_else(|| "has no such label".to_owned(), |value| format!("has {key}={value}"))
}

fn unmet(term: &NodeSelectorTerm, node: &NodeInfo) -> Vec<Obstacle> {
    let fails = |alone: NodeSelectorTerm| !NodeTerm::new(&alone).is_some_and(|it| it.matches(&node.name, &node.labels));
    if *term == NodeSelectorTerm::default() {
        return vec![Obstacle::new("an empty term of node affinity matches no node", "remove that term")];
    }
    let on_labels = term.match_expressions.iter().filter_map(|it| {
        let alone = NodeSelectorTerm { match_expressions: vec![it.clone()], match_fields: Vec::new() };
        fails(alone).then(|| (it, has(node, &it.key), "relabel the node to meet"))
    });
    let on_name = term.match_fields.iter().filter_map(|it| {
        let alone = NodeSelectorTerm { match_expressions: Vec::new(), match_fields: vec![it.clone()] };
        fails(alone).then(|| (it, format!("is {}", node.name), "drop the pod's demand for"))
    });
    let obstacle = |(NodeSelectorRequirement { key, operator, values }, found, verb): (&_, String, &str)| {
        let wanted = format!("{key} {operator} {}", values.join(",")).trim_end().to_owned();
        Obstacle::new(format!("node affinity wants {wanted}, and the node {found}"), format!("{verb} {wanted}"))
    };
    on_labels.chain(on_name).map(obstacle).collect()
}
