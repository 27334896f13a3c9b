//! The pods that have no node yet. Each is in exactly one place, so the number of such pods bounds it all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_client::Backoff;

use crate::PodInfo;
use crate::framework::PluginSet;

pub const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(10) };
/// A pod that no event wakes is tried again after this long, in case a plugin overlooked one.
const MAX_UNSCHEDULABLE: Duration = Duration::from_secs(300);

/// A profile's index, and those of its plugins that refused a pod.
pub type Refusers = (usize, PluginSet);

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
        refused_by: Refusers,
    },
}

struct Entry {
    pod: Arc<PodInfo>,
    rank: i64,
    attempts: u32,
    place: Place,
}

pub struct PodQueue {
    backoff: Backoff,
    /// By UID, as is all below.
    entries: HashMap<String, Entry>,
    active: BTreeMap<(Reverse<i64>, u64), String>,
    /// When a pod that backs off or is unschedulable becomes active by itself.
    timers: BTreeSet<(Instant, String)>,
    /// By who refused them and by their kind, so that an event costs nothing for the pods that it cannot help.
    unschedulable: BTreeMap<Refusers, BTreeMap<u64, BTreeSet<String>>>,
    unschedulable_count: usize,
    turns: u64,
}

impl PodQueue {
    pub fn new(backoff: Backoff) -> Self {
        let (entries, active, timers, unschedulable) = Default::default();
        Self { backoff, entries, active, timers, unschedulable, unschedulable_count: 0, turns: 0 }
    }

    /// Adds a pod, and says so, or takes its new version. That is worth a new try only if more than its status changed.
    pub fn apply(&mut self, pod: Arc<PodInfo>, rank: i64, gated: bool) -> bool {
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
        self.insert(uid, Entry { pod, rank, attempts: old.as_ref().map_or(0, |old| old.attempts), place });
        old.is_none()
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

    pub fn park(&mut self, uid: &str, refused_by: Refusers, now: Instant) {
        self.relocate(uid, |_| Place::Unschedulable { since: now, refused_by });
    }

    pub fn back_off(&mut self, uid: &str, now: Instant) {
        let backoff = self.backoff;
        self.relocate(uid, |entry| Place::Backoff { until: now + backoff.after(entry.attempts) });
    }

    /// Ends the wait of a pod that is unschedulable.
    pub fn activate(&mut self, uid: &str) {
        let turn = self.next_turn();
        self.relocate(uid, |entry| if matches!(entry.place, Place::Unschedulable { .. }) { turn } else { entry.place });
    }

    /// Wakes the pods that pass the test for those who refused them, which is asked about one pod of each kind. Each
    /// first sits out what is left of its backoff.
    pub fn wake<T: Fn(&PodInfo) -> bool>(&mut self, test_for: impl Fn(Refusers) -> Option<T>) {
        let mut woken = Vec::new();
        for (refusers, kinds) in &self.unschedulable {
            let Some(is_helped) = test_for(*refusers) else { continue };
            let helped =
                kinds.values().filter(|uids| uids.first().is_some_and(|uid| is_helped(&self.entries[uid].pod)));
            woken.extend(helped.flatten().cloned());
        }
        let backoff = self.backoff;
        for uid in woken {
            self.relocate(&uid, |entry| match entry.place {
                Place::Unschedulable { since, .. } => Place::Backoff { until: since + backoff.after(entry.attempts) },
                other => other,
            });
        }
    }

    /// The numbers of active, backing off and unschedulable pods.
    pub fn sizes(&self) -> [usize; 3] {
        [self.active.len(), self.timers.len() - self.unschedulable_count, self.unschedulable_count]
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
                let kinds = self.unschedulable.entry(refused_by).or_default();
                kinds.entry(entry.pod.kind()).or_default().insert(uid.clone());
                self.unschedulable_count += 1;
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
                let (kinds, kind) = (self.unschedulable.entry(refused_by).or_default(), entry.pod.kind());
                if kinds.get_mut(&kind).is_some_and(|uids| uids.remove(&uid) && uids.is_empty()) {
                    kinds.remove(&kind);
                }
                if kinds.is_empty() {
                    self.unschedulable.remove(&refused_by);
                }
                self.unschedulable_count -= 1;
                self.timers.remove(&(since + MAX_UNSCHEDULABLE, uid));
            }
        }
        Some(entry)
    }
}
