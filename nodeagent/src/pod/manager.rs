//! Gives a worker to each pod that the API has for this node, or that has left anything on it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keelson_api::core::{Node, Pod};
use keelson_api::meta::ObjectMeta;
use keelson_api::pod::Qos;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::admission;
use super::situation::Problem;
use super::worker::{self, Inputs};
use crate::agent::{Agent, persist};
use crate::config::resources::millicores;
use crate::runtime::changes;

/// When it is full, the comparison of the runtime's lists waits.
const MAX_CHANGES: usize = 256;

struct Handle {
    pod: watch::Sender<Arc<Pod>>,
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
    burstable_millicores: Option<i64>,
}

pub async fn manage(agent: &Arc<Agent>) {
    agent.pods.synced().await;
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let _subscription = agent.pods.subscribe(move |_| notify.notify_one());
    let (sender, mut touched) = mpsc::channel(MAX_CHANGES);
    let _changes = AbortOnDropHandle::new(tokio::spawn(changes::report(agent.runtime.clone(), sender)));

    let mut manager = Manager {
        agent: agent.clone(),
        node: agent.node().unwrap_or_default(),
        handles: HashMap::new(),
        workers: JoinSet::new(),
        burstable_millicores: None,
    };
    manager.follow_api();
    for uid in persist("look for pods' folders", || async { agent.folders.pods() }).await {
        manager.touch(uid);
    }
    loop {
        agent.metrics.workers.set(manager.handles.len().try_into().unwrap_or(i64::MAX));
        tokio::select! {
            biased;
            () = changed.notified() => manager.follow_api(),
            Some(Ok(uid)) = manager.workers.join_next() => {
                manager.handles.remove(&uid);
                // A pod that one API server denied and the next lists needs a new worker.
                manager.follow_api();
            }
            Some(uid) = touched.recv() => manager.touch(uid),
        }
    }
}

impl Manager {
    fn follow_api(&mut self) {
        let mut pods = self.agent.pods.all();
        // Those that already run keep their place; of the others, the oldest is served first.
        pods.sort_by_key(|pod| (pod.status.start_time.is_none(), pod.metadata.creation_timestamp));
        let listed: HashSet<&String> = pods.iter().map(|pod| &pod.metadata.uid).collect();
        self.handles.iter().filter(|(uid, _)| !listed.contains(uid)).for_each(|(_, handle)| handle.gone.cancel());

        for pod in &pods {
            match self.handles.get(&pod.metadata.uid) {
                Some(handle) if Arc::ptr_eq(&handle.pod.borrow(), pod) => {}
                Some(handle) => drop(handle.pod.send_replace(pod.clone())),
                None => self.admit(pod, &pods),
            }
        }
        let burstable = self.active(&pods).filter(|pod| pod.spec.qos() == Qos::Burstable);
        let millicores = burstable.map(|pod| millicores(&pod.spec.requests())).fold(0, i64::saturating_add);
        if self.burstable_millicores != Some(millicores) {
            match self.agent.cgroups.weigh_burstable(millicores) {
                Ok(()) => self.burstable_millicores = Some(millicores),
                Err(error) => tracing::warn!("cannot weigh the Burstable pods: {error:#}"),
            }
        }
    }

    /// The pods that take up room.
    fn active<'a>(&self, pods: &'a [Arc<Pod>]) -> impl Iterator<Item = &'a Pod> {
        let admitted = |pod: &&Pod| self.handles.get(&pod.metadata.uid).is_some_and(|handle| handle.admitted);
        pods.iter().map(Arc::as_ref).filter(|pod| !pod.is_finished()).filter(admitted)
    }

    fn admit(&mut self, pod: &Arc<Pod>, pods: &[Arc<Pod>]) {
        self.node = self.agent.node().unwrap_or_else(|| self.node.clone());
        let mut allocatable = self.node.status.allocatable.clone();
        allocatable.extend(self.agent.allocatable.clone());
        // What we took once we keep, though the node's labels or reservations may have changed since.
        let settled = pod.status.start_time.is_some() || pod.is_finished() || pod.metadata.is_deleting();
        let others: Vec<&Pod> = self.active(pods).collect();
        let verdict = if settled { None } else { admission::admit(pod, &self.node, &allocatable, &others).err() };
        self.spawn(pod.clone(), verdict, false);
    }

    /// Wakes a pod's worker. A pod without one is no longer in the API, and gets one that removes it.
    fn touch(&mut self, uid: String) {
        if let Some(handle) = self.handles.get(&uid) {
            return handle.wake.notify_one();
        }
        let metadata = ObjectMeta { uid, ..ObjectMeta::default() };
        self.spawn(Arc::new(Pod { metadata, ..Pod::default() }), None, true);
    }

    fn spawn(&mut self, pod: Arc<Pod>, verdict: Option<Problem>, gone: bool) {
        let uid = pod.metadata.uid.clone();
        let handle = Handle {
            pod: watch::Sender::new(pod),
            gone: CancellationToken::new(),
            wake: Arc::default(),
            admitted: verdict.is_none(),
        };
        if gone {
            handle.gone.cancel();
        }
        let inputs = Inputs { pod: handle.pod.subscribe(), gone: handle.gone.clone(), wake: handle.wake.clone() };
        self.handles.insert(uid.clone(), handle);
        let work = worker::run(self.agent.clone(), inputs, verdict);
        self.workers.spawn(async move {
            work.await;
            uid
        });
    }
}
