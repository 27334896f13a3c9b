//! The scheduler as a state machine: changes and the time go in, decisions come out.
//!
//! A cycle has the engine to itself, so no change can arrive during one and be lost.

use std::sync::Arc;
use std::time::Instant;

use keelson_api::core::{Node, Pod};

use crate::queue::PodQueue;
use crate::{Cluster, ClusterEvent, Diagnosis, PodInfo, Profile, cycle};

#[derive(Debug)]
pub enum Decision {
    /// The pod now counts against the node. Bind it, or else call [`Engine::not_bound`].
    Place {
        pod: Arc<PodInfo>,
        node: String,
    },
    Unschedulable {
        pod: Arc<PodInfo>,
        diagnosis: Diagnosis,
    },
}

pub struct Engine {
    profile: Arc<Profile>,
    cluster: Cluster,
    queue: PodQueue,
    cursor: usize,
}

impl Engine {
    pub fn new(profile: Arc<Profile>) -> Self {
        Self { profile, cluster: Cluster::default(), queue: PodQueue::default(), cursor: 0 }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn apply_node(&mut self, node: &Node) {
        self.cluster.apply_node(node).into_iter().for_each(|event| self.happened(event));
    }

    pub fn remove_node(&mut self, node: &Node) {
        self.cluster.remove_node(&node.metadata.name);
        self.happened(ClusterEvent::NodeRemoved);
    }

    pub fn apply_pod(&mut self, pod: &Arc<Pod>) {
        let node = &pod.spec.node_name;
        let not_for_us = pod.metadata.is_deleting() || pod.spec.scheduler_name != self.profile.name;
        if pod.is_finished() || (node.is_empty() && not_for_us) {
            return self.remove_pod(pod);
        }
        let info = Arc::new(PodInfo::new(pod.clone()));
        if node.is_empty() {
            let gated = self.profile.each().any(|plugin| plugin.pre_enqueue(&info).is_err());
            return self.queue.apply(info.clone(), self.profile.order.rank(&info), gated);
        }
        let was_known = self.cluster.node(node).is_some_and(|node| node.pods.contains_key(info.uid()));
        self.cluster.place(info, node).into_iter().for_each(|event| self.happened(event));
        if self.queue.forget(&pod.metadata.uid) || !was_known {
            self.happened(ClusterEvent::PodBound);
        }
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        self.queue.forget(&pod.metadata.uid);
        self.vacate(&pod.metadata.uid);
    }

    /// Runs the cycle of the first pod that is ready for one.
    pub fn decide(&mut self, now: Instant) -> Option<Decision> {
        let pod = self.queue.pop(now)?;
        Some(match cycle::choose(&self.profile, &pod, &self.cluster, &mut self.cursor) {
            Ok(node) => {
                let node = node.name.clone();
                self.cluster.place(pod.clone(), &node);
                Decision::Place { pod, node }
            }
            Err(diagnosis) => {
                self.profile.each().for_each(|plugin| plugin.post_filter(&pod, &self.cluster, &diagnosis));
                self.queue.park(pod.uid(), diagnosis.refused_by, now);
                Decision::Unschedulable { pod, diagnosis }
            }
        })
    }

    /// Takes a placement back, unless the pod has meanwhile been seen bound or gone. Says whether it did.
    pub fn not_bound(&mut self, pod: &PodInfo, now: Instant) -> bool {
        let pending = self.queue.is_in_flight(pod.uid());
        if pending {
            self.vacate(pod.uid());
            self.queue.back_off(pod.uid(), now);
        }
        pending
    }

    /// When there will be something to decide, if nothing changes.
    pub fn next_due(&self) -> Option<Instant> {
        self.queue.next_due()
    }

    /// The numbers of active, backing off and unschedulable pods.
    pub fn pending(&self) -> [usize; 3] {
        self.queue.sizes()
    }

    fn vacate(&mut self, uid: &str) {
        if self.cluster.remove_pod(uid).is_some() {
            self.happened(ClusterEvent::RoomFreed);
        }
    }

    fn happened(&mut self, event: ClusterEvent) {
        self.queue.wake(self.profile.helped_by(event));
    }
}
