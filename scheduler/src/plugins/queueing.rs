use crate::{Cluster, Plugin, PodInfo, QueueSort, Refusal, Reuse};

/// Higher `spec.priority` goes first.
pub struct PrioritySort;

impl QueueSort for PrioritySort {
    fn rank(&self, pod: &PodInfo) -> i64 {
        pod.priority().into()
    }
}

/// Holds a pod back until its last scheduling gate is lifted. The API server has told the user so.
pub struct SchedulingGates;

impl Plugin for SchedulingGates {
    fn pre_enqueue(&self, pod: &PodInfo) -> Result<(), Refusal> {
        let gates = Vec::from_iter(pod.pod.spec.scheduling_gates.iter().map(|gate| gate.name.as_str()));
        if gates.is_empty() { Ok(()) } else { Err(Refusal::new(format!("the pod has the gates {}", gates.join(", ")))) }
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}
