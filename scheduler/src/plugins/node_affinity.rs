use keelson_api::core::{self, NodeSelectorRequirement, NodeSelectorTerm};
use keelson_api::{Requirement, Selector};

use crate::{Cluster, ClusterEvent, Filter, NodeInfo, Plugin, PodInfo, Refusal, Score, filter, scale_to_best, score};

/// `spec.nodeSelector`, and both the required and the preferred terms of `spec.affinity.nodeAffinity`.
pub struct NodeAffinity;

impl Plugin for NodeAffinity {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let Some(admits) = required(pod) else { return Ok(None) };
        Ok(filter(move |node| Refusal::unless(admits(node), "node(s) didn't match Pod's node affinity/selector")))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::NodeLabels
    }

    fn pre_score<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        let preferred = stated(pod)?.preferred_during_scheduling_ignored_during_execution.iter();
        let terms: Vec<_> = preferred.filter_map(|term| Some((Term::new(&term.preference)?, term.weight))).collect();
        score(move |node| {
            terms.iter().filter(|(term, _)| term.matches(node)).map(|(_, weight)| i64::from(*weight)).sum()
        })
    }

    fn normalize(&self, scores: &mut [i64]) {
        scale_to_best(scores);
    }
}

/// The test of the pod's selector and required terms, if it has any.
pub(super) fn required(pod: &PodInfo) -> Option<impl Fn(&NodeInfo) -> bool> {
    let selector = &pod.pod.spec.node_selector;
    let required =
        stated(pod).and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let terms: Option<Vec<Term>> = required.map(|any| any.node_selector_terms.iter().filter_map(Term::new).collect());
    (!selector.is_empty() || terms.is_some()).then_some(move |node: &NodeInfo| {
        selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    })
}

fn stated(pod: &PodInfo) -> Option<&core::NodeAffinity> {
    pod.pod.spec.affinity.as_ref()?.node_affinity.as_deref()
}

struct Term {
    labels: Selector,
    /// On `metadata.name`, the only field that validation lets a term name.
    name: Vec<Requirement>,
}

impl Term {
    /// `None` for a term that matches no node: an empty one, or one with an unknown operator.
    fn new(term: &NodeSelectorTerm) -> Option<Self> {
        let read = |stated: &[NodeSelectorRequirement]| -> Option<Vec<Requirement>> {
            let one = |NodeSelectorRequirement { key, operator, values }: &_| {
                Some(Requirement { key: key.clone(), operator: operator.parse().ok()?, values: values.clone() })
            };
            stated.iter().map(one).collect()
        };
        let (requirements, name) = (read(&term.match_expressions)?, read(&term.match_fields)?);
        (requirements.len() + name.len() > 0).then_some(Self { labels: Selector { requirements }, name })
    }

    fn matches(&self, node: &NodeInfo) -> bool {
        self.labels.matches(&node.labels) && self.name.iter().all(|requirement| requirement.admits(Some(&node.name)))
    }
}
