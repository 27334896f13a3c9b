//! A copy of every stored object, kept at one revision by one watch on the store.

mod collection;
mod derived;
mod entry;
mod feed;
mod filter;
mod watchers;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelson_api::{Object, Resource, ResourceType};
use keelson_kinds::Kind;
use keelson_proto_etcd::mvccpb::KeyValue;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

pub use collection::{Collection, Span};
pub use derived::Derived;
pub use entry::Entry;
pub use feed::follow;
pub use filter::{Filter, field_terms};
pub use watchers::Event;

use crate::encryption::{Encryption, Place};
use crate::status::{Error, Result};
use crate::storage::{ROOT, Store, end_of};

/// How long a request waits for the cache to reach a revision.
const CATCH_UP: Duration = Duration::from_secs(5);
/// Most lag ends by itself within this time. A write outside our keys shows only when the store is asked.
const USUAL_LAG: Duration = Duration::from_millis(20);

pub struct Cache {
    pub encryption: Arc<Encryption>,
    /// The digest of the keys with which some value could not be opened.
    lacked_keys: Mutex<Option<String>>,
    by_folder: HashMap<String, Arc<Shelf>>,
    custom: RwLock<CustomShelves>,
    /// Every change up to this revision has reached the shelves and their watchers. 0 until the first load.
    revision: watch::Sender<i64>,
    wants_progress: Notify,
    /// When the store last spoke.
    heard: Mutex<Instant>,
}

/// Each is made when its first object or its definition is seen, in whichever order they come.
#[derive(Default)]
struct CustomShelves {
    by_folder: HashMap<String, Arc<Shelf>>,
    /// Nothing has happened since this revision in a folder that has no shelf.
    floor: i64,
}

/// A kind, and its objects.
pub struct Shelf {
    pub kind: Arc<dyn Kind>,
    /// Such as `/registry/pods/`.
    pub folder: String,
    pub objects: RwLock<Collection>,
    /// The revision of the last change.
    pub changed: watch::Sender<i64>,
    /// Each open watch holds a clone.
    pub audience: Arc<()>,
}

impl Shelf {
    pub fn new(name: &str, kind: Arc<dyn Kind>, floor: i64) -> Arc<Self> {
        let shelf = Self {
            folder: format!("{ROOT}{name}/"),
            kind,
            objects: RwLock::default(),
            changed: watch::Sender::new(floor),
            audience: Arc::default(),
        };
        shelf.objects.write().reset(BTreeMap::new(), floor);
        shelf.into()
    }

    pub fn key(&self, namespace: &str, name: &str) -> String {
        [self.folder.as_str(), namespace, if namespace.is_empty() { "" } else { "/" }, name].concat()
    }

    pub fn place<'a>(&'a self, key: &'a str) -> Place<'a> {
        // All custom objects have one kind here, so their folder must tell.
        let custom =
            self.kind.info().is_custom.then(|| self.folder[ROOT.len()..].trim_end_matches('/').split_once('/'));
        let (group, plural) = custom.flatten().unwrap_or((self.kind.resource().group, self.kind.resource().plural));
        Place { group, plural, key }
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
    pub fn new(kinds: Vec<Arc<dyn Kind>>, encryption: Encryption) -> Self {
        let shelf = |kind: Arc<dyn Kind>| {
            let name = kind.info().folder.unwrap_or(kind.resource().plural);
            (name.to_owned(), Shelf::new(name, kind, 0))
        };
        let by_folder = kinds.into_iter().map(shelf).collect();
        Self {
            encryption: encryption.into(),
            lacked_keys: Mutex::default(),
            by_folder,
            custom: RwLock::default(),
            revision: watch::Sender::new(0),
            wants_progress: Notify::new(),
            heard: Mutex::new(Instant::now()),
        }
    }

    /// Reads a value of the store.
    pub fn decode(&self, shelf: &Shelf, key: &str, stored: &KeyValue) -> anyhow::Result<Arc<Entry>> {
        let plain = self.encryption.open(shelf.place(key), &stored.value);
        let plain =
            plain.inspect_err(|_| _ = self.lacked_keys.lock().get_or_insert_with(|| self.encryption.digest()))?;
        Ok(Entry::from_stored(&shelf.kind, &plain, stored.mod_revision)?.into())
    }

    pub fn encode(&self, shelf: &Shelf, key: &str, object: &mut dyn Object) -> Result<Bytes> {
        self.encryption.seal(shelf.place(key), Entry::to_stored(&*shelf.kind, object)).map_err(Error::internal)
    }

    /// Whether values that were left out may be readable now.
    fn has_new_keys(&self) -> bool {
        self.lacked_keys.lock().take_if(|lacked| *lacked != self.encryption.digest()).is_some()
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

    pub fn has_folder(&self, name: &str) -> bool {
        self.by_folder.contains_key(name)
    }

    /// `folder` is `GROUP/PLURAL`.
    pub fn custom_shelf(&self, folder: &str) -> Arc<Shelf> {
        if let Some(shelf) = self.custom.read().by_folder.get(folder) {
            return shelf.clone();
        }
        let CustomShelves { by_folder, floor } = &mut *self.custom.write();
        by_folder.entry(folder.to_owned()).or_insert_with(|| Shelf::new(folder, keelson_custom::raw(), *floor)).clone()
    }

    fn shelf_of_key(&self, key: &str) -> Option<Arc<Shelf>> {
        let path = key.strip_prefix(ROOT)?;
        let mut folders = path.match_indices('/').take(2).map(|(end, _)| &path[..end]);
        let built_in = folders.clone().find_map(|folder| self.by_folder.get(folder)).cloned();
        // Only a group has a dot.
        built_in.or_else(|| folders.next()?.contains('.').then(|| Some(self.custom_shelf(folders.next()?)))?)
    }

    /// Every shelf starts afresh. `loaded` has the objects by their folders.
    fn reset(&self, mut loaded: HashMap<String, BTreeMap<Arc<str>, Arc<Entry>>>, revision: i64) {
        let mut custom = self.custom.write();
        custom.floor = revision;
        for shelf in self.shelves().chain(custom.by_folder.values()) {
            shelf.objects.write().reset(loaded.remove(&shelf.folder).unwrap_or_default(), revision);
            shelf.changed.send_replace(revision);
        }
        self.revision.send_replace(revision);
    }

    fn tidy(&self, now: Instant) {
        let CustomShelves { by_folder, floor } = &mut *self.custom.write();
        self.shelves().chain(by_folder.values()).for_each(|shelf| shelf.objects.write().tidy(now));
        for (_, unused) in
            by_folder.extract_if(|_, shelf| Arc::strong_count(shelf) == 1 && shelf.objects.read().is_empty())
        {
            *floor = (*floor).max(*unused.changed.borrow());
        }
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
