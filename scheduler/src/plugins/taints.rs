use keelson_api::core::Taint;

use crate::{
    Cluster, ClusterChange, ClusterEvent, Filter, MAX_SCORE, NodeInfo, Obstacle, Plugin, PodInfo, Refusal, Reuse,
    Score, filter, scale_to_best, score,
};

const CORDON: &str = "node.kubernetes.io/unschedulable";
const PREFER: &str = "PreferNoSchedule";

/// Honours a cordon at once, before a controller has turned it into a taint.
pub struct NodeUnschedulable;

impl Plugin for NodeUnschedulable {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let cordon = Taint { key: CORDON.into(), effect: "NoSchedule".into(), ..Taint::default() };
        if pod.pod.spec.tolerates(&cordon) {
            return Ok(None);
        }
        Ok(filter(|node| Refusal::unless(!node.unschedulable, "node(s) were unschedulable")))
    }

    fn explain(&self, _: &PodInfo, _: &NodeInfo, _: &Cluster) -> Vec<Obstacle> {
        vec![Obstacle::new("the node is cordoned", "uncordon it")]
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::NodeTaints
    }

    fn could_help_pod(&self, _: &PodInfo, change: &ClusterChange<'_>) -> bool {
        change.node.is_some_and(|node| !node.unschedulable)
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}

/// Rules out the nodes whose taints forbid the pod, and prefers those with the fewest that discourage it.
pub struct TaintToleration;

impl Plugin for TaintToleration {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        Ok(filter(|node| match forbidding(pod, node).next() {
            Some(Taint { key, value, .. }) => {
                Err(Refusal::new(format!("node(s) had untolerated taint {{{key}: {value}}}")))
            }
            None => Ok(()),
        }))
    }

    fn explain(&self, pod: &PodInfo, node: &NodeInfo, _: &Cluster) -> Vec<Obstacle> {
        let obstacle = |Taint { key, value, effect, .. }: &Taint| {
            let taint = format!("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" });
            let detail = format!("the pod does not tolerate {taint}");
            match key == CORDON && node.unschedulable {
                // It goes with the cordon, which has its own line.
                true => Obstacle { size: 0.0, ..Obstacle::new(detail, "uncordon it") },
                false => Obstacle::new(detail, format!("tolerate {taint}")),
            }
        };
        forbidding(pod, node).map(obstacle).collect()
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event == ClusterEvent::NodeTaints
    }

    fn could_help_pod(&self, pod: &PodInfo, change: &ClusterChange<'_>) -> bool {
        change.node.is_some_and(|node| forbidding(pod, node).next().is_none())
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

    fn reuse<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::alike((), |node| (forbidding(pod, node).next().is_some(), untolerated(pod, node).count()))
    }
}

pub(super) fn forbidding<'a>(pod: &'a PodInfo, node: &'a NodeInfo) -> impl Iterator<Item = &'a Taint> {
    untolerated(pod, node).filter(|taint| taint.effect != PREFER)
}

fn untolerated<'a>(pod: &'a PodInfo, node: &'a NodeInfo) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| !pod.pod.spec.tolerates(taint))
}
