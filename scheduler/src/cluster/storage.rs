//! Claims, volumes and what is known of their drivers.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::core::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass};
use keelson_client::Key;

use super::{Background, ClusterEvent, Surrounding};

type All<K> = BTreeMap<Key, Arc<K>>;

#[derive(Debug, Default)]
pub struct Storage {
    pub claims: All<PersistentVolumeClaim>,
    pub volumes: All<PersistentVolume>,
    pub classes: All<StorageClass>,
    pub drivers: All<CSIDriver>,
    pub nodes: All<CSINode>,
    pub capacities: All<CSIStorageCapacity>,
}

impl Storage {
    pub fn volume_of(&self, claim: &PersistentVolumeClaim) -> Option<&Arc<PersistentVolume>> {
        self.volumes.get(&Key::cluster(&claim.spec.volume_name))
    }

    pub fn class_of(&self, claim: &PersistentVolumeClaim) -> Option<&Arc<StorageClass>> {
        self.classes.get(&Key::cluster(claim.class()))
    }
}

macro_rules! kept_whole {
    ($($kind:ty => $place:ident,)*) => {$(
        impl Surrounding for $kind {
            const EVENT: ClusterEvent = ClusterEvent::Storage;

            fn record(&self, exists: bool, background: &mut Background) -> bool {
                let (all, key) = (&mut background.storage.$place, Key::of(self));
                drop(if exists { all.insert(key, Arc::new(self.clone())) } else { all.remove(&key) });
                true
            }
        }
    )*};
}

kept_whole! {
    PersistentVolumeClaim => claims,
    PersistentVolume => volumes,
    StorageClass => classes,
    CSIDriver => drivers,
    CSINode => nodes,
    CSIStorageCapacity => capacities,
}
