//! The ControllerRevisions of StatefulSets and DaemonSets: one for each template that they have had.

mod plan;

use std::sync::Arc;

use anyhow::ensure;
use keelson_api::apps::{ControllerRevision, DaemonSet, StatefulSet};
use keelson_api::core::PodTemplateSpec;
use keelson_client::{Cache, Key, Queue, Result, Subscription, delete_unchanged};

use self::plan::Step;
pub use self::plan::{hash, template_of};
use crate::controller::{for_all, unless_namespace_ends};
use crate::ownership::{Dependents, Owner};
use crate::writer::Writer;

/// On a pod, it says which revision the pod was made from.
pub const REVISION_LABEL: &str = "controller-revision-hash";

pub trait Versioned: Owner {
    /// The label under which a revision carries its hash.
    const HASH_LABEL: &'static str;

    fn template(&self) -> &PodTemplateSpec;
    fn history_limit(&self) -> Option<i32>;
    fn collisions(&self) -> Option<i32>;
    fn count_collision(&mut self);
}

macro_rules! versioned {
    ($($kind:ty: $label:expr),*) => {$(
        impl Versioned for $kind {
            const HASH_LABEL: &'static str = $label;

            fn template(&self) -> &PodTemplateSpec {
                &self.spec.template
            }

            fn history_limit(&self) -> Option<i32> {
                self.spec.revision_history_limit
            }

            fn collisions(&self) -> Option<i32> {
                self.status.collision_count
            }

            fn count_collision(&mut self) {
                *self.status.collision_count.get_or_insert(0) += 1;
            }
        }
    )*};
}

versioned!(DaemonSet: REVISION_LABEL, StatefulSet: "controller.kubernetes.io/hash");

pub struct Revisions {
    /// Oldest first.
    pub all: Vec<Arc<ControllerRevision>>,
    /// The one that has the present template.
    pub newest: Arc<ControllerRevision>,
}

pub struct History(Dependents<ControllerRevision>);

impl History {
    pub fn new(revisions: Writer<ControllerRevision>) -> Self {
        Self(Dependents::new(revisions))
    }

    pub fn feed<O: Versioned>(&self, queue: &Queue<Key>, owners: &Cache<O>) -> Subscription {
        self.0.feed(queue, owners)
    }

    /// Sees to it that the owner's template is its newest revision. `None` if it could not, and need not try again.
    pub async fn record<O: Versioned>(&self, owner: &O, owners: &Writer<O>) -> anyhow::Result<Option<Revisions>> {
        let (writer, mut all) = (&self.0.all, self.0.claim(owner, &owners.api, |_| true).await?);
        all.sort_by_key(|revision| (revision.revision, revision.metadata.creation_timestamp));
        let written = match plan::step(owner, &all) {
            Step::Keep(newest) => return Ok(Some(Revisions { all, newest })),
            _ if owner.metadata().is_deleting() => None,
            Step::Renumber(revision) => writer.update(&revision).await?,
            Step::Create(revision) => match writer.create(&revision).await {
                Err(error) if error.is_already_exists() => {
                    let existing = writer.api.get(&Key::of(&revision)).await?;
                    ensure!(plan::is_collision(owner, &existing), "the cache lacks {}", revision.metadata.name);
                    let mut counted = owner.clone();
                    counted.count_collision();
                    owners.report(owner, &counted).await.map(|()| None)?
                }
                outcome => unless_namespace_ends(outcome)?,
            },
        };
        Ok(written.map(Arc::new).map(|newest| {
            all.retain(|revision| revision.metadata.uid != newest.metadata.uid);
            all.push(newest.clone());
            Revisions { all, newest }
        }))
    }

    pub async fn trim(
        &self,
        owner: &impl Versioned,
        Revisions { all, newest }: &Revisions,
        is_used: impl Fn(&ControllerRevision) -> bool + Send,
    ) -> Result<()> {
        let is_needed =
            |revision: &ControllerRevision| revision.metadata.uid == newest.metadata.uid || is_used(revision);
        let expired = plan::expired(all, owner.history_limit().filter(|_| !owner.metadata().is_deleting()), is_needed);
        for_all(&expired, |old| async { self.0.all.delete(old, &delete_unchanged(&old.metadata)).await }).await
    }
}
