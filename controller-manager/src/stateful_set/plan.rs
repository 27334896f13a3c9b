//! One step of a StatefulSet: first the members that are wanted, then those that are not, and then the rollout.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::apps::{StatefulSet, StatefulSetStatus};
use keelson_api::core::{PersistentVolumeClaim, Pod};

use super::member::{self, Version};
use crate::clock::sooner;
use crate::notice::Notice;
use crate::pods::MAX_PER_ROUND;
use crate::pods::state::{self, is_active, lingers_for, ripens_in};

/// With "true", a rollout that is stuck on a pod of a broken revision goes on once the template is changed.
pub const RECOVER: &str = "keelson.dev/replace-broken-pods";

pub struct Observed<'a> {
    pub set: &'a StatefulSet,
    /// By ordinal.
    pub pods: &'a BTreeMap<i64, Arc<Pod>>,
    pub claim: &'a (dyn Fn(&str) -> Option<Arc<PersistentVolumeClaim>> + Sync),
    /// The revision that was last rolled out in full, and the one that has the present template.
    pub current: Version<'a>,
    pub update: Version<'a>,
    pub now: Time,
}

/// To be carried out in this order: a claim must say whose it is before its pod goes, and exist before one comes.
#[derive(Debug, Default)]
pub struct Plan {
    pub change_claims: Vec<PersistentVolumeClaim>,
    pub delete: Vec<Arc<Pod>>,
    pub create_claims: Vec<PersistentVolumeClaim>,
    pub create: Vec<Pod>,
    pub relabel: Vec<Pod>,
    pub notices: Vec<Notice>,
    pub again: Option<Duration>,
}

pub fn plan(observed: &Observed<'_>) -> Plan {
    let mut plan = Plan::default();
    if !observed.set.metadata.is_deleting() {
        observed.pods.iter().for_each(|(ordinal, pod)| observed.upkeep(*ordinal, pod, &mut plan));
        _ = observed.advance(&mut plan);
    }
    plan
}

impl Observed<'_> {
    fn wanted(&self) -> Range<i64> {
        let start = self.set.spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start).into();
        start..start + i64::from(self.set.spec.replicas.unwrap_or(1))
    }

    fn rolls(&self) -> bool {
        self.set.spec.update_strategy.r#type != "OnDelete"
    }

    /// The lowest ordinal that gets the new template.
    fn partition(&self) -> i64 {
        let rolling = self.set.spec.update_strategy.rolling_update.as_ref();
        self.wanted().start + i64::from(rolling.and_then(|rolling| rolling.partition).unwrap_or(0))
    }

    fn version_of(&self, ordinal: i64) -> Version<'_> {
        if ordinal < self.partition() { self.current } else { self.update }
    }

    fn is_available(&self, pod: &Pod) -> bool {
        state::is_available(pod, self.set.spec.min_ready_seconds, self.now)
    }

    /// Where the order matters, nothing else happens until what was just looked at has settled.
    fn wait_if_ordered(&self) -> ControlFlow<()> {
        if self.set.spec.pod_management_policy == "Parallel" {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    fn advance(&self, plan: &mut Plan) -> ControlFlow<()> {
        self.fill(plan)?;
        self.shrink(plan)?;
        if self.rolls() {
            self.roll(plan);
        }
        ControlFlow::Continue(())
    }

    fn fill(&self, plan: &mut Plan) -> ControlFlow<()> {
        for ordinal in self.wanted() {
            match self.pods.get(&ordinal) {
                Some(pod) if self.is_available(pod) => continue,
                Some(pod) if pod.metadata.is_deleting() => {}
                Some(pod) if pod.is_finished() => match lingers_for(pod, self.now) {
                    None => plan.delete.push(pod.clone()),
                    wait => plan.again = sooner(plan.again, wait),
                },
                Some(pod) if self.wait_if_ordered().is_break() && self.is_broken(ordinal, pod) => {
                    let message = format!("Replacing {}, which is not ready and outdated", pod.metadata.name);
                    plan.notices.push(Notice::normal("ReplacingBrokenPod", message));
                    plan.delete.push(pod.clone());
                }
                Some(_) => {}
                None if plan.create.len() >= MAX_PER_ROUND => return ControlFlow::Break(()),
                None => self.add(ordinal, plan),
            }
            self.wait_if_ordered()?;
        }
        ControlFlow::Continue(())
    }

    fn add(&self, ordinal: i64, plan: &mut Plan) {
        match self.claims_of(ordinal).find(|claim| member::is_going(self.set, claim, ordinal)) {
            Some(claim) => {
                let message = format!("The claim {} must go before its pod can return", claim.metadata.name);
                plan.notices.push(Notice::normal("WaitingForClaim", message));
            }
            None => {
                plan.create_claims.extend(self.missing_claims(ordinal));
                plan.create.push(member::new_pod(self.set, ordinal, self.version_of(ordinal)));
            }
        }
    }

    /// A pod of the current revision gets the benefit of the doubt while another of that revision is ready.
    fn is_broken(&self, ordinal: i64, pod: &Pod) -> bool {
        let (has, wanted) = (member::revision(pod), self.version_of(ordinal).name);
        let any = |revision, is_ready| {
            self.pods.values().any(|other| member::revision(other) == revision && other.is_ready() == is_ready)
        };
        self.set.metadata.annotation(RECOVER) == Some("true")
            && self.rolls()
            && !pod.is_ready()
            && has != wanted
            && (has != self.current.name || !(any(has, true) || any(wanted, false)))
    }

    /// In order, a pod that is unwell goes only if no lower one is unwell too.
    fn shrink(&self, plan: &mut Plan) -> ControlFlow<()> {
        let leaving = || self.pods.iter().filter(|(ordinal, _)| !self.wanted().contains(ordinal)).map(|(_, pod)| pod);
        let first_unwell = leaving().find(|pod| !self.is_available(pod));
        for pod in leaving().rev() {
            let may_go = self.wait_if_ordered().is_continue() || self.is_available(pod) || first_unwell == Some(pod);
            if may_go && !pod.metadata.is_deleting() && plan.delete.len() < MAX_PER_ROUND {
                plan.delete.push(pod.clone());
            }
            self.wait_if_ordered()?;
        }
        ControlFlow::Continue(())
    }

    /// From the highest ordinal down, one pod at a time.
    fn roll(&self, plan: &mut Plan) {
        let is_outdated = |pod: &Pod| member::revision(pod) != self.update.name;
        let mut downwards = (self.partition()..self.wanted().end).rev().map(|ordinal| self.pods.get(&ordinal));
        let next = downwards.find(|pod| pod.is_none_or(|pod| is_outdated(pod) || !self.is_available(pod))).flatten();
        plan.delete.extend(next.filter(|pod| is_outdated(pod) && is_active(pod)).cloned());
    }

    /// What a pod needs whatever the others do.
    fn upkeep(&self, ordinal: i64, pod: &Pod, plan: &mut Plan) {
        let (is_wanted, identity) = (self.wanted().contains(&ordinal), member::identity(&pod.metadata.name, ordinal));
        if is_active(pod) && identity.iter().any(|(key, value)| pod.metadata.labels.get(key) != Some(value)) {
            let mut pod = pod.clone();
            pod.metadata.labels.extend(identity);
            plan.relabel.push(pod);
        }
        if is_wanted && is_active(pod) && pod.status.phase == "Pending" {
            plan.create_claims.extend(self.missing_claims(ordinal));
        }
        let owner = member::claim_owner(self.set, (!is_wanted).then_some(pod));
        for claim in self.claims_of(ordinal).filter(|claim| !claim.metadata.is_deleting()) {
            let mut changed = PersistentVolumeClaim::clone(&claim);
            let is_ours = |uid: &String| *uid == self.set.metadata.uid || *uid == pod.metadata.uid;
            changed.metadata.owner_references.retain(|old| !is_ours(&old.uid) || Some(old) == owner.as_ref());
            match (changed.metadata.controller(), &owner) {
                (None, _) => changed.metadata.owner_references.extend(owner.clone()),
                (Some(other), Some(owner)) if other != owner => {
                    let message = format!(
                        "The retention policy cannot apply to {}, which the {} {} controls",
                        claim.metadata.name, other.kind, other.name
                    );
                    plan.notices.push(Notice::warning("ConflictingController", message));
                }
                _ => {}
            }
            plan.change_claims.extend(Some(changed).filter(|changed| *changed != *claim));
        }
    }

    fn claims_of(&self, ordinal: i64) -> impl Iterator<Item = Arc<PersistentVolumeClaim>> {
        let templates = self.set.spec.volume_claim_templates.iter();
        templates.filter_map(move |template| (self.claim)(&member::claim_name(self.set, template, ordinal)))
    }

    fn missing_claims(&self, ordinal: i64) -> impl Iterator<Item = PersistentVolumeClaim> {
        let wanted =
            self.set.spec.volume_claim_templates.iter().map(move |one| member::new_claim(self.set, one, ordinal));
        wanted.filter(|claim| (self.claim)(&claim.metadata.name).is_none())
    }

    /// The status, and how soon time alone will change it.
    pub fn status(&self) -> (StatefulSetStatus, Option<Duration>) {
        let count = |test: &dyn Fn(&Pod) -> bool| self.pods.values().filter(|pod| test(pod)).count() as i32;
        let having =
            |version: Version<'_>| count(&|pod| !pod.metadata.is_deleting() && member::revision(pod) == version.name);
        let (replicas, ready_replicas) = (count(&|_| true), count(&|pod| is_active(pod) && pod.is_ready()));
        let is_done = [replicas, ready_replicas, having(self.update)] == [self.set.spec.replicas.unwrap_or(1); 3];
        let current = if is_done && self.rolls() { self.update } else { self.current };
        let status = StatefulSetStatus {
            observed_generation: self.set.metadata.generation,
            replicas,
            ready_replicas,
            available_replicas: count(&|pod| self.is_available(pod)),
            current_replicas: having(current),
            updated_replicas: having(self.update),
            current_revision: current.name.to_owned(),
            update_revision: self.update.name.to_owned(),
            collision_count: self.set.status.collision_count.or(Some(0)),
            conditions: self.set.status.conditions.clone(),
        };
        let min_ready = self.set.spec.min_ready_seconds;
        (status, self.pods.values().filter_map(|pod| ripens_in(pod, min_ready, self.now)).min())
    }
}
