//! All objects of one kind, and their recent history.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::watchers::{Change, Event, Watchers};
use super::{Entry, Filter};

/// History covers the time between two bookmarks, and so any watcher that reconnects at once.
const HISTORY_AGE: Duration = Duration::from_secs(75);
const MIN_HISTORY: usize = 100;
const MAX_HISTORY: usize = 20_000;

type Objects = BTreeMap<Arc<str>, Arc<Entry>>;

/// Keys are the store's.
#[derive(Default)]
pub struct Collection {
    objects: Objects,
    /// The same again by node, so that an agent's request does not walk the whole cluster's pods.
    on_nodes: HashMap<String, Objects>,
    history: VecDeque<Change>,
    /// Every change after this revision is in `history`.
    floor: i64,
    watchers: Watchers,
}

/// The keys from `start` up to, but not including, `end`.
pub struct Span {
    pub start: String,
    pub end: String,
}

impl Span {
    fn contains(&self, key: &str) -> bool {
        (self.start.as_str()..self.end.as_str()).contains(&key)
    }
}

impl Collection {
    /// Starts afresh at `revision`. Watchers are closed, since they would miss what came between.
    pub fn reset(&mut self, objects: Objects, revision: i64) {
        *self = Self { floor: revision, ..Self::default() };
        objects.iter().for_each(|(key, entry)| self.index(key, None, Some(entry)));
        self.objects = objects;
    }

    fn index(&mut self, key: &Arc<str>, old: Option<&Arc<Entry>>, new: Option<&Arc<Entry>>) {
        if let Some(node) = old.and_then(|entry| entry.node())
            && self.on_nodes.get_mut(node).is_some_and(|own| own.remove(key).is_some() && own.is_empty())
        {
            self.on_nodes.remove(node);
        }
        if let Some((entry, node)) = new.and_then(|entry| Some((entry, entry.node()?))) {
            self.on_nodes.entry(node.to_owned()).or_default().insert(key.clone(), entry.clone());
        }
    }

    pub fn apply(&mut self, key: Arc<str>, revision: i64, new: Option<Arc<Entry>>, now: Instant) {
        let old = match &new {
            Some(entry) => self.objects.insert(key.clone(), entry.clone()),
            None => self.objects.remove(&key),
        };
        self.index(&key, old.as_ref(), new.as_ref());
        let change = Change { key, revision, seen: now, old, new, parting: OnceLock::new() };
        self.watchers.tell(&change);
        self.history.push_back(change);
        self.forget_history(now);
    }

    pub fn tidy(&mut self, now: Instant) {
        self.forget_history(now);
        self.watchers.sweep();
    }

    fn forget_history(&mut self, now: Instant) {
        loop {
            let length = self.history.len();
            let is_spare =
                |change: &mut Change| length > MAX_HISTORY || (length > MIN_HISTORY && now - change.seen > HISTORY_AGE);
            let Some(change) = self.history.pop_front_if(is_spare) else { return };
            self.floor = change.revision;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    pub fn floor(&self) -> i64 {
        self.floor
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Entry>> {
        self.objects.get(key)
    }

    pub fn range<'a>(&'a self, span: &Span) -> impl Iterator<Item = (&'a Arc<str>, &'a Arc<Entry>)> + use<'a> {
        self.on(None, span)
    }

    /// All, or those on one node.
    pub fn on<'a>(
        &'a self,
        node: Option<&str>,
        span: &Span,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Arc<Entry>)> + use<'a> {
        let bounds = (Bound::Included(span.start.as_str()), Bound::Excluded(span.end.as_str().max(&span.start)));
        let objects = node.map_or(Some(&self.objects), |node| self.on_nodes.get(node));
        objects.map(|objects| objects.range::<str, _>(bounds)).unwrap_or_default()
    }

    fn since(&self, revision: i64) -> Option<impl DoubleEndedIterator<Item = &Change>> {
        (revision >= self.floor)
            .then(|| self.history.range(self.history.partition_point(|change| change.revision <= revision)..))
    }

    /// The objects as they were at `revision`, in the order of their keys. `None` if history does not reach that far.
    /// With a `node`, most that are on others are left out.
    pub fn at<'a>(
        &'a self,
        revision: i64,
        span: &Span,
        node: Option<&str>,
    ) -> Option<impl Iterator<Item = &'a Arc<Entry>> + use<'a>> {
        let mut earlier = BTreeMap::new();
        // Backwards, so that the first change to a key has the last word.
        for change in self.since(revision)?.rev().filter(|change| span.contains(&change.key)) {
            earlier.insert(&change.key, change.old.as_ref());
        }
        let mut earlier = earlier.into_iter().filter_map(|(key, entry)| Some((key, entry?))).peekable();
        let mut unchanged = self.on(node, span).filter(move |(_, entry)| entry.revision <= revision).peekable();
        Some(std::iter::from_fn(move || {
            let first = earlier.next_if(|(key, _)| unchanged.peek().is_none_or(|(other, _)| key < other));
            first.or_else(|| unchanged.next()).map(|(_, entry)| entry)
        }))
    }

    /// The events after `revision` that have happened, and a channel for those to come.
    pub fn watch(&mut self, revision: i64, filter: Filter) -> Option<(Vec<Event>, mpsc::Receiver<Event>)> {
        let missed = self.since(revision)?.filter_map(|change| change.seen_through(&filter)).collect();
        Some((missed, self.watchers.add(filter, revision)))
    }
}
