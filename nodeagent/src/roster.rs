//! The pods that have a worker, as their workers last saw them. It is ahead of the API, and has static pods too.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::core::{Pod, PodStatus};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Resident {
    pub pod: Arc<Pod>,
    pub status: Arc<PodStatus>,
    /// Whether it has ended and given back its memory and volumes.
    pub is_released: bool,
    /// Whether its containers and their logs are gone as well.
    pub is_cleared: bool,
    eviction: watch::Sender<Option<Eviction>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub message: String,
    /// Whether the node is the cause, and not a limit of the pod's own.
    pub is_disruption: bool,
}

impl Resident {
    /// Ends the pod at once, if it has not ended, and removes its containers.
    pub fn evict(&self, eviction: Eviction) {
        self.eviction.send_modify(|first| _ = first.get_or_insert(eviction));
    }

    pub fn evictions(&self) -> watch::Receiver<Option<Eviction>> {
        self.eviction.subscribe()
    }

    pub fn is_evicted(&self) -> bool {
        self.eviction.borrow().is_some()
    }
}

/// By UID.
#[derive(Default)]
pub struct Roster(Mutex<BTreeMap<String, Resident>>);

impl Roster {
    pub fn enter(&self, resident: Resident) {
        self.0.lock().insert(resident.pod.metadata.uid.clone(), resident);
    }

    pub fn leave(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    pub fn all(&self) -> Vec<Resident> {
        self.0.lock().values().cloned().collect()
    }

    pub fn get(&self, uid: &str) -> Option<Resident> {
        self.0.lock().get(uid).cloned()
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<Resident> {
        self.0
            .lock()
            .values()
            .find(|it| it.pod.metadata.namespace == namespace && it.pod.metadata.name == name)
            .cloned()
    }
}
