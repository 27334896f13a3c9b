//! The two finalizers by which a deletion waits for the collector.

use std::sync::Arc;

use futures::future::join_all;
use keelson_api::meta::ObjectMeta;
use keelson_client::{Query, Result};

use super::plan::{FOREGROUND, ORPHAN, blocks};
use super::{Found, GarbageCollector, dependents};
use crate::controller::{MAX_BATCH, for_all};
use crate::inventory::{Kind, Kinds};

impl GarbageCollector {
    pub(super) async fn finalize(&self, kinds: &Kinds, found: &Found) -> anyhow::Result<()> {
        let owner = &found.object.metadata;
        let blocked =
            |dependents: Vec<Found>| dependents.iter().any(|found| blocks(&found.object.metadata, &owner.uid));
        let finished = if owner.has_finalizer(ORPHAN) {
            for_all(&self.live_dependents(kinds, owner).await?, |dependent| self.release(dependent, owner)).await?;
            ORPHAN
        } else if owner.has_finalizer(FOREGROUND)
            && !blocked(dependents(kinds, owner))
            && !blocked(self.live_dependents(kinds, owner).await?)
        {
            FOREGROUND
        } else {
            return Ok(());
        };
        let others = owner.finalizers.iter().filter(|finalizer| *finalizer != finished);
        Ok(self.set(found, "finalizers", others.cloned().collect()).await?)
    }

    async fn release(&self, dependent: &Found, owner: &ObjectMeta) -> Result<()> {
        let mut others = dependent.object.metadata.owner_references.clone();
        others.retain(|other| other.uid != owner.uid);
        self.set_owners(dependent, &others).await
    }

    /// A dependent that the caches do not show yet would be deleted, where the user asked to keep it.
    async fn live_dependents(&self, kinds: &Kinds, owner: &ObjectMeta) -> Result<Vec<Found>> {
        let in_reach =
            |kind: &&Arc<Kind>| kind.objects.is_some() && (kind.resource.namespaced || owner.namespace.is_empty());
        let kinds: Vec<_> = kinds.values().filter(in_reach).collect();
        let mut found = Vec::new();
        for batch in kinds.chunks(MAX_BATCH) {
            for listed in join_all(batch.iter().map(|kind| self.list_dependents(kind, owner))).await {
                found.append(&mut listed?);
            }
        }
        Ok(found)
    }

    async fn list_dependents(&self, kind: &Arc<Kind>, owner: &ObjectMeta) -> Result<Vec<Found>> {
        let query = if owner.namespace.is_empty() { Query::all() } else { Query::namespace(&owner.namespace) };
        let mut objects = match self.client.metadata(kind.resource.clone()).list(&query).await {
            Ok(list) => list.items.into_iter().map(Arc::new).collect(),
            // One broken extension must not hold up every deletion in the cluster.
            Err(error) if error.status().is_some() => {
                tracing::warn!(resource = %kind.resource, %error, "cannot list dependents, so going by the cache");
                kind.objects.iter().flat_map(|objects| objects.by_owner_uid.get(&owner.uid)).collect::<Vec<_>>()
            }
            Err(error) => return Err(error),
        };
        objects.retain(|object| object.metadata.owner_references.iter().any(|reference| reference.uid == owner.uid));
        Ok(objects.into_iter().map(|object| Found { kind: kind.clone(), object }).collect())
    }
}
