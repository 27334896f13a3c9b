//! One pod's scheduling cycle: filter the nodes, score those that are left, take the best.

mod diagnosis;
mod ranking;

use std::num::NonZero;

use lru::LruCache;

pub use self::diagnosis::{Diagnosis, Reasons};
use self::ranking::{Promises, Ranking};
use crate::framework::{Member, Point};
use crate::{Cluster, Filter, MAX_SCORE, NodeInfo, PodInfo, Profile, Refusal, Trial};

/// A cluster up to this size is searched whole.
const MIN_CANDIDATES: usize = 100;
/// How many rankings a profile keeps, and how many diagnoses. The least recently used makes way.
const MAX_KEPT: NonZero<usize> = NonZero::new(16).unwrap();

/// The filters that apply to one pod.
pub struct Filters<'a>(Vec<(&'a Member, Filter<'a>)>);

impl<'a> Filters<'a> {
    pub fn new(profile: &'a Profile, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Self, (&'a Member, Refusal)> {
        let mut filters = Vec::new();
        for member in profile.at(Point::Filter) {
            let filter = member.plugin.pre_filter(pod, cluster).map_err(|refusal| (member, refusal))?;
            filters.extend(filter.map(|filter| (member, filter)));
        }
        Ok(Self(filters))
    }

    /// Gives the first refusal.
    pub fn judge(&self, node: &NodeInfo) -> Result<(), (&'a Member, Refusal)> {
        self.0.iter().try_for_each(|(member, filter)| filter(node).map_err(|refusal| (*member, refusal)))
    }
}

/// What a profile remembers from one cycle to the next.
pub struct Search {
    /// Where the next search starts, so that in a large cluster every node gets its turn.
    cursor: usize,
    /// `None` where only one pod has asked so far: ranking all nodes does not pay for a pod that is one of a kind.
    rankings: LruCache<u64, Option<Ranking>>,
    /// By the pod's kind, each with the version of the cluster for which it holds.
    diagnoses: LruCache<u64, (usize, Diagnosis)>,
}

impl Default for Search {
    fn default() -> Self {
        Self { cursor: 0, rankings: LruCache::new(MAX_KEPT), diagnoses: LruCache::new(MAX_KEPT) }
    }
}

impl Search {
    /// Gives the position of the best node. `nominated` wins if it fits.
    #[allow(clippy::result_large_err, reason = "a diagnosis is a common outcome, and no rare error")]
    pub fn choose(
        &mut self,
        profile: &Profile,
        pod: &PodInfo,
        cluster: &Cluster,
        nominated: Option<usize>,
    ) -> Result<usize, Diagnosis> {
        let nodes = cluster.nodes();
        let mut diagnosis = Diagnosis { nodes: nodes.len(), ..Diagnosis::default() };
        let filters = match Filters::new(profile, pod, cluster) {
            Ok(filters) => filters,
            Err((member, refusal)) => {
                diagnosis.note(member, refusal, nodes.len());
                return Err(diagnosis);
            }
        };
        let fits = |position: &usize| filters.judge(&nodes[*position]).is_ok();
        if let Some(position) = nominated.filter(fits) {
            return Ok(position);
        }
        let shortlist = shortlist(profile, pod, cluster);
        if shortlist.is_none()
            && let Some(leaders) = self.leaders(profile, pod, cluster, &filters)
            && let Some(position) = best(profile, pod, cluster, &Vec::from_iter(leaders.filter(fits)))
        {
            return Ok(position);
        }

        let start = self.cursor % nodes.len().max(1);
        let positions: Box<dyn Iterator<Item = usize>> = match shortlist {
            Some((member, positions)) => {
                let reason = format!("node(s) didn't satisfy plugin(s) [{}]", member.plugin.name());
                diagnosis.note(member, Refusal::new(reason), nodes.len() - positions.len());
                Box::new(positions.into_iter())
            }
            None => Box::new((start..nodes.len()).chain(0..start)),
        };
        let (mut candidates, enough) = (Vec::new(), enough_candidates(profile, nodes.len()));
        for position in positions {
            self.cursor = position + 1;
            match filters.judge(&nodes[position]) {
                Ok(()) => candidates.push(position),
                Err((member, refusal)) => {
                    diagnosis.note(member, refusal, 1);
                    diagnosis
                        .hopeful
                        .extend(member.plugin.preemption_could_help(pod, &nodes[position]).then_some(position));
                }
            }
            if candidates.len() == enough {
                break;
            }
        }
        best(profile, pod, cluster, &candidates).ok_or(diagnosis)
    }

    /// Why the last pod of this kind found no node, if nothing has changed since.
    pub fn recall(&mut self, pod: &PodInfo, cluster: &Cluster) -> Option<Diagnosis> {
        let (version, diagnosis) = self.diagnoses.get(&pod.kind())?;
        (*version == cluster.journal.version()).then(|| diagnosis.clone())
    }

    pub fn remember(&mut self, profile: &Profile, pod: &PodInfo, cluster: &Cluster, diagnosis: &Diagnosis) {
        if Promises::of(profile, pod, cluster).is_some() {
            let kept = Diagnosis { hopeful: Vec::new(), ..diagnosis.clone() };
            self.diagnoses.put(pod.kind(), (cluster.journal.version(), kept));
        }
    }

    pub fn forget_diagnoses(&mut self) {
        self.diagnoses.clear();
    }

    /// The few nodes among which the best of all is, if earlier pods' work tells.
    fn leaders(
        &mut self,
        profile: &Profile,
        pod: &PodInfo,
        cluster: &Cluster,
        filters: &Filters<'_>,
    ) -> Option<impl Iterator<Item = usize> + use<'_>> {
        let promises = Promises::of(profile, pod, cluster)?;
        if !self.rankings.contains(&promises.id) {
            self.rankings.put(promises.id, None);
            return None;
        }
        let ranking = self.rankings.get_mut(&promises.id)?.get_or_insert_default();
        ranking.catch_up(&promises, profile, pod, cluster, filters);
        Some(ranking.leaders())
    }
}

/// Asks each PostFilter plugin in turn to make room, until one has.
pub fn make_room(profile: &Profile, pod: &PodInfo, cluster: &mut Cluster, diagnosis: &mut Diagnosis) {
    let mut trial = Trial::new(profile, pod, cluster);
    for plugin in profile.plugins(Point::PostFilter) {
        match plugin.make_room(pod, &mut trial, diagnosis) {
            Some(Ok(nomination)) => diagnosis.nomination = Some(nomination),
            Some(Err(why_not)) => diagnosis.remarks.push(why_not),
            None => {}
        }
        trial.restore_all();
        if diagnosis.nomination.is_some() {
            break;
        }
    }
    diagnosis.refused_by |= trial.refused_by;
}

/// Each plugin's weighted scores for these nodes. A plugin that would give them all the same is left out.
pub fn scores<'a>(
    profile: &'a Profile,
    pod: &PodInfo,
    cluster: &Cluster,
    nodes: &[&NodeInfo],
) -> impl Iterator<Item = (&'a Member, Vec<i64>)> {
    profile.at(Point::Score).filter_map(|member| {
        let score = member.plugin.pre_score(pod, cluster, nodes)?;
        let mut scores: Vec<i64> = nodes.iter().map(|node| score(node)).collect();
        member.plugin.normalize(&mut scores);
        scores.iter_mut().for_each(|score| *score = weighted(member, *score));
        Some((member, scores))
    })
}

fn weighted(member: &Member, score: i64) -> i64 {
    member.weight * score.clamp(0, MAX_SCORE)
}

/// The lowest is the best: a tie in the score goes to the node with the fewest pods, and then to the first.
type Rank = (i64, usize, usize);

fn rank(score: i64, position: usize, cluster: &Cluster) -> Rank {
    (-score, cluster.nodes()[position].pods.len(), position)
}

fn best(profile: &Profile, pod: &PodInfo, cluster: &Cluster, positions: &[usize]) -> Option<usize> {
    if positions.len() <= 1 {
        return positions.first().copied();
    }
    let nodes = Vec::from_iter(positions.iter().map(|position| &cluster.nodes()[*position]));
    let mut totals = vec![0; nodes.len()];
    for (_, scores) in scores(profile, pod, cluster, &nodes) {
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score);
    }
    positions.iter().zip(totals).map(|(position, total)| rank(total, *position, cluster)).min().map(|best| best.2)
}

fn shortlist<'a>(profile: &'a Profile, pod: &PodInfo, cluster: &Cluster) -> Option<(&'a Member, Vec<usize>)> {
    let (member, names) = profile.at(Point::Filter).find_map(|member| Some((member, member.plugin.shortlist(pod)?)))?;
    Some((member, names.into_iter().filter_map(|name| cluster.position(name)).collect()))
}

/// Upstream's share: half of a small cluster, falling to a twentieth of a large one.
fn enough_candidates(profile: &Profile, nodes: usize) -> usize {
    let percent = profile.percentage_of_nodes.unwrap_or_else(|| 50_usize.saturating_sub(nodes / 125).max(5));
    (nodes * percent / 100).max(MIN_CANDIDATES)
}
