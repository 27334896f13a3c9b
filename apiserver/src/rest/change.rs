//! The one loop through which every write passes: read, plan, compare and swap.

use std::sync::Arc;

use keelson_api::fence::Term;
use keelson_api::meta::ManagedFieldsEntry;
use keelson_api::{Object, protobuf};

use super::fence::Fence;
use crate::cache::{Entry, Shelf};
use crate::server::{Server, entry_of};
use crate::status::Result;
use crate::storage::Swap;

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub shelf: &'a Shelf,
    pub namespace: &'a str,
    pub name: &'a str,
    pub dry_run: bool,
    /// The term as leader that the writer must still be in.
    pub fence: Option<&'a Term>,
}

pub trait Edit: Sync {
    /// Is asked again whenever another writer comes first.
    fn plan(&self, old: Option<&dyn Object>) -> impl Future<Output = Result<Plan>> + Send;
}

pub enum Plan {
    Put(Box<dyn Object>),
    /// Holds the object's last state, for the answer.
    Remove(Box<dyn Object>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Kept,
    Removed,
}

/// The first try starts from the cache, which saves a read: the swap proves that the cache was right. Where nothing is
/// swapped (an error, a dry run, no change), a read proves it instead.
pub async fn change(server: &Server, target: Target<'_>, edit: &impl Edit) -> Result<(Outcome, Arc<Entry>)> {
    let Target { shelf, namespace, name, dry_run, fence } = target;
    let mut fence = match fence {
        Some(term) => Some(Fence::check(server, term).await?),
        None => None,
    };
    let (mut current, mut is_proved) = (shelf.get(namespace, name), false);
    loop {
        let (old, revision) = (current.as_ref().map(|entry| entry.object()), revision_of(&current));
        let unwritten = match edit.plan(old.as_deref()).await {
            Err(error) => Err(error),
            Ok(plan) => {
                let (outcome, mut object) = match plan {
                    Plan::Put(object) if old.is_none() => (Outcome::Created, object),
                    Plan::Put(object) => (Outcome::Kept, object),
                    Plan::Remove(object) => (Outcome::Removed, object),
                };
                let finish = |object: &mut dyn Object, at| (outcome, Arc::new(Entry::new(&shelf.kind, object, at)));
                let is_same = outcome == Outcome::Kept && old.as_deref().is_some_and(|old| settle(&mut *object, old));
                if dry_run || is_same {
                    Ok(finish(&mut *object, revision))
                } else {
                    let value = (outcome != Outcome::Removed).then(|| Entry::to_stored(&mut *object));
                    let (key, lifetime) = (shelf.key(namespace, name), shelf.kind.info().lifetime);
                    let found = loop {
                        let guard = fence.as_ref().map(|fence| &fence.guard);
                        match (server.store.swap(&key, revision, value.clone(), lifetime, guard).await?, &mut fence) {
                            (Swap::Done(revision), _) => return Ok(finish(&mut *object, revision)),
                            (Swap::Lost(found), _) => break found,
                            (Swap::Stopped(lease), Some(fence)) => fence.follow(lease)?,
                            (Swap::Stopped(_), None) => unreachable!("only a guard stops a swap"),
                        }
                    };
                    current = found.map(|stored| entry_of(shelf, &stored)).transpose()?;
                    is_proved = true;
                    continue;
                }
            }
        };
        if !std::mem::replace(&mut is_proved, true) {
            current = server.read(shelf, namespace, name).await?;
        }
        if revision_of(&current) == revision {
            return unwritten;
        }
    }
}

fn revision_of(entry: &Option<Arc<Entry>>) -> i64 {
    entry.as_ref().map_or(0, |entry| entry.revision)
}

/// Whether `new` differs from `old` in no more than its managers' times. If so, it takes the old times.
fn settle(new: &mut dyn Object, old: &dyn Object) -> bool {
    let timeless = |entry: &ManagedFieldsEntry| ManagedFieldsEntry { time: None, ..entry.clone() };
    let (before, after) = (&old.metadata().managed_fields, &new.metadata().managed_fields);
    if before.len() != after.len()
        || !after.iter().all(|one| before.iter().any(|other| timeless(one) == timeless(other)))
    {
        return false;
    }
    new.metadata_mut().resource_version.clone_from(&old.metadata().resource_version);
    let timed = std::mem::replace(&mut new.metadata_mut().managed_fields, before.clone());
    let is_same = protobuf::encode(new) == protobuf::encode(old);
    if !is_same {
        new.metadata_mut().managed_fields = timed;
    }
    is_same
}
