//! How many replicas each ReplicaSet gets.

use std::cmp::Reverse;

use keelson_api::apps::{Deployment, ReplicaSet};

use super::plan::Sets;

/// The Deployment's replicas, and those plus its surge, at the time a ReplicaSet was last sized.
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";

/// What a Deployment's strategy allows, in pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub replicas: i32,
    pub max_total: i32,
    pub min_available: i32,
}

impl Bounds {
    pub fn of(deployment: &Deployment) -> Self {
        let replicas = deployment.spec.replicas.unwrap_or(1);
        let Some(rolling) = deployment.spec.strategy.rolling_update.as_ref().filter(|_| replicas > 0) else {
            return Self { replicas, max_total: replicas, min_available: replicas };
        };
        let surge = rolling.max_surge.as_ref().map_or(0, |surge| surge.at_least_of(replicas));
        // With neither, no rollout could take its first step.
        let unavailable =
            rolling.max_unavailable.as_ref().map_or(0, |most| most.at_most_of(replicas)).max((surge == 0).into());
        Self { replicas, max_total: replicas.saturating_add(surge), min_available: (replicas - unavailable).max(0) }
    }

    pub fn resize(self, set: &mut ReplicaSet, size: i32) {
        set.spec.replicas = Some(size);
        set.metadata.annotations.insert(DESIRED_REPLICAS.to_owned(), self.replicas.to_string());
        set.metadata.annotations.insert(MAX_REPLICAS.to_owned(), self.max_total.to_string());
    }
}

fn narrow(count: i64) -> i32 {
    count.clamp(0, i32::MAX.into()) as i32
}

pub fn sum<'a>(sets: impl IntoIterator<Item = &'a ReplicaSet>, count: impl Fn(&ReplicaSet) -> i32) -> i32 {
    sets.into_iter().map(count).fold(0, i32::saturating_add)
}

pub fn size(set: &ReplicaSet) -> i32 {
    set.spec.replicas.unwrap_or(1)
}

pub fn is_observed(set: &ReplicaSet) -> bool {
    set.status.observed_generation >= set.metadata.generation
}

pub fn is_empty(set: &ReplicaSet) -> bool {
    size(set) == 0 && set.status.replicas == 0 && is_observed(set)
}

/// The available pods that it is going to keep.
fn available(set: &ReplicaSet) -> i32 {
    set.status.available_replicas.min(size(set))
}

fn noted(set: &ReplicaSet, annotation: &str) -> Option<i32> {
    set.metadata.annotations.get(annotation)?.parse().ok()
}

/// Whether the Deployment's replicas changed since a ReplicaSet that has pods was sized.
pub fn was_rescaled(sets: &Sets, bounds: Bounds) -> bool {
    sets.all().any(|set| size(set) > 0 && noted(set, DESIRED_REPLICAS).is_some_and(|then| then != bounds.replicas))
}

/// Grows the new ReplicaSet and shrinks the old ones, as far as the bounds allow now.
pub fn roll(new: &mut ReplicaSet, old: &mut [ReplicaSet], bounds: Bounds) {
    let total = sum(old.iter().chain([&*new]), |set| size(set).max(set.status.replicas));
    let room = (bounds.max_total - total).max(0);
    let mut spare = sum(old.iter().chain([&*new]), available) - bounds.min_available;
    bounds.resize(new, size(new).saturating_add(room).min(bounds.replicas));

    // Pods that are not available cost nothing to lose, but enough of them stay to meet the minimum if they recover.
    let mut expendable = sum(&*old, |set| size(set) - available(set)).saturating_add(spare.min(0));
    for set in old {
        let unhealthy = (size(set) - available(set)).min(expendable).max(0);
        let healthy = available(set).min(spare).max(0);
        (expendable, spare) = (expendable - unhealthy, spare - healthy);
        if unhealthy + healthy > 0 {
            bounds.resize(set, size(set) - unhealthy - healthy);
        }
    }
}

/// Follows the Deployment's replicas without advancing its rollout.
pub fn scale(sets: &mut Sets, bounds: Bounds) {
    let rescaled = was_rescaled(sets, bounds);
    let done = sets.new.as_ref().is_some_and(|new| size(new) == bounds.replicas && available(new) == bounds.replicas);
    let newest_first = sets.new.iter_mut().chain(sets.old.iter_mut().rev());
    let (mut active, mut idle): (Vec<_>, Vec<_>) = newest_first.partition(|set| size(set) > 0);
    if active.len() <= 1 {
        active.iter_mut().chain(&mut idle).take(1).for_each(|only| bounds.resize(only, bounds.replicas));
    } else if done && bounds.replicas > 0 {
        active.iter_mut().skip(1).for_each(|old| bounds.resize(old, 0));
        bounds.resize(active[0], bounds.replicas);
    } else if rescaled {
        share_out(active, bounds);
    }
}

/// Each keeps its share of the allowed total, so scaling does not favour a version that has yet to prove itself.
/// The largest takes what rounding leaves. Shares come from annotations, so a step that was cut short can be resumed.
fn share_out(mut sets: Vec<&mut ReplicaSet>, bounds: Bounds) {
    let total = sum(sets.iter().map(|set| &**set), size);
    let mut left = bounds.max_total - total;
    if left < 0 {
        sets.reverse();
    }
    sets.sort_by_key(|set| Reverse(size(set)));
    for set in &mut sets {
        let then = i64::from(noted(set, MAX_REPLICAS).filter(|then| *then > 0).unwrap_or(total));
        let share = narrow((i64::from(size(set)) * i64::from(bounds.max_total) + then / 2) / then);
        let change = (share - size(set)).clamp(left.min(0), left.max(0));
        bounds.resize(set, size(set) + change);
        left -= change;
    }
    for set in sets {
        let change = left.max(-size(set));
        bounds.resize(set, size(set) + change);
        left -= change;
    }
}
