//! Hands each change to the watchers that want it, without asking the others.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::sync::mpsc;

use super::filter::Field;
use super::{Entry, Filter};

/// A watcher that falls this many events behind is closed, and resumes from where it was.
pub const BUFFER: usize = 4096;

pub struct Change {
    pub key: Arc<str>,
    pub revision: i64,
    pub seen: Instant,
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
    /// `old` at this revision, for those who see the object go.
    pub parting: OnceLock<Arc<Entry>>,
}

#[derive(Clone)]
pub struct Event {
    pub change: &'static str,
    pub entry: Arc<Entry>,
    /// What a modified object was before.
    pub old: Option<Arc<Entry>>,
}

impl Change {
    /// An object that begins or ceases to match a filter seems to come or go.
    pub fn seen_through(&self, filter: &Filter) -> Option<Event> {
        let [old, new] = [&self.old, &self.new].map(|entry| entry.as_ref().filter(|entry| filter.matches(entry)));
        let (change, entry) = match (old, new) {
            (None, None) => return None,
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => (
                "DELETED",
                self.parting.get_or_init(|| Arc::new(Entry::new(&old.kind, &mut *old.object(), self.revision))),
            ),
        };
        Some(Event { change, entry: entry.clone(), old: old.filter(|_| new.is_some()).cloned() })
    }
}

struct Watcher {
    filter: Filter,
    /// It has seen everything up to this revision.
    after: i64,
    events: mpsc::Sender<Event>,
}

#[derive(Default)]
pub struct Watchers {
    anchored: HashMap<Field, HashMap<String, Vec<Watcher>>>,
    loose: Vec<Watcher>,
}

impl Watchers {
    pub fn add(&mut self, filter: Filter, after: i64) -> mpsc::Receiver<Event> {
        let (events, receiver) = mpsc::channel(BUFFER);
        let group = match filter.anchor() {
            Some((field, value)) => self.anchored.entry(field).or_default().entry(value.to_owned()).or_default(),
            None => &mut self.loose,
        };
        group.push(Watcher { filter, after, events });
        receiver
    }

    pub fn tell(&mut self, change: &Change) {
        let keeps_up = |watcher: &Watcher| {
            let event = (change.revision > watcher.after).then(|| change.seen_through(&watcher.filter)).flatten();
            event.is_none_or(|event| watcher.events.try_send(event).is_ok())
        };
        self.loose.retain(keeps_up);
        for (field, groups) in &mut self.anchored {
            let [old, new] = [&change.old, &change.new].map(|entry| entry.as_deref().map(|entry| field.of(entry)));
            for value in old.into_iter().chain(new.filter(|_| new != old)) {
                groups.get_mut(value).into_iter().for_each(|group| group.retain(keeps_up));
            }
        }
    }

    /// Forgets the watchers whose clients have left.
    pub fn sweep(&mut self) {
        let sweep = |group: &mut Vec<Watcher>| {
            group.retain(|watcher| !watcher.events.is_closed());
            !group.is_empty()
        };
        sweep(&mut self.loose);
        self.anchored.values_mut().for_each(|groups| groups.retain(|_, group| sweep(group)));
    }
}
