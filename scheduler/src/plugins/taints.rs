use keelson_api::core::Taint;

use crate::{
    Cluster, ClusterEvent, Filter, MAX_SCORE, NodeInfo, Plugin, PodInfo, Refusal, Score, filter, scale_to_best, score,
};

const PREFER: &str = "PreferNoSchedule";

/// Honours a cordon at once, before a controller has turned it into a taint.
pub struct NodeUnschedulable;

impl Plugin for NodeUnschedulable {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let cordon =
            Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
        if pod.pod.spec.tolerates(&cordon) {
            return Ok(None);
        }
        Ok(filter(|node| Refusal::unless(!node.unschedulable, "node(s) were unschedulable")))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::NodeTaints
    }
}

/// Rules out the nodes whose taints forbid the pod, and prefers those with the fewest that discourage it.
pub struct TaintToleration;

impl Plugin for TaintToleration {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        Ok(filter(|node| match forbidding(pod, node) {
            Some(Taint { key, value, .. }) => {
                Err(Refusal::new(format!("node(s) had untolerated taint {{{key}: {value}}}")))
            }
            None => Ok(()),
        }))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::NodeTaints
    }

    /// On a node that fits, only discouraging taints are left untolerated.
    fn pre_score<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster, nodes: &[&NodeInfo]) -> Option<Score<'a>> {
        nodes.iter().find(|node| !node.taints.is_empty())?;
        score(|node| untolerated(pod, node).count() as i64)
    }

    fn normalize(&self, scores: &mut [i64]) {
        scale_to_best(scores);
        scores.iter_mut().for_each(|score| *score = MAX_SCORE - *score);
    }
}

pub(super) fn forbidding<'a>(pod: &'a PodInfo, node: &'a NodeInfo) -> Option<&'a Taint> {
    untolerated(pod, node).find(|taint| taint.effect != PREFER)
}

fn untolerated<'a>(pod: &'a PodInfo, node: &'a NodeInfo) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| !pod.pod.spec.tolerates(taint))
}
