use crate::{Plugin, PodInfo, QueueSort, Refusal};

/// Higher `spec.priority` goes first.
pub struct PrioritySort;

impl QueueSort for PrioritySort {
    fn rank(&self, pod: &PodInfo) -> i64 {
        pod.pod.spec.priority.unwrap_or(0).into()
    }
}

/// Holds a pod back until its last scheduling gate is lifted. The API server has told the user so.
pub struct SchedulingGates;

impl Plugin for SchedulingGates {
    fn pre_enqueue(&self, pod: &PodInfo) -> Result<(), Refusal> {
        Refusal::unless(pod.pod.spec.scheduling_gates.is_empty(), "the pod has scheduling gates")
    }
}
