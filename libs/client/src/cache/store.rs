//! The objects of a cache and their indexes, as plain data.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use keelson_api::Object;

use crate::Key;

/// What happened to one object. One that was replaced by another of its name is first deleted, and then added.
#[derive(Debug)]
pub enum Change<K> {
    Added(Arc<K>),
    Modified { old: Arc<K>, new: Arc<K> },
    Deleted(Arc<K>),
}

impl<K> Change<K> {
    /// The object as it was, as it is, or both.
    pub fn versions(&self) -> impl Iterator<Item = &Arc<K>> {
        match self {
            Self::Added(only) | Self::Deleted(only) => [Some(only), None],
            Self::Modified { old, new } => [Some(old), Some(new)],
        }
        .into_iter()
        .flatten()
    }
}

pub type Indexer<K> = fn(&K) -> Vec<String>;

struct Table<K> {
    indexer: Indexer<K>,
    keys: HashMap<String, BTreeSet<Arc<Key>>>,
}

impl<K> Table<K> {
    fn refile(&mut self, key: &Arc<Key>, old: Option<&K>, new: Option<&K>) {
        let [old, new] = [old, new].map(|object| object.map(self.indexer).unwrap_or_default());
        if old == new {
            return;
        }
        for value in old {
            if self.keys.get_mut(&value).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(&value);
            }
        }
        for value in new {
            self.keys.entry(value).or_default().insert(key.clone());
        }
    }
}

pub struct Store<K> {
    pub objects: BTreeMap<Arc<Key>, Arc<K>>,
    indexes: HashMap<&'static str, Table<K>>,
}

impl<K: Object> Store<K> {
    pub fn new() -> Self {
        Self { objects: BTreeMap::new(), indexes: HashMap::new() }
    }

    pub fn add_index(&mut self, name: &'static str, indexer: Indexer<K>) {
        self.indexes.entry(name).or_insert_with(|| {
            let mut table = Table { indexer, keys: HashMap::new() };
            self.objects.iter().for_each(|(key, object)| table.refile(key, None, Some(object)));
            table
        });
    }

    pub fn indexed(&self, name: &str, value: &str) -> Vec<Arc<K>> {
        let keys = self.indexes.get(name).and_then(|table| table.keys.get(value));
        keys.into_iter().flatten().map(|key| self.objects[key].clone()).collect()
    }

    pub fn apply(&mut self, object: K, changes: &mut Vec<Change<K>>) {
        let key = Key::of(&object);
        let (key, old) = match self.objects.get_key_value(&key) {
            Some((_, old)) if old.metadata().resource_version == object.metadata().resource_version => return,
            Some((key, old)) => (key.clone(), Some(old.clone())),
            None => (Arc::new(key), None),
        };
        let new = Arc::new(object);
        self.indexes.values_mut().for_each(|table| table.refile(&key, old.as_deref(), Some(&new)));
        self.objects.insert(key, new.clone());
        match old {
            Some(old) if old.metadata().uid == new.metadata().uid => changes.push(Change::Modified { old, new }),
            old => changes.extend(old.map(Change::Deleted).into_iter().chain([Change::Added(new)])),
        }
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<K>> {
        let (key, old) = self.objects.remove_entry(key)?;
        self.indexes.values_mut().for_each(|table| table.refile(&key, Some(&old), None));
        Some(old)
    }

    /// Takes a whole list, and reports only what differs.
    pub fn replace(&mut self, objects: Vec<K>, changes: &mut Vec<Change<K>>) {
        let listed: BTreeSet<Key> = objects.iter().map(Key::of).collect();
        let gone: Vec<_> = self.objects.keys().filter(|key| !listed.contains(&***key)).cloned().collect();
        changes.extend(gone.iter().filter_map(|key| self.remove(key)).map(Change::Deleted));
        objects.into_iter().for_each(|object| self.apply(object, changes));
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::core::ConfigMap;
    use keelson_api::meta::ObjectMeta;

    use super::*;

    fn replace(store: &mut Store<ConfigMap>, objects: &[(&str, &str, &str)]) -> Vec<String> {
        let objects = objects.iter().map(|&(name, uid, version)| ConfigMap {
            metadata: ObjectMeta { uid: uid.into(), resource_version: version.into(), ..ObjectMeta::named("", name) },
            ..ConfigMap::default()
        });
        let mut changes = Vec::new();
        store.replace(objects.collect(), &mut changes);
        let describe = |change: &Change<ConfigMap>| match change {
            Change::Added(new) => format!("+{}", new.metadata.uid),
            Change::Modified { new, .. } => format!("~{}", new.metadata.uid),
            Change::Deleted(old) => format!("-{}", old.metadata.uid),
        };
        changes.iter().map(describe).collect()
    }

    #[test]
    fn a_new_list_reports_what_was_missed_and_keeps_indexes_true() {
        let mut store = Store::new();
        replace(&mut store, &[("same", "a", "1"), ("edited", "b", "1"), ("gone", "c", "1"), ("reborn", "d", "1")]);
        store.add_index("version", |object| vec![object.metadata.resource_version.clone()]);
        let changes = replace(&mut store, &[("same", "a", "1"), ("edited", "b", "2"), ("reborn", "e", "2")]);
        assert_eq!(changes, ["-c", "~b", "-d", "+e"]);
        assert_eq!(["1", "2"].map(|version| store.indexed("version", version).len()), [1, 2]);
        replace(&mut store, &[]);
        assert!(store.indexes["version"].keys.is_empty());
    }
}
