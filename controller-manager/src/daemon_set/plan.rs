//! One step of a DaemonSet: each node gets its one pod, and then the rollout takes the room that is left.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::apps::{DaemonSet, DaemonSetStatus};
use keelson_api::core::Pod;
use keelson_api::{IntOrString, Time};

use super::site::{Site, Standing};
use crate::clock::sooner;
use crate::history::REVISION_LABEL;
use crate::notice::Notice;
use crate::pods::MAX_PER_ROUND;
use crate::pods::state::{self, is_active, lingers_for, ripens_in};

pub struct Observed<'a> {
    pub set: &'a DaemonSet,
    pub sites: &'a [Site<'a>],
    /// Those of the revisions that have the present template.
    pub hashes: &'a [&'a str],
    pub now: Time,
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// The names of nodes.
    pub create: Vec<&'a str>,
    pub delete: Vec<Arc<Pod>>,
    pub notices: Vec<Notice>,
    pub again: Option<Duration>,
}

/// How many nodes a rollout may have in hand at once.
#[derive(Clone, Copy)]
enum Pace {
    OnDelete,
    /// The old pod goes first.
    Replace(usize),
    /// The new pod comes first.
    Surge(usize),
}

/// What a node means to the rollout.
enum Progress<'a> {
    Settled,
    InHand,
    /// Its only pod is available, and outdated.
    Due(&'a Arc<Pod>),
}

pub fn plan<'a>(observed: &Observed<'a>) -> Plan<'a> {
    let (mut plan, pace) = (Plan::default(), observed.pace());
    if observed.set.metadata.is_deleting() {
        return plan;
    }
    let (mut in_hand, mut due) = (0, Vec::new());
    for site in observed.sites {
        match observed.tend(site, pace, &mut plan) {
            Progress::Settled => {}
            Progress::InHand => in_hand += 1,
            Progress::Due(pod) => due.push((site.node, pod)),
        }
    }
    let next = |most: usize| due.iter().take(most.saturating_sub(in_hand));
    match pace {
        Pace::OnDelete => {}
        Pace::Replace(most) => plan.delete.extend(next(most).map(|(_, pod)| Arc::clone(pod))),
        Pace::Surge(most) => plan.create.extend(next(most).map(|(node, _)| node)),
    }
    plan.create.truncate(MAX_PER_ROUND);
    plan.delete.truncate(MAX_PER_ROUND);
    plan
}

impl<'a> Observed<'a> {
    fn wanted(&self) -> impl Iterator<Item = &Site<'a>> {
        self.sites.iter().filter(|site| site.standing == Standing::Wanted)
    }

    fn pace(&self) -> Pace {
        let (strategy, nodes) = (&self.set.spec.update_strategy, self.wanted().count() as i32);
        let Some(rolling) = strategy.rolling_update.as_ref().filter(|_| strategy.r#type != "OnDelete") else {
            return Pace::OnDelete;
        };
        let in_nodes = |most: &Option<IntOrString>| most.as_ref().map_or(0, |most| most.at_least_of(nodes)) as usize;
        match in_nodes(&rolling.max_surge) {
            0 => Pace::Replace(in_nodes(&rolling.max_unavailable).max(1)),
            surge => Pace::Surge(surge),
        }
    }

    fn is_updated(&self, pod: &Pod) -> bool {
        pod.metadata.label(REVISION_LABEL).is_some_and(|hash| self.hashes.contains(&hash))
    }

    fn is_available(&self, pod: &Pod) -> bool {
        state::is_available(pod, self.set.spec.min_ready_seconds, self.now)
    }

    /// The pods that have not been told to stop, the one most worth keeping first.
    fn active(&self, site: &Site<'a>) -> Vec<&'a Arc<Pod>> {
        let mut active: Vec<_> = site.pods.iter().copied().filter(|pod| is_active(pod)).collect();
        active.sort_by_key(|pod| {
            (!self.is_available(pod), pod.spec.node_name.is_empty(), pod.metadata.creation_timestamp)
        });
        active
    }

    /// Does what a node needs, whatever the pace allows.
    fn tend(&self, site: &Site<'a>, pace: Pace, plan: &mut Plan<'a>) -> Progress<'a> {
        let (active, is_wanted) = (self.active(site), site.standing == Standing::Wanted);
        let mut has_ended = false;
        for pod in site.pods.iter().filter(|pod| pod.is_finished()) {
            has_ended = true;
            match lingers_for(pod, self.now) {
                None => {
                    let message = format!("The pod {} on {} has ended, and is removed", pod.metadata.name, site.node);
                    plan.notices.push(Notice::warning("FailedDaemonPod", message));
                    plan.delete.push(Arc::clone(pod));
                }
                wait => plan.again = sooner(plan.again, wait),
            }
        }

        let first = |is_updated| active.iter().copied().find(|pod| self.is_updated(pod) == is_updated);
        let kept = match (site.standing, pace, first(false), first(true)) {
            (Standing::Unwanted, ..) => vec![],
            (Standing::Tolerated, Pace::Replace(_) | Pace::Surge(_), _, new) => Vec::from_iter(new),
            (_, Pace::Surge(_), Some(old), Some(new)) if old.is_ready() && !self.is_available(new) => vec![old, new],
            (_, Pace::Surge(_), _, Some(new)) => vec![new],
            (_, Pace::Replace(_), Some(old), None) if !self.is_available(old) => vec![],
            _ => Vec::from_iter(active.first().copied()),
        };
        plan.delete.extend(active.iter().filter(|pod| !kept.contains(pod)).map(|pod| Arc::clone(pod)));

        // Only a surge lets a pod start beside one that is still stopping.
        let surges = matches!(pace, Pace::Surge(_));
        match active[..] {
            _ if !is_wanted => Progress::Settled,
            [] => {
                plan.create.extend((site.pods.is_empty() || (surges && !has_ended)).then_some(site.node));
                if surges { Progress::Settled } else { Progress::InHand }
            }
            [only] if self.is_available(only) => {
                if self.is_updated(only) {
                    Progress::Settled
                } else if has_ended {
                    Progress::InHand
                } else {
                    Progress::Due(only)
                }
            }
            [only] if surges => {
                plan.create.extend((!self.is_updated(only) && !has_ended).then_some(site.node));
                Progress::Settled
            }
            _ => Progress::InHand,
        }
    }

    /// The status, and how soon time alone will change it.
    pub fn status(&self) -> (DaemonSetStatus, Option<Duration>) {
        // During a surge the older pod speaks for its node, so that the rollout is not done while it is there.
        let speaking = |site: &Site<'a>| self.active(site).into_iter().min_by_key(|pod| self.is_updated(pod));
        let placed: Vec<_> = self.wanted().filter_map(speaking).collect();
        let count = |test: &dyn Fn(&Pod) -> bool| placed.iter().filter(|pod| test(pod)).count() as i32;
        let (desired, available) = (self.wanted().count() as i32, count(&|pod| self.is_available(pod)));
        let occupied = self.sites.iter().filter(|site| !site.pods.is_empty());
        let (current, astray): (Vec<_>, Vec<_>) = occupied.partition(|site| site.standing == Standing::Wanted);
        let status = DaemonSetStatus {
            desired_number_scheduled: desired,
            current_number_scheduled: current.len() as i32,
            number_misscheduled: astray.len() as i32,
            number_ready: count(&Pod::is_ready),
            number_available: available,
            number_unavailable: desired - available,
            updated_number_scheduled: count(&|pod| self.is_updated(pod)),
            observed_generation: self.set.metadata.generation,
            ..self.set.status.clone()
        };
        let pods = self.sites.iter().flat_map(|site| &site.pods);
        (status, pods.filter_map(|pod| ripens_in(pod, self.set.spec.min_ready_seconds, self.now)).min())
    }
}
