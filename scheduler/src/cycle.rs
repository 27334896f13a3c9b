//! One pod's scheduling cycle: filter the nodes, score those that are left, take the best.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use crate::framework::PluginSet;
use crate::{Cluster, MAX_SCORE, NodeInfo, PodInfo, Profile, Refusal};

/// A cluster up to this size is searched whole.
const MIN_CANDIDATES: usize = 100;

/// Why no node fits. It prints as the message that users know from upstream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    pub nodes: usize,
    /// How many nodes each reason ruled out.
    pub reasons: BTreeMap<Cow<'static, str>, usize>,
    pub(crate) refused_by: PluginSet,
}

impl Diagnosis {
    fn note(&mut self, plugin: PluginSet, refusal: Refusal, nodes: usize) {
        self.refused_by |= plugin;
        refusal.reasons.into_iter().for_each(|reason| *self.reasons.entry(reason).or_default() += nodes);
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 {
            return out.write_str("no nodes available to schedule pods");
        }
        let mut counted: Vec<String> = self.reasons.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        counted.sort();
        write!(out, "0/{} nodes are available: {}.", self.nodes, counted.join(", "))
    }
}

/// The search starts at `cursor` and moves it on, so that in a large cluster every node gets its turn.
pub fn choose<'a>(
    profile: &Profile,
    pod: &PodInfo,
    cluster: &'a Cluster,
    cursor: &mut usize,
) -> Result<&'a NodeInfo, Diagnosis> {
    let nodes = cluster.nodes();
    let mut diagnosis = Diagnosis { nodes: nodes.len(), ..Diagnosis::default() };
    let mut filters = Vec::new();
    for (bit, plugin) in profile.numbered() {
        match plugin.pre_filter(pod, cluster) {
            Ok(filter) => filters.extend(filter.map(|filter| (bit, filter))),
            Err(refusal) => {
                diagnosis.note(bit, refusal, nodes.len());
                return Err(diagnosis);
            }
        }
    }

    *cursor %= nodes.len().max(1);
    let (before, after) = nodes.split_at(*cursor);
    let (mut candidates, enough) = (Vec::new(), enough_candidates(nodes.len()));
    for node in after.iter().chain(before) {
        *cursor += 1;
        match filters.iter().find_map(|(bit, filter)| Some((*bit, filter(node).err()?))) {
            Some((bit, refusal)) => diagnosis.note(bit, refusal, 1),
            None => candidates.push(node),
        }
        if candidates.len() == enough {
            break;
        }
    }
    best(profile, pod, cluster, &candidates).ok_or(diagnosis)
}

/// Upstream's share: half of a small cluster, falling to a twentieth of a large one.
fn enough_candidates(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(MIN_CANDIDATES)
}

/// A tie goes to the node with the fewest pods.
fn best<'a>(profile: &Profile, pod: &PodInfo, cluster: &Cluster, nodes: &[&'a NodeInfo]) -> Option<&'a NodeInfo> {
    if nodes.len() <= 1 {
        return nodes.first().copied();
    }
    let mut totals = vec![0; nodes.len()];
    for (plugin, weight) in &profile.plugins {
        let Some(score) = plugin.pre_score(pod, cluster, nodes) else { continue };
        let mut scores: Vec<i64> = nodes.iter().map(|node| score(node)).collect();
        plugin.normalize(&mut scores);
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * score.clamp(0, MAX_SCORE));
    }
    nodes.iter().zip(totals).min_by_key(|(node, total)| (-total, node.pods.len())).map(|(node, _)| *node)
}
