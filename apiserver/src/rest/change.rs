//! The one loop through which every write passes: read, plan, compare and swap.

use std::sync::Arc;

use keelson_api::fence::Term;
use keelson_api::meta::ManagedFieldsEntry;
use keelson_api::{Object, protobuf};
use keelson_kinds::{Kind, deletion};

use super::Source;
use super::fence::Fence;
use crate::admission::quota::Charge;
use crate::allocation;
use crate::cache::{Entry, Shelf};
use crate::server::Server;
use crate::status::{Result, Subject};
use crate::storage::Swap;

/// Of many writers that want the same bitmap one wins each round, so this is more than can be at work at once.
const MAX_STALE_TRIES: u32 = 500;

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub source: &'a Source,
    pub namespace: &'a str,
    pub name: &'a str,
    pub dry_run: bool,
    /// The term as leader that the writer must still be in.
    pub fence: Option<&'a Term>,
}

pub trait Edit: Sync {
    /// Is asked again whenever another writer comes first.
    fn plan(&self, old: Option<&dyn Object>) -> impl Future<Output = Result<Plan>> + Send;

    /// Whether quotas have a say.
    fn is_charged(&self) -> bool {
        false
    }
}

pub enum Plan {
    Put(Box<dyn Object>),
    /// Holds the object's last state, for the answer.
    Remove(Box<dyn Object>),
}

impl Plan {
    pub fn settled(kind: &dyn Kind, object: Box<dyn Object>) -> Self {
        if deletion::is_over(kind, &*object) { Self::Remove(object) } else { Self::Put(object) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Kept,
    Removed,
}

/// What came of one plan.
enum Try {
    Written(Outcome, Arc<Entry>),
    /// A dry run, or no change.
    Unwritten(Outcome, Arc<Entry>),
    /// Another writer came first, and left this.
    Lost(Option<Arc<Entry>>),
    /// Something else that the plan counted on has changed.
    Stale,
}

/// The first try starts from the cache, which saves a read: the swap proves that the cache was right. Where nothing is
/// swapped (an error, a dry run, no change), a read proves it instead.
pub async fn change(server: &Server, target: Target<'_>, edit: &impl Edit) -> Result<(Outcome, Arc<Entry>)> {
    let Target { source, namespace, name, fence, .. } = target;
    let mut fence = match fence {
        Some(term) => Some(Fence::check(server, term).await?),
        None => None,
    };
    let (mut current, mut is_proved) = (source.shelf.get(namespace, name), false);
    let mut stale_tries = 0;
    let (outcome, entry) = loop {
        let revision = revision_of(&current);
        let plan = plan(server, target, current.as_ref(), edit).await;
        let unwritten = match plan {
            Err(error) => Err(error),
            Ok(planned) => match carry_out(server, target, planned, revision, &mut fence).await? {
                Try::Written(outcome, entry) => break (outcome, entry),
                Try::Unwritten(outcome, entry) => Ok((outcome, entry)),
                Try::Lost(found) => {
                    (current, is_proved) = (found, true);
                    continue;
                }
                Try::Stale => {
                    stale_tries += 1;
                    if stale_tries > MAX_STALE_TRIES {
                        return Err(Subject::new(source.kind.resource(), name).conflict("what it needs is taken"));
                    }
                    server.cache.catch_up(&server.store).await?;
                    continue;
                }
            },
        };
        if !std::mem::replace(&mut is_proved, true) {
            current = server.read(&source.shelf, namespace, name).await?;
        }
        if revision_of(&current) == revision {
            break unwritten?;
        }
    };
    Ok((outcome, source.show_one(server, entry).await?))
}

/// Both objects are in the form in which they are stored.
struct Planned {
    outcome: Outcome,
    old: Option<Box<dyn Object>>,
    new: Box<dyn Object>,
    is_charged: bool,
}

async fn plan(server: &Server, target: Target<'_>, current: Option<&Arc<Entry>>, edit: &impl Edit) -> Result<Planned> {
    let mut old = match current {
        Some(entry) => Some(target.source.show_one(server, entry.clone()).await?.object()),
        None => None,
    };
    let (outcome, mut new) = match edit.plan(old.as_deref()).await? {
        Plan::Put(object) if old.is_none() => (Outcome::Created, object),
        Plan::Put(object) => (Outcome::Kept, object),
        Plan::Remove(object) => (Outcome::Removed, object),
    };
    if let Some(lens) = &target.source.lens {
        (old, new) = (current.map(|entry| entry.object()), lens.store(server, new).await?);
    }
    Ok(Planned { outcome, old, new, is_charged: edit.is_charged() && outcome != Outcome::Removed })
}

async fn carry_out(
    server: &Server,
    Target { source, namespace, name, dry_run, .. }: Target<'_>,
    Planned { outcome, old, mut new, is_charged }: Planned,
    revision: i64,
    fence: &mut Option<Fence<'_>>,
) -> Result<Try> {
    let (shelf, kind) = (&source.shelf, &source.shelf.kind);
    let mut guards = Vec::new();
    if let Some(lens) = source.lens.as_ref().filter(|_| outcome == Outcome::Created) {
        guards.push(lens.guard_definition(server, name)?);
    }
    let charge =
        if is_charged { Charge::open(server, source.kind.resource(), old.as_deref(), &*new).await } else { None };
    let key = shelf.key(namespace, name);
    let is_same = outcome == Outcome::Kept && old.as_deref().is_some_and(|old| settle(&mut *new, old));
    if dry_run || (is_same && !has_older_key(server, shelf, &key).await?) {
        Charge::guards(charge.as_ref(), old.as_deref(), &*new).await?;
        return Ok(Try::Unwritten(outcome, Entry::new(kind, &mut *new, revision).into()));
    }
    let stays = outcome != Outcome::Removed;
    let Some(claims) = allocation::claims(server, old.as_deref(), stays.then_some(&*new)).await? else {
        return Ok(Try::Stale);
    };
    guards.extend(claims);
    let value = stays.then(|| server.cache.encode(shelf, &key, &mut *new)).transpose()?;
    loop {
        // Quotas and the fence are looked at again without a new plan.
        let charges = Charge::guards(charge.as_ref(), old.as_deref(), &*new).await?;
        let all: Vec<_> =
            guards.iter().chain(&charges).chain(fence.as_ref().map(|fence| &fence.guard)).cloned().collect();
        match server.store.swap(&key, revision, value.clone(), kind.info().lifetime, &all).await? {
            Swap::Done(revision) => return Ok(Try::Written(outcome, Entry::new(kind, &mut *new, revision).into())),
            Swap::Lost(found) => {
                return Ok(Try::Lost(found.map(|stored| server.entry_of(shelf, &stored)).transpose()?));
            }
            Swap::Stopped(mut found) => {
                fence.iter_mut().try_for_each(|fence| fence.follow(found.pop().flatten()))?;
                let revisions = found.iter().map(|stored| stored.as_ref().map_or(0, |stored| stored.mod_revision));
                if guards.iter().zip(revisions).any(|(guard, revision)| guard.revision != revision) {
                    return Ok(Try::Stale);
                }
            }
        }
    }
}

/// Writing an object as it is moves it to the current key of its encryption.
async fn has_older_key(server: &Server, shelf: &Shelf, key: &str) -> Result<bool> {
    let (encryption, place) = (&server.cache.encryption, shelf.place(key));
    let stored = if encryption.has_choice(place) { server.store.get(key).await? } else { None };
    Ok(stored.is_some_and(|stored| !encryption.is_current(place, &stored.value)))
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
    let is_same = new.rest() == old.rest() && protobuf::encode(new) == protobuf::encode(old);
    if !is_same {
        new.metadata_mut().managed_fields = timed;
    }
    is_same
}
