use std::borrow::Cow;

use crate::{Cluster, ClusterEvent, Filter, MAX_SCORE, NodeInfo, Plugin, PodInfo, Refusal, Score, filter, score};

/// Fits requests to allocatable, and prefers the node that would have the largest share of CPU and memory left.
pub struct NodeResourcesFit;

impl Plugin for NodeResourcesFit {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        Ok(filter(|node| {
            let (wanted, used, room) = (&pod.requests, &node.requested, &node.allocatable);
            // A node that has shrunk below its pods still takes one that needs none of what it lacks.
            let lacks = |wanted: i128, used: i128, room: i128| wanted > 0 && used + wanted > room;
            let mut reasons = Vec::<Cow<'static, str>>::new();
            if lacks(wanted.pods, used.pods, room.pods) {
                reasons.push("Too many pods".into());
            }
            if lacks(wanted.milli_cpu, used.milli_cpu, room.milli_cpu) {
                reasons.push("Insufficient cpu".into());
            }
            if lacks(wanted.memory, used.memory, room.memory) {
                reasons.push("Insufficient memory".into());
            }
            for (name, amount) in &wanted.other {
                if lacks(*amount, used.other(name), room.other(name)) {
                    reasons.push(format!("Insufficient {name}").into());
                }
            }
            if reasons.is_empty() { Ok(()) } else { Err(Refusal { reasons }) }
        }))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        matches!(event, ClusterEvent::RoomFreed | ClusterEvent::NodeAllocatable)
    }

    fn pre_score<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        score(|node| {
            let cpu = share_left(node.presumed.milli_cpu + pod.presumed.milli_cpu, node.allocatable.milli_cpu);
            let memory = share_left(node.presumed.memory + pod.presumed.memory, node.allocatable.memory);
            (cpu + memory) / 2
        })
    }
}

fn share_left(used: i128, room: i128) -> i64 {
    ((room - used).max(0) * i128::from(MAX_SCORE) / room.max(1)) as i64
}
