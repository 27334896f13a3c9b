//! The scheduler as a state machine: changes and the time go in, decisions come out.
//!
//! A cycle has the engine to itself, so no change can arrive during one and be lost.

mod nominees;
mod queue;

use std::sync::Arc;
use std::time::Instant;

use keelson_api::core::{Node, Pod};
use keelson_client::Backoff;

use self::nominees::{Nominee, Nominees};
pub(crate) use self::queue::BACKOFF;
use self::queue::PodQueue;
use crate::cycle::{self, Search};
use crate::framework::Point;
use crate::{
    Cluster, ClusterChange, ClusterEvent, Diagnosis, Explanation, Nomination, PodInfo, Profile, Standing, Surrounding,
};

#[derive(Debug)]
pub enum Decision {
    /// The pod now counts against the node. Bind it, or else call [`Engine::not_bound`].
    Place { pod: Arc<PodInfo>, node: String },
    /// If the diagnosis has a nomination, remove its victims, or else call [`Engine::not_preempted`].
    Unschedulable { pod: Arc<PodInfo>, diagnosis: Diagnosis },
}

pub struct Engine {
    profiles: Vec<(Arc<Profile>, Search)>,
    cluster: Cluster,
    queue: PodQueue,
    nominees: Nominees,
}

impl Engine {
    pub fn new(profile: Arc<Profile>) -> Self {
        Self::with_profiles([profile], BACKOFF)
    }

    /// The profiles share one queue. `backoff` is the pause between a pod's tries.
    pub fn with_profiles(profiles: impl IntoIterator<Item = Arc<Profile>>, backoff: Backoff) -> Self {
        let profiles = profiles.into_iter().map(|profile| (profile, Search::default())).collect();
        Self { profiles, cluster: Cluster::default(), queue: PodQueue::new(backoff), nominees: Nominees::default() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn apply_node(&mut self, node: &Node) {
        self.cluster.apply_node(node).into_iter().for_each(|event| self.happened(event, &node.metadata.name, &[]));
    }

    pub fn remove_node(&mut self, node: &Node) {
        self.cluster.remove_node(&node.metadata.name);
        self.happened(ClusterEvent::NodeRemoved, &node.metadata.name, &[]);
    }

    pub fn apply_pod(&mut self, pod: &Arc<Pod>) {
        if pod.is_finished() {
            return self.remove_pod(pod);
        }
        if !pod.spec.node_name.is_empty() {
            return self.apply_bound(Arc::new(PodInfo::new(pod.clone())));
        }
        let Some(index) = self.index_of(pod).filter(|_| !pod.metadata.is_deleting()) else {
            return self.remove_pod(pod);
        };
        let (profile, info) = (&self.profiles[index].0, Arc::new(PodInfo::new(pod.clone())));
        let gated = profile.plugins(Point::PreEnqueue).any(|plugin| plugin.pre_enqueue(&info).is_err());
        let is_new = self.queue.apply(info.clone(), profile.order.rank(&info), gated);
        // An earlier leader has made room for it.
        if is_new && !gated && !pod.status.nominated_node_name.is_empty() {
            let nomination = Nomination { node: pod.status.nominated_node_name.clone(), victims: Vec::new() };
            self.nominees.insert(Nominee::new(&info, &nomination), &mut self.cluster);
        }
    }

    pub fn remove_pod(&mut self, pod: &Pod) {
        self.queue.forget(&pod.metadata.uid);
        self.withdraw(&pod.metadata.uid);
        self.vacate(&pod.metadata.uid);
    }

    /// Takes note of a Namespace, a Service, a controller, a budget or a part of storage, or that it is gone.
    pub fn record<K: Surrounding>(&mut self, object: &K, exists: bool) {
        if object.record(exists, &mut self.cluster.background) {
            self.profiles.iter_mut().for_each(|(_, search)| search.forget_diagnoses());
            self.happened(K::EVENT, "", &[]);
        }
    }

    /// Runs the cycle of the first pod that is ready for one.
    pub fn decide(&mut self, now: Instant) -> Option<Decision> {
        let pod = self.queue.pop(now)?;
        let index = self.index_of(&pod.pod).expect("only a pod with a profile is queued");
        self.nominees.show_to(pod.priority(), &mut self.cluster);
        let mut nominee = self.nominees.take(pod.uid(), &mut self.cluster);
        let decision = match self.search(index, &pod, nominee.as_ref()) {
            Ok(position) => {
                let node = self.cluster.nodes()[position].name.clone();
                self.cluster.place(pod.clone(), &node);
                nominee.take_if(|nominee| nominee.node == node);
                Decision::Place { pod, node }
            }
            Err(diagnosis) => {
                let observers = self.profiles[index].0.plugins(Point::PostFilter);
                observers.for_each(|plugin| plugin.post_filter(&pod, &self.cluster, &diagnosis));
                self.queue.park(pod.uid(), (index, diagnosis.refused_by), now);
                if let Some(nomination) = &diagnosis.nomination {
                    let kept =
                        nominee.take_if(|old| old.node == nomination.node).filter(|_| nomination.victims.is_empty());
                    self.nominate(kept.unwrap_or_else(|| Nominee::new(&pod, nomination)));
                }
                Decision::Unschedulable { pod, diagnosis }
            }
        };
        nominee.iter().for_each(|former| self.happened(ClusterEvent::RoomFreed, &former.node, &[&former.pod]));
        Some(decision)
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

    /// Takes a nomination back, because one of its victims could not be removed.
    pub fn not_preempted(&mut self, pod: &PodInfo, now: Instant) {
        if self.nominees.get(pod.uid()).is_some() {
            self.withdraw(pod.uid());
            self.queue.back_off(pod.uid(), now);
        }
    }

    /// Judges a pod by every rule on every node, as if it were new. It leaves the pod out of the cluster.
    pub fn explain(&mut self, profile: &Profile, pod: &Arc<Pod>) -> Explanation {
        self.remove_pod(pod);
        let pod = PodInfo::new(pod.clone());
        self.nominees.show_to(pod.priority(), &mut self.cluster);
        Explanation::new(profile, &pod, &mut self.cluster)
    }

    /// When there will be something to decide, if nothing changes.
    pub fn next_due(&self) -> Option<Instant> {
        self.queue.next_due()
    }

    /// The numbers of active, backing off and unschedulable pods.
    pub fn pending(&self) -> [usize; 3] {
        self.queue.sizes()
    }

    fn index_of(&self, pod: &Pod) -> Option<usize> {
        self.profiles.iter().position(|(profile, _)| profile.name == pod.spec.scheduler_name)
    }

    #[allow(clippy::result_large_err, reason = "a diagnosis is a common outcome, and no rare error")]
    fn search(&mut self, index: usize, pod: &PodInfo, nominee: Option<&Nominee>) -> Result<usize, Diagnosis> {
        let ((profile, search), cluster) = (&mut self.profiles[index], &mut self.cluster);
        if let Some(diagnosis) = search.recall(pod, cluster).filter(|_| nominee.is_none()) {
            return Err(diagnosis);
        }
        let nominated = nominee.and_then(|nominee| cluster.position(&nominee.node));
        search.choose(profile, pod, cluster, nominated).map_err(|mut diagnosis| {
            let is_hopeful = nominated.is_some_and(|position| diagnosis.hopeful.contains(&position));
            match nominee.filter(|nominee| is_hopeful && nominee.awaits_victims(cluster)) {
                Some(nominee) => {
                    diagnosis.nomination = Some(Nomination { node: nominee.node.clone(), victims: Vec::new() });
                    diagnosis
                        .remarks
                        .push("preemption: not eligible due to a terminating pod on the nominated node.".into());
                }
                None => cycle::make_room(profile, pod, cluster, &mut diagnosis),
            }
            if diagnosis.nomination.is_none() {
                search.remember(profile, pod, cluster, &diagnosis);
            }
            diagnosis
        })
    }

    /// Lesser nominees of the node lose their claim, which this one has not reckoned with, and look again.
    fn nominate(&mut self, nominee: Nominee) {
        let outranked = self.nominees.on(&nominee.node).filter(|other| other.pod.priority() < nominee.pod.priority());
        for uid in Vec::from_iter(outranked.map(|other| other.pod.uid().to_owned())) {
            self.withdraw(&uid);
            self.queue.activate(&uid);
        }
        self.nominees.insert(nominee, &mut self.cluster);
    }

    fn apply_bound(&mut self, pod: Arc<PodInfo>) {
        let node = &pod.pod.spec.node_name;
        self.withdraw(pod.uid());
        let was_queued = self.queue.forget(pod.uid());
        let before = self.cluster.place(pod.clone(), node);
        if let Some((was, old)) = &before {
            if was != node || old.requests != pod.requests {
                self.happened(ClusterEvent::RoomFreed, was, &[old]);
            }
            let is_leaving = |pod: &PodInfo| pod.standing == Standing::Leaving;
            if old.pod.metadata.labels != pod.pod.metadata.labels || is_leaving(old) != is_leaving(&pod) {
                self.happened(ClusterEvent::PodRelabelled, node, &[old, &pod]);
            }
        }
        if was_queued || before.is_none() {
            self.happened(ClusterEvent::PodBound, node, &[&pod]);
        }
    }

    fn withdraw(&mut self, uid: &str) {
        if let Some(nominee) = self.nominees.take(uid, &mut self.cluster) {
            self.happened(ClusterEvent::RoomFreed, &nominee.node, &[&nominee.pod]);
        }
    }

    fn vacate(&mut self, uid: &str) {
        if let Some((node, pod)) = self.cluster.remove_pod(uid) {
            self.happened(ClusterEvent::RoomFreed, &node, &[&pod]);
        }
    }

    fn happened(&mut self, event: ClusterEvent, node: &str, pods: &[&PodInfo]) {
        // No plugin can tell what helps a nominee, whose own claim is in its way.
        if event != ClusterEvent::PodBound {
            self.nominees.on(node).for_each(|nominee| self.queue.activate(nominee.pod.uid()));
        }
        let change = ClusterChange { event, cluster: &self.cluster, node: self.cluster.node(node), pods };
        self.queue.wake(|(index, refused_by)| {
            let refusers = self.profiles[index].0.members.iter().filter(|member| refused_by & member.bit != 0);
            let concerned = Vec::from_iter(refusers.filter(|member| member.plugin.could_help(event)));
            let (is_new, change) = (event == ClusterEvent::NodeAdded, &change);
            (is_new || !concerned.is_empty()).then_some(move |pod: &PodInfo| {
                is_new || concerned.iter().any(|member| member.plugin.could_help_pod(pod, change))
            })
        });
    }
}
