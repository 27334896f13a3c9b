use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Result, ensure};
use keelson_api::Time;
use serde::Deserialize;
use serde_json::Value;

use crate::config::settings;
use crate::{Background, Cluster, Diagnosis, Nomination, Plugin, PodInfo, Refusal, Reuse, Trial};

/// Makes room for a pod by deleting as few and as unimportant pods of lower priority as will do.
#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DefaultPreemption {
    /// The search goes on until it has this many nodes to choose from, and one of them breaks no budget.
    min_candidate_nodes_percentage: usize,
    min_candidate_nodes_absolute: usize,
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self { min_candidate_nodes_percentage: 10, min_candidate_nodes_absolute: 100 }
    }
}

struct Candidate {
    position: usize,
    /// The most important first.
    victims: Vec<Arc<PodInfo>>,
    /// How many of them a disruption budget protects.
    protected: usize,
}

impl Plugin for DefaultPreemption {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        let plugin: Self = settings(args)?;
        let (percentage, absolute) = (plugin.min_candidate_nodes_percentage, plugin.min_candidate_nodes_absolute);
        ensure!(percentage <= 100, "minCandidateNodesPercentage is at most 100");
        ensure!(percentage > 0 || absolute > 0, "one of the two least numbers of candidates must be above 0");
        Ok(Box::new(plugin))
    }

    fn make_room(
        &self,
        pod: &PodInfo,
        trial: &mut Trial<'_>,
        diagnosis: &Diagnosis,
    ) -> Option<Result<Nomination, String>> {
        if pod.pod.spec.preemption_policy.as_deref() == Some("Never") {
            return Some(Err("preemption: not eligible due to preemptionPolicy=Never.".to_owned()));
        }
        let hopeful = &diagnosis.hopeful;
        let enough = (hopeful.len() * self.min_candidate_nodes_percentage / 100).max(self.min_candidate_nodes_absolute);
        let mut failures = Diagnosis { nodes: diagnosis.nodes, ..Diagnosis::default() };
        Refusal::new("Preemption is not helpful for scheduling")
            .count(&mut failures.reasons, diagnosis.nodes - hopeful.len());
        let (mut candidates, mut has_harmless) = (Vec::new(), false);
        for position in hopeful {
            match Candidate::at(*position, pod, trial) {
                Ok(candidate) => {
                    has_harmless |= candidate.protected == 0;
                    candidates.push(candidate);
                }
                Err(refusal) => refusal.count(&mut failures.reasons, 1),
            }
            trial.restore_all();
            if has_harmless && candidates.len() >= enough {
                break;
            }
        }
        let best = candidates.into_iter().min_by_key(Candidate::harm).ok_or_else(|| format!("preemption: {failures}"));
        Some(best.map(|best| Nomination {
            node: trial.cluster().nodes()[best.position].name.clone(),
            victims: best.victims,
        }))
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}

impl Candidate {
    /// Takes out all lesser pods, and lets back in each that leaves room: the protected ones first, and by importance.
    fn at(position: usize, pod: &PodInfo, trial: &mut Trial<'_>) -> Result<Self, Refusal> {
        const NO_VICTIMS: &str = "No preemption victims found for incoming pod";
        let mut lesser = Vec::from_iter(trial.cluster().nodes()[position].below(pod).cloned());
        Refusal::unless(!lesser.is_empty(), NO_VICTIMS)?;
        lesser.iter().for_each(|other| trial.remove(other));
        trial.fits(position)?;

        lesser.sort_by(|a, b| (importance(b), a.uid()).cmp(&(importance(a), b.uid())));
        let mut in_turn = Vec::from_iter(protected(&lesser, trial.cluster().background()).into_iter().zip(lesser));
        in_turn.sort_by_key(|(is_protected, _)| !is_protected);
        let mut candidate = Self { position, victims: Vec::new(), protected: 0 };
        for (is_protected, other) in in_turn {
            trial.restore(&other);
            if trial.fits(position).is_err() {
                trial.remove(&other);
                candidate.protected += usize::from(is_protected);
                candidate.victims.push(other);
            }
        }
        candidate.victims.sort_by_key(|victim| Reverse(importance(victim)));
        Refusal::unless(!candidate.victims.is_empty(), NO_VICTIMS).map(|()| candidate)
    }

    fn harm(&self) -> impl Ord + use<> {
        let (highest, started) = importance(&self.victims[0]);
        // Counted from the lowest priority, so that one more victim never makes the sum smaller.
        let sum: i64 = self.victims.iter().map(|victim| i64::from(victim.priority()) - i64::from(i32::MIN)).sum();
        (self.protected, highest, sum, self.victims.len(), started)
    }
}

/// Among pods of one priority, the one that has run longest matters most, and one that has not started least.
fn importance(pod: &PodInfo) -> (i32, Option<Reverse<Time>>) {
    (pod.priority(), pod.pod.status.start_time.map(Reverse))
}

/// For each pod, whether it would break a budget if it went along with those before it.
fn protected(pods: &[Arc<PodInfo>], background: &Background) -> Vec<bool> {
    let mut spent = std::collections::HashMap::new();
    let breaks_one = |pod: &Arc<PodInfo>| {
        let metadata = &pod.pod.metadata;
        let mut breaks = false;
        for (index, budget) in background.budgets(&metadata.namespace).enumerate() {
            if budget.selector.matches(&metadata.labels) && !budget.disrupted.contains(&metadata.name) {
                let spent = spent.entry((metadata.namespace.clone(), index)).or_insert(0);
                *spent += 1;
                breaks |= *spent > budget.disruptions_allowed;
            }
        }
        breaks
    };
    pods.iter().map(breaks_one).collect()
}
