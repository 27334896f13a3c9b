//! Takes the steps of `binding` one at a time. Each write brings its key back for the next.

use keelson_api::core::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::StorageClass;
use keelson_client::{Cache, Index, Key, Queue, Recorder, Result, ResultExt, Subscription};

use super::binding::{self, Step, Write};
use crate::controller::{Context, Controller, Outcome};
use crate::notice::announce;
use crate::writer::Writer;

const ACCOUNT: &str = "persistent-volume-binder";

pub struct Binder {
    claims: Writer<PersistentVolumeClaim>,
    /// Those that have no volume yet are under the empty name.
    claims_by_volume: Index<PersistentVolumeClaim>,
    volumes: Writer<PersistentVolume>,
    /// Likewise.
    volumes_by_claim: Index<PersistentVolume>,
    classes: Cache<StorageClass>,
    recorder: Recorder,
}

fn holder(volume: &PersistentVolume) -> Option<Key> {
    volume.spec.claim_ref.as_ref().map(|held| Key::new(&held.namespace, &held.name))
}

impl Controller for Binder {
    /// A volume's has no namespace.
    type Key = Key;

    const NAME: &'static str = "volume-binder";
    /// Two workers would choose the same volume.
    const WORKERS: usize = 1;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (by_claim, by_volume) = (self.volumes_by_claim.clone(), self.claims_by_volume.clone());
        let claims_of = move |volume: &str| Vec::from_iter(by_volume.get(volume).iter().map(|claim| Key::of(&**claim)));
        let of_claim = move |claim: &PersistentVolumeClaim| {
            let held = by_claim.get(&Key::of(claim).to_string());
            Vec::from_iter(held.iter().map(|volume| Key::of(&**volume)).chain([Key::of(claim)]))
        };
        let waiting = claims_of.clone();
        let of_volume = move |volume: &PersistentVolume| {
            let hopeful = if volume.is_free() { claims_of("") } else { Vec::new() };
            claims_of(&volume.metadata.name).into_iter().chain(hopeful).chain(holder(volume)).chain([Key::of(volume)])
        };
        vec![
            self.claims.cache.feed(queue, of_claim),
            self.volumes.cache.feed(queue, of_volume),
            self.classes.feed(queue, move |_| waiting("")),
        ]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        if key.namespace.is_empty() {
            self.tend_volume(key).await?
        } else {
            self.tend_claim(key).await?
        }
        Ok(None)
    }
}

impl Binder {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        let (claims, volumes) = (context.writer::<PersistentVolumeClaim>(&client), context.writer(&client));
        Self {
            claims_by_volume: claims.cache.index("volume", |claim| vec![claim.spec.volume_name.clone()]),
            volumes_by_claim: volumes
                .cache
                .index("claim", |volume| vec![holder(volume).unwrap_or_default().to_string()]),
            classes: context.caches.of(),
            recorder: Recorder::new(&client, "persistentvolume-controller", ""),
            claims,
            volumes,
        }
    }

    async fn tend_claim(&self, key: &Key) -> Result<()> {
        let Some(claim) = self.claims.cache.get(key) else { return Ok(()) };
        let volumes = match claim.spec.volume_name.as_str() {
            "" => [self.volumes_by_claim.get(&key.to_string()), self.volumes_by_claim.get("")].concat(),
            name => Vec::from_iter(self.volumes.cache.get(&Key::cluster(name))),
        };
        let Step { write, notice } = binding::for_claim(&claim, &volumes, &self.classes.all());
        self.write(write).await.map(|()| announce(&self.recorder, &*claim, notice))
    }

    async fn tend_volume(&self, key: &Key) -> Result<()> {
        let Some(volume) = self.volumes.cache.get(key) else { return Ok(()) };
        let holder = holder(&volume).filter(|key| !key.namespace.is_empty() && !key.name.is_empty());
        let cached = holder.as_ref().and_then(|key| self.claims.cache.get(key));
        let mut step = binding::for_volume(&volume, cached.as_deref());
        // A release leads to erasing, and the claim may be newer than the cache.
        if let Some(holder) = holder.filter(|_| step.write.is_some()) {
            step = binding::for_volume(&volume, self.claims.api.get(&holder).await.optional()?.as_ref());
        }
        self.write(step.write).await.map(|()| announce(&self.recorder, &*volume, step.notice))
    }

    async fn write(&self, write: Option<Write>) -> Result<()> {
        let (claims, volumes) = (&self.claims, &self.volumes);
        match write {
            None => Ok(()),
            Some(Write::Claim(claim)) => claims.update(&claim).await.map(drop),
            Some(Write::Volume(volume)) => volumes.update(&volume).await.map(drop),
            Some(Write::ClaimStatus(claim)) => claims.update_status(&claim).await,
            Some(Write::VolumeStatus(volume)) => volumes.update_status(&volume).await,
        }
    }
}
