//! A copy of every stored object, kept at one revision by one watch on the store.

mod collection;
mod entry;
mod feed;
mod filter;
mod watchers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::{Object, Resource, ResourceType};
use keelson_kinds::Kind;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use collection::{Collection, Span};
pub use entry::Entry;
pub use feed::follow;
pub use filter::{Filter, field_terms};
pub use watchers::Event;

use crate::status::{Error, Result};
use crate::storage::{ROOT, Store, end_of};

/// How long a request waits for the cache to reach a revision.
const CATCH_UP: Duration = Duration::from_secs(5);
/// Most lag ends by itself within this time. A write outside our keys shows only when the store is asked.
const USUAL_LAG: Duration = Duration::from_millis(20);

pub struct Cache {
    by_folder: HashMap<String, Arc<Shelf>>,
    /// Every change up to this revision has reached the shelves and their watchers. 0 until the first load.
    revision: watch::Sender<i64>,
    wants_progress: Notify,
    /// When the store last spoke.
    heard: Mutex<Instant>,
}

/// A kind, and its objects.
pub struct Shelf {
    pub kind: Arc<dyn Kind>,
    /// Such as `/registry/pods/`.
    pub folder: String,
    pub objects: RwLock<Collection>,
}

impl Shelf {
    pub fn key(&self, namespace: &str, name: &str) -> String {
        [self.folder.as_str(), namespace, if namespace.is_empty() { "" } else { "/" }, name].concat()
    }

    /// An empty namespace is all of them.
    pub fn span(&self, namespace: &str) -> Span {
        let start = self.key(namespace, "");
        Span { end: end_of(&start), start }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Entry>> {
        self.objects.read().get(&self.key(namespace, name)).cloned()
    }

    pub fn all(&self, namespace: &str) -> Vec<Arc<Entry>> {
        self.objects.read().range(&self.span(namespace)).map(|(_, entry)| entry.clone()).collect()
    }
}

impl Cache {
    pub fn new(kinds: Vec<Arc<dyn Kind>>) -> Self {
        let shelf = |kind: Arc<dyn Kind>| {
            let name = kind.info().folder.unwrap_or(kind.resource().plural);
            (name.to_owned(), Arc::new(Shelf { folder: format!("{ROOT}{name}/"), kind, objects: RwLock::default() }))
        };
        let by_folder = kinds.into_iter().map(shelf).collect();
        Self {
            by_folder,
            revision: watch::Sender::new(0),
            wants_progress: Notify::new(),
            heard: Mutex::new(Instant::now()),
        }
    }

    pub fn shelves(&self) -> impl Iterator<Item = &Arc<Shelf>> {
        self.by_folder.values()
    }

    pub fn shelf(&self, resource: &ResourceType) -> &Arc<Shelf> {
        let by_name = self.by_folder.get(resource.plural).filter(|shelf| shelf.kind.resource() == resource);
        let found = by_name.or_else(|| self.shelves().find(|shelf| shelf.kind.resource() == resource));
        found.expect("the server asks only for kinds that it stores")
    }

    pub fn of<T: Resource>(&self) -> &Arc<Shelf> {
        self.shelf(T::TYPE)
    }

    pub fn shelf_of(&self, object: &dyn Object) -> &Arc<Shelf> {
        let found = self.shelves().find(|shelf| std::ptr::eq(shelf.kind.schema(), object.describe()));
        found.expect("the server asks only for kinds that it stores")
    }

    fn shelf_of_key(&self, key: &str) -> Option<&Arc<Shelf>> {
        let path = key.strip_prefix(ROOT)?;
        path.match_indices('/').take(2).find_map(|(end, _)| self.by_folder.get(&path[..end]))
    }

    pub fn revision(&self) -> i64 {
        *self.revision.borrow()
    }

    /// The newest revision at which a locked collection can be read whole. A reload resets it before the cache knows.
    pub fn revision_of(&self, collection: &Collection) -> i64 {
        self.revision().max(collection.floor())
    }

    pub fn is_following(&self) -> bool {
        self.heard.lock().elapsed() < CATCH_UP
    }

    pub async fn loaded(&self) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.revision.subscribe().wait_for(|now| *now > 0).await;
    }

    pub async fn reach(&self, wanted: i64) -> Result<()> {
        let mut revision = self.revision.subscribe();
        let reached = async {
            while tokio::time::timeout(USUAL_LAG, revision.wait_for(|now| *now >= wanted)).await.is_err() {
                self.wants_progress.notify_one();
            }
        };
        tokio::time::timeout(CATCH_UP, reached).await.map_err(|_| {
            Error::timeout(format!("Too large resource version: {wanted}, current: {}", self.revision()))
                .because("ResourceVersionTooLarge", "", "Too large resource version")
                .retry_soon()
        })
    }

    /// Returns once the cache holds every write that was acknowledged before the call.
    pub async fn catch_up(&self, store: &Store) -> Result<()> {
        self.reach(store.revision().await?).await
    }
}

#[cfg(test)]
mod tests;
