//! Gives a worker to each pod that the API or a manifest has for this node, or that has left anything on it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::ObjectMeta;
use keelson_api::pod::Qos;
use keelson_client::Key;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::admission::{self, Room};
use super::resize;
use super::situation::Problem;
use super::worker::{self, Inputs};
use crate::agent::{Agent, Set, blocking, persist};
use crate::config::resources::millicores;
use crate::runtime::changes;
use crate::static_pods::{is_static, is_static_uid, mirror};

/// When it is full, the comparison of the runtime's lists waits.
const MAX_CHANGES: usize = 256;
/// Static pods wait this long for the API, whose mirrors remember their readiness.
const MIRROR_PATIENCE: Duration = Duration::from_secs(1);

struct Handle {
    /// With the resources that it has been granted.
    pod: watch::Sender<Arc<Pod>>,
    resize_pending: watch::Sender<Option<Problem>>,
    gone: CancellationToken,
    wake: Arc<Notify>,
    admitted: bool,
}

struct Manager {
    agent: Arc<Agent>,
    /// The last that was seen, should someone delete it.
    node: Arc<Node>,
    /// By UID.
    handles: HashMap<String, Handle>,
    workers: JoinSet<String>,
    /// Until the API has listed the node's pods, the UIDs of what was found on the node.
    unclaimed: Option<BTreeSet<String>>,
    burstable_millicores: watch::Sender<i64>,
}

pub async fn manage(agent: &Arc<Agent>) {
    let listed = || async { tokio::join!(agent.registered.cancelled(), agent.pods.synced()) };
    _ = timeout(MIRROR_PATIENCE, listed()).await;
    let (changed, mut manifests) = (Arc::new(Notify::new()), agent.static_pods.subscribe());
    let notify = changed.clone();
    let _subscription = agent.pods.subscribe(move |_| notify.notify_one());
    let (sender, mut touched) = mpsc::channel(MAX_CHANGES);
    let _changes = AbortOnDropHandle::new(tokio::spawn(changes::report(agent.runtime.clone(), sender)));

    let mut manager = Manager {
        agent: agent.clone(),
        node: Arc::default(),
        handles: HashMap::new(),
        workers: JoinSet::new(),
        unclaimed: Some(BTreeSet::new()),
        burstable_millicores: watch::Sender::default(),
    };
    manager.follow();
    let weights = apply_weights(agent.clone(), manager.burstable_millicores.subscribe());
    let _weights = AbortOnDropHandle::new(tokio::spawn(weights));
    for uid in persist("look for pods' folders", || async { agent.folders.pods() }).await {
        manager.touch(uid);
    }
    let mut listed = pin!(listed().fuse());
    loop {
        agent.metrics.workers.set(manager.handles.len().try_into().unwrap_or(i64::MAX));
        tokio::select! {
            biased;
            _ = &mut listed => {
                let found = manager.unclaimed.take();
                manager.follow();
                found.into_iter().flatten().for_each(|uid| manager.touch(uid));
            }
            () = changed.notified() => manager.follow(),
            Ok(()) = manifests.changed() => manager.follow(),
            Some(Ok(uid)) = manager.workers.join_next() => {
                manager.handles.remove(&uid);
                // A pod that one API server denied and the next lists needs a new worker.
                manager.follow();
            }
            Some(uid) = touched.recv() => manager.touch(uid),
        }
    }
}

/// It runs beside the manager, since systemd may be slow to answer.
async fn apply_weights(agent: Arc<Agent>, mut wanted: watch::Receiver<i64>) {
    wanted.mark_changed();
    while wanted.changed().await.is_ok() {
        let weigh = || {
            let (agent, millicores) = (agent.clone(), *wanted.borrow());
            blocking(move || agent.cgroups.weigh_burstable(millicores))
        };
        persist("weigh the Burstable pods", weigh).await;
    }
}

/// What we took once we keep, though the node's labels or reservations may have changed since.
fn is_settled(pod: &Pod) -> bool {
    pod.status.start_time.is_some() || pod.is_finished() || pod.metadata.is_deleting()
}

impl Manager {
    fn follow(&mut self) {
        self.node = self.agent.node().unwrap_or_else(|| self.node.clone());
        let mut pods = self.wanted();
        // Room is first given back, then kept by those that run, and then given to the oldest.
        pods.sort_by_key(|pod| (!pod.is_finished(), pod.metadata.creation_timestamp));
        let wanted: HashSet<&String> = pods.iter().map(|pod| &pod.metadata.uid).collect();
        self.handles.iter().filter(|(uid, _)| !wanted.contains(uid)).for_each(|(_, handle)| handle.gone.cancel());
        for pod in pods.iter().filter(|pod| is_settled(pod)) {
            if !self.handles.contains_key(&pod.metadata.uid) {
                self.spawn(Arc::new(pod.as_sized()), None, false);
            }
        }
        pods.iter().for_each(|pod| self.update(pod));
        for pod in &pods {
            if !self.handles.contains_key(&pod.metadata.uid) && !self.awaits_predecessor(pod) {
                self.spawn(pod.clone(), self.judge(pod, |room| admission::admit(pod, room)), false);
            }
        }
        self.weigh_burstable();
    }

    fn wanted(&self) -> Vec<Arc<Pod>> {
        let mut pods = if self.unclaimed.is_none() { self.agent.pods.all() } else { Vec::new() };
        pods.retain(|pod| !pod.is_mirror());
        let with_status = |pod: &Arc<Pod>| {
            let mut pod = Pod::clone(pod);
            if let Some(shown) = self.agent.pods.get(&Key::of(&pod)).filter(|it| mirror::shows(it, &pod.metadata.uid)) {
                pod.metadata.resource_version.clone_from(&shown.metadata.resource_version);
                // Others fail a mirror too, as when its Node is deleted, and that must not end what runs.
                if !shown.is_finished() {
                    pod.status = shown.status.clone();
                }
            }
            Arc::new(pod)
        };
        pods.extend(self.agent.static_pods.borrow().iter().map(with_status));
        pods
    }

    /// An edited manifest is a new pod, which may need the ports and files of the old one.
    fn awaits_predecessor(&self, pod: &Pod) -> bool {
        let is_namesake = |old: &Pod| is_static(old) && Key::of(old) == Key::of(pod);
        is_static(pod) && self.handles.values().any(|handle| is_namesake(&handle.pod.borrow()))
    }

    fn update(&self, asked: &Arc<Pod>) {
        let Some(handle) = self.handles.get(&asked.metadata.uid) else { return };
        let held = handle.pod.borrow().clone();
        if Arc::ptr_eq(&held, asked) {
            return;
        }
        let pending = resize::is_asked(&held, asked)
            .then(|| self.judge(asked, |room| admission::resize(&held, asked, room)))
            .flatten();
        let granted = if pending.is_some() { Arc::new(resize::withheld(&held, asked)) } else { asked.clone() };
        handle.resize_pending.set(pending);
        handle.pod.set(granted);
    }

    fn judge(&self, pod: &Pod, test: impl FnOnce(&Room<'_>) -> Result<(), Problem>) -> Option<Problem> {
        let (active, mut allocatable) = (self.active(), self.node.status.allocatable.clone());
        allocatable.extend(self.agent.allocatable.clone());
        let room = Room {
            node: &self.node,
            allocatable: &allocatable,
            pressure: *self.agent.pressure.borrow(),
            unsafe_sysctls: &self.agent.options.allowed_unsafe_sysctls,
            others: active.iter().map(Arc::as_ref).filter(|other| other.metadata.uid != pod.metadata.uid).collect(),
        };
        test(&room).err()
    }

    /// The pods that take up room.
    fn active(&self) -> Vec<Arc<Pod>> {
        let present = self.handles.values().filter(|handle| handle.admitted && !handle.gone.is_cancelled());
        present.map(|handle| handle.pod.borrow().clone()).filter(|pod| !pod.is_finished()).collect()
    }

    fn weigh_burstable(&mut self) {
        let burstable = self.active().into_iter().filter(|pod| pod.spec.qos() == Qos::Burstable);
        let millicores = burstable.map(|pod| millicores(&pod.spec.requests())).fold(0, i64::saturating_add);
        self.burstable_millicores.set(millicores);
    }

    /// Wakes a pod's worker. A pod without one is no longer wanted, and gets one that removes it.
    fn touch(&mut self, uid: String) {
        match (self.handles.get(&uid), &mut self.unclaimed) {
            (Some(handle), _) => handle.wake.notify_one(),
            (None, Some(unclaimed)) if !is_static_uid(&uid) => _ = unclaimed.insert(uid),
            (None, _) => {
                let metadata = ObjectMeta { uid, ..ObjectMeta::default() };
                self.spawn(Arc::new(Pod { metadata, ..Pod::default() }), None, true);
            }
        }
    }

    fn spawn(&mut self, pod: Arc<Pod>, verdict: Option<Problem>, gone: bool) {
        let uid = pod.metadata.uid.clone();
        let handle = Handle {
            pod: watch::Sender::new(pod),
            resize_pending: watch::Sender::default(),
            gone: CancellationToken::new(),
            wake: Arc::default(),
            admitted: verdict.is_none(),
        };
        if gone {
            handle.gone.cancel();
        }
        let inputs = Inputs {
            pod: handle.pod.subscribe(),
            resize_pending: handle.resize_pending.subscribe(),
            gone: handle.gone.clone(),
            wake: handle.wake.clone(),
        };
        self.handles.insert(uid.clone(), handle);
        self.workers.spawn(worker::run(self.agent.clone(), inputs, verdict).map(|()| uid));
    }
}
