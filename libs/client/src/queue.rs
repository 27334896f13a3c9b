//! Keys that wait for a worker. Its size is bounded by the number of keys: each is held at most once.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(60) };
/// A conflict with another writer is routine, so the first few failures in a row are logged quietly.
const QUIET_FAILURES: u32 = 3;

/// Cheap to clone. Clones share their keys.
#[derive(Clone)]
pub struct Queue<T> {
    state: Arc<Mutex<State<T>>>,
    wake: Arc<Notify>,
}

struct State<T> {
    ready: VecDeque<T>,
    /// What is ready, and what will be as soon as its worker is done.
    wanted: HashSet<T>,
    held: HashSet<T>,
    timers: BTreeSet<(Instant, T)>,
    due: HashMap<T, Instant>,
    failures: HashMap<T, u32>,
}

impl<T: Clone + Ord + Hash> State<T> {
    fn add(&mut self, key: T) {
        if self.wanted.insert(key.clone()) && !self.held.contains(&key) {
            self.ready.push_back(key);
        }
    }

    /// A ready key, or else the time at which the next will be.
    fn take(&mut self, now: Instant) -> Result<T, Option<Instant>> {
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            self.due.remove(&key);
            self.add(key);
        }
        let key = self.ready.pop_front().ok_or(self.timers.first().map(|(due, _)| *due))?;
        self.wanted.remove(&key);
        self.held.insert(key.clone());
        Ok(key)
    }
}

impl<T: Clone + Ord + Hash> Default for Queue<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone + Ord + Hash> Queue<T> {
    pub fn new() -> Self {
        let state = State {
            ready: VecDeque::new(),
            wanted: HashSet::new(),
            held: HashSet::new(),
            timers: BTreeSet::new(),
            due: HashMap::new(),
            failures: HashMap::new(),
        };
        Self { state: Arc::new(Mutex::new(state)), wake: Arc::default() }
    }

    pub fn add(&self, key: T) {
        self.state.lock().add(key);
        self.wake.notify_one();
    }

    /// Of two delays for one key, the one that ends first counts.
    pub fn add_after(&self, key: T, delay: Duration) {
        let Some(due) = Instant::now().checked_add(delay) else { return };
        let mut state = self.state.lock();
        if state.due.get(&key).is_some_and(|earlier| *earlier <= due) {
            return;
        }
        if let Some(later) = state.due.insert(key.clone(), due) {
            state.timers.remove(&(later, key.clone()));
        }
        state.timers.insert((due, key));
        self.wake.notify_one();
    }

    /// The keys that are ready and have no worker.
    pub fn depth(&self) -> usize {
        self.state.lock().ready.len()
    }

    /// Reconciles keys, up to `workers` of them at a time, until this future is dropped. `reconcile` may return a
    /// delay after which to see the key again. After a failure the key returns by itself, ever later.
    pub async fn work<E: Display, F>(&self, workers: usize, reconcile: impl Fn(T) -> F)
    where
        T: Display,
        F: Future<Output = Result<Option<Duration>, E>>,
    {
        let keys = futures::stream::repeat(()).then(|()| self.next());
        let job = |held: Held<T>| {
            let outcome = reconcile(held.key.clone());
            async move { held.finish(outcome.await) }
        };
        keys.for_each_concurrent(workers, job).await;
    }

    async fn next(&self) -> Held<T> {
        loop {
            let taken = self.state.lock().take(Instant::now());
            match taken {
                Ok(key) => return Held { queue: self.clone(), key },
                Err(Some(due)) => _ = timeout_at(due, self.wake.notified()).await,
                Err(None) => self.wake.notified().await,
            }
        }
    }
}

/// A key that a worker has.
struct Held<T: Clone + Ord + Hash> {
    queue: Queue<T>,
    key: T,
}

impl<T: Clone + Ord + Hash + Display> Held<T> {
    fn finish(self, outcome: Result<Option<Duration>, impl Display>) {
        let (key, mut state) = (&self.key, self.queue.state.lock());
        let failures = state.failures.remove(key).unwrap_or(0).saturating_add(1);
        let delay = outcome.unwrap_or_else(|error| {
            if failures > QUIET_FAILURES {
                tracing::warn!(%key, %error, failures, "will try again");
            } else {
                tracing::debug!(%key, %error, failures, "will try again");
            }
            state.failures.insert(key.clone(), failures);
            Some(RETRY.after(failures))
        });
        drop(state);
        if let Some(delay) = delay {
            self.queue.add_after(key.clone(), delay);
        }
    }
}

impl<T: Clone + Ord + Hash> Drop for Held<T> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.held.remove(&self.key);
        if state.wanted.contains(&self.key) {
            state.ready.push_back(self.key.clone());
            self.queue.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// When, in milliseconds, each key was handed out in the queue's first second.
    async fn starts(
        queue: &Queue<char>,
        job: impl AsyncFn(char, usize) -> Result<(), &'static str>,
    ) -> Vec<(char, u128)> {
        let (begin, log) = (Instant::now(), Mutex::new(Vec::new()));
        let reconcile = async |key| {
            log.lock().push((key, begin.elapsed().as_millis()));
            let round = log.lock().len();
            job(key, round).await.map(|()| None)
        };
        timeout(Duration::from_secs(1), queue.work(4, &reconcile)).await.unwrap_err();
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_held_waits_for_its_worker() {
        let queue = Queue::new();
        "aab".chars().for_each(|key| queue.add(key));
        let job = async |key, round| {
            if round == 1 {
                queue.add(key);
                queue.add(key);
            }
            sleep(Duration::from_millis(100)).await;
            Ok(())
        };
        assert_eq!(starts(&queue, job).await, [('a', 0), ('b', 0), ('a', 100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_until_a_success() {
        let queue = Queue::new();
        queue.add('a');
        let job = async |_, round| if round < 4 { Err("no") } else { Ok(()) };
        assert_eq!(starts(&queue, job).await, [('a', 0), ('a', 10), ('a', 30), ('a', 70)]);
        assert!(queue.state.lock().failures.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn the_earliest_delay_wins() {
        let queue = Queue::new();
        for millis in [500, 200, 300] {
            queue.add_after('a', Duration::from_millis(millis));
        }
        assert_eq!(starts(&queue, async |_, _| Ok(())).await, [('a', 200)]);
    }
}
