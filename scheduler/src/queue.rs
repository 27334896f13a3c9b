//! The pods that have no node yet. Each is in exactly one place, so the number of such pods bounds it all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_client::Backoff;

use crate::PodInfo;
use crate::framework::PluginSet;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(10) };
/// A pod that no event wakes is tried again after this long, in case a plugin overlooked one.
const MAX_UNSCHEDULABLE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Gated,
    Active {
        turn: u64,
    },
    /// In its scheduling or binding cycle.
    InFlight,
    Backoff {
        until: Instant,
    },
    Unschedulable {
        since: Instant,
        refused_by: PluginSet,
    },
}

struct Entry {
    pod: Arc<PodInfo>,
    rank: i64,
    attempts: u32,
    place: Place,
}

#[derive(Default)]
pub struct PodQueue {
    /// By UID, as is all below.
    entries: HashMap<String, Entry>,
    active: BTreeMap<(Reverse<i64>, u64), String>,
    /// When a pod that backs off or is unschedulable becomes active by itself.
    timers: BTreeSet<(Instant, String)>,
    /// Grouped by who refused them, so that an event costs nothing for the pods that it cannot help.
    unschedulable: BTreeMap<PluginSet, BTreeSet<String>>,
    turns: u64,
}

impl PodQueue {
    /// Adds a pod, or takes its new version. That is worth a new try only if more than its status changed.
    pub fn apply(&mut self, pod: Arc<PodInfo>, rank: i64, gated: bool) {
        let uid = pod.uid().to_owned();
        let old = self.remove(&uid);
        let same = |old: &Entry| {
            let (old, new) = (&old.pod.pod, &pod.pod);
            old.spec == new.spec && old.metadata.labels == new.metadata.labels
        };
        let place = match &old {
            Some(old) if old.place == Place::InFlight => old.place,
            _ if gated => Place::Gated,
            Some(old) if old.place != Place::Gated && same(old) => old.place,
            _ => self.next_turn(),
        };
        self.insert(uid, Entry { pod, rank, attempts: old.map_or(0, |old| old.attempts), place });
    }

    /// Says whether the pod was here.
    pub fn forget(&mut self, uid: &str) -> bool {
        self.remove(uid).is_some()
    }

    pub fn pop(&mut self, now: Instant) -> Option<Arc<PodInfo>> {
        while let Some((_, uid)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            let place = self.next_turn();
            self.relocate(&uid, |_| place);
        }
        let uid = self.active.first_key_value()?.1.clone();
        self.relocate(&uid, |entry| {
            entry.attempts = entry.attempts.saturating_add(1);
            Place::InFlight
        });
        Some(self.entries[&uid].pod.clone())
    }

    /// When [`pop`](Self::pop) will have a pod, if nothing else happens.
    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn is_in_flight(&self, uid: &str) -> bool {
        self.entries.get(uid).is_some_and(|entry| entry.place == Place::InFlight)
    }

    pub fn park(&mut self, uid: &str, refused_by: PluginSet, now: Instant) {
        self.relocate(uid, |_| Place::Unschedulable { since: now, refused_by });
    }

    pub fn back_off(&mut self, uid: &str, now: Instant) {
        self.relocate(uid, |entry| Place::Backoff { until: now + BACKOFF.after(entry.attempts) });
    }

    /// Wakes the pods that one of these plugins refused. Each first sits out what is left of its backoff.
    pub fn wake(&mut self, helped: PluginSet) {
        let concerned = |refused_by: PluginSet| refused_by & helped != 0 || helped == PluginSet::MAX;
        let groups = self.unschedulable.extract_if(.., |refused_by, _| concerned(*refused_by));
        for uid in groups.flat_map(|(_, uids)| uids).collect::<Vec<_>>() {
            self.relocate(&uid, |entry| match entry.place {
                Place::Unschedulable { since, .. } => Place::Backoff { until: since + BACKOFF.after(entry.attempts) },
                other => other,
            });
        }
    }

    /// The numbers of active, backing off and unschedulable pods.
    pub fn sizes(&self) -> [usize; 3] {
        let unschedulable = self.unschedulable.values().map(BTreeSet::len).sum();
        [self.active.len(), self.timers.len() - unschedulable, unschedulable]
    }

    fn next_turn(&mut self) -> Place {
        self.turns += 1;
        Place::Active { turn: self.turns }
    }

    fn relocate(&mut self, uid: &str, place: impl FnOnce(&mut Entry) -> Place) {
        if let Some(mut entry) = self.remove(uid) {
            entry.place = place(&mut entry);
            self.insert(uid.to_owned(), entry);
        }
    }

    fn insert(&mut self, uid: String, entry: Entry) {
        match entry.place {
            Place::Gated | Place::InFlight => {}
            Place::Active { turn } => _ = self.active.insert((Reverse(entry.rank), turn), uid.clone()),
            Place::Backoff { until } => _ = self.timers.insert((until, uid.clone())),
            Place::Unschedulable { since, refused_by } => {
                self.timers.insert((since + MAX_UNSCHEDULABLE, uid.clone()));
                self.unschedulable.entry(refused_by).or_default().insert(uid.clone());
            }
        }
        self.entries.insert(uid, entry);
    }

    fn remove(&mut self, uid: &str) -> Option<Entry> {
        let (uid, entry) = self.entries.remove_entry(uid)?;
        match entry.place {
            Place::Gated | Place::InFlight => {}
            Place::Active { turn } => _ = self.active.remove(&(Reverse(entry.rank), turn)),
            Place::Backoff { until } => _ = self.timers.remove(&(until, uid)),
            Place::Unschedulable { since, refused_by } => {
                self.unschedulable.entry(refused_by).and_modify(|uids| _ = uids.remove(&uid));
                self.timers.remove(&(since + MAX_UNSCHEDULABLE, uid));
            }
        }
        Some(entry)
    }
}
