//! One step of a rollout. It edits copies of the ReplicaSets, and the differences are the actions.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::{Deployment, ReplicaSet};

use super::sizes::{self, Bounds, is_observed, size};
use super::{revision, status};

pub struct Observed<'a> {
    pub deployment: &'a Deployment,
    pub sets: &'a [Arc<ReplicaSet>],
    /// Whether any pod of a ReplicaSet has yet to end, even one that is stopping.
    pub has_pods: &'a dyn Fn(&ReplicaSet) -> bool,
    pub now: Time,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Create(ReplicaSet),
    /// `from` is the size that it had.
    Update {
        set: ReplicaSet,
        from: i32,
    },
    Delete(ReplicaSet),
}

pub struct Plan {
    pub actions: Vec<Action>,
    /// With the status and revision to report once the actions are done.
    pub deployment: Deployment,
    pub deadline_in: Option<Duration>,
}

/// A Deployment's ReplicaSets.
pub struct Sets {
    /// The one that has the current template.
    pub new: Option<ReplicaSet>,
    /// Oldest first.
    pub old: Vec<ReplicaSet>,
}

impl Sets {
    fn new(deployment: &Deployment, sets: &[Arc<ReplicaSet>]) -> Self {
        let mut old: Vec<ReplicaSet> = sets.iter().map(|set| ReplicaSet::clone(set)).collect();
        old.sort_by_cached_key(|set| {
            (set.metadata.creation_timestamp, revision::number(set), set.metadata.name.clone())
        });
        let new = old.iter().position(|set| revision::has_template(deployment, set)).map(|index| old.remove(index));
        Self { new, old }
    }

    pub fn all(&self) -> impl Iterator<Item = &ReplicaSet> {
        self.old.iter().chain(&self.new)
    }

    fn next_revision(&self) -> i64 {
        self.old.iter().map(revision::number).max().unwrap_or(0).saturating_add(1)
    }
}

pub fn plan(observed: &Observed<'_>) -> Plan {
    let Observed { deployment, now, .. } = *observed;
    let (mut sets, bounds) = (Sets::new(deployment, observed.sets), Bounds::of(deployment));
    let mut updated = deployment.clone();
    if !deployment.metadata.is_deleting() {
        step(observed, &mut sets, bounds);
    }
    if let Some(new) = &sets.new {
        revision::publish(&mut updated, new);
    }
    let deadline_in = status::update(&mut updated, deployment, &sets, bounds, now);

    let at_rest = deployment.spec.paused || status::is_complete(&updated);
    let expired =
        if at_rest && !deployment.metadata.is_deleting() { take_expired(deployment, &mut sets) } else { Vec::new() };
    let write = |set: ReplicaSet| match observed.sets.iter().find(|before| before.metadata.uid == set.metadata.uid) {
        None => Some(Action::Create(set)),
        Some(before) => (**before != set).then(|| Action::Update { set, from: size(before) }),
    };
    let writes = sets.new.into_iter().chain(sets.old).filter_map(write);
    Plan { actions: writes.chain(expired.into_iter().map(Action::Delete)).collect(), deployment: updated, deadline_in }
}

fn step(observed: &Observed<'_>, sets: &mut Sets, bounds: Bounds) {
    let (deployment, next) = (observed.deployment, sets.next_revision());
    // Before any edit: the counts of a ReplicaSet that has not caught up with its spec prove nothing.
    let counts_hold = sets.all().all(is_observed);
    if let Some(new) = &mut sets.new {
        revision::make_current(new, deployment, next);
    }
    let create = || revision::new_set(deployment, next);

    if deployment.spec.paused {
        sizes::scale(sets, bounds);
    } else if deployment.spec.strategy.r#type == "Recreate" {
        let is_running = |set: &ReplicaSet| !sizes::is_empty(set) || (observed.has_pods)(set);
        if !sets.old.iter().any(is_running) {
            bounds.resize(sets.new.get_or_insert_with(create), bounds.replicas);
        }
        sets.old.iter_mut().filter(|set| size(set) > 0).for_each(|set| bounds.resize(set, 0));
    } else if sizes::was_rescaled(sets, bounds) {
        sizes::scale(sets, bounds);
    } else {
        let new = sets.new.get_or_insert_with(create);
        if counts_hold {
            sizes::roll(new, &mut sets.old, bounds);
        }
    }
}

/// The old ReplicaSets beyond the history limit, as far as they are empty.
fn take_expired(deployment: &Deployment, sets: &mut Sets) -> Vec<ReplicaSet> {
    let limit = deployment.spec.revision_history_limit.unwrap_or(i32::MAX).max(0) as usize;
    sets.old.retain(|set| !set.metadata.is_deleting());
    sets.old.sort_by_key(revision::number);
    let excess = sets.old.len().saturating_sub(limit);
    sets.old.extract_if(..excess, |set| sizes::is_empty(set)).collect()
}
