use keelson_api::placement::NodeTerm;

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
        let preferred = pod.pod.spec.node_affinity()?.preferred_during_scheduling_ignored_during_execution.iter();
        let terms: Vec<_> =
            preferred.filter_map(|term| Some((NodeTerm::new(&term.preference)?, term.weight))).collect();
        score(move |node| {
            let met = terms.iter().filter(|(term, _)| term.matches(&node.name, &node.labels));
            met.map(|(_, weight)| i64::from(*weight)).sum()
        })
    }

    fn normalize(&self, scores: &mut [i64]) {
        scale_to_best(scores);
    }
}

/// The test of the pod's selector and required terms, if it has any.
pub(super) fn required(pod: &PodInfo) -> Option<impl Fn(&NodeInfo) -> bool> {
    let demands = pod.pod.spec.node_demands();
    (!demands.is_empty()).then_some(move |node: &NodeInfo| demands.admit(&node.name, &node.labels))
}
