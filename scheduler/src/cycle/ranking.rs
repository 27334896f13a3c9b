//! All nodes in order of merit for pods of one shape, so that the next such pod weighs only what has changed.
//!
//! Nodes are grouped by what the plugins that compare nodes see in them, and ordered within a group by the scores that
//! depend on the node alone. So the best node of all is the first of some group.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Filters, Rank, rank, weighted};
use crate::framework::{PluginSet, Point};
use crate::{Cluster, NodeInfo, PodInfo, Profile, Reuse};

/// What a profile's plugins say about [`Reuse`] for one pod.
pub struct Promises<'a> {
    /// Pods that have the same one can share a ranking.
    pub id: u64,
    per_node: PluginSet,
    likenesses: Vec<Likeness<'a>>,
}

type Likeness<'a> = Box<dyn Fn(&NodeInfo) -> u64 + 'a>;

impl<'a> Promises<'a> {
    /// `None` if a plugin promises nothing.
    pub fn of(profile: &'a Profile, pod: &'a PodInfo, cluster: &'a Cluster) -> Option<Self> {
        let called = profile.at(Point::Filter).chain(profile.at(Point::Score)).fold(0, |set, member| set | member.bit);
        let (mut id, mut per_node, mut likenesses) = (DefaultHasher::new(), 0, Vec::new());
        for member in profile.members.iter().filter(|member| called & member.bit != 0) {
            match member.plugin.reuse(pod, cluster) {
                Reuse::Never => return None,
                Reuse::PerNode => per_node |= member.bit,
                Reuse::Alike { basis, likeness } => {
                    basis.hash(&mut id);
                    likenesses.push(likeness);
                }
            }
        }
        (pod.shape(), per_node).hash(&mut id);
        Some(Self { id: id.finish(), per_node, likenesses })
    }

    fn group_of(&self, node: &NodeInfo) -> u64 {
        let mut group = DefaultHasher::new();
        self.likenesses.iter().for_each(|likeness| likeness(node).hash(&mut group));
        group.finish()
    }
}

#[derive(Default)]
pub struct Ranking {
    version: Option<usize>,
    /// Each node's group and rank, by its position. `None` for one that a per-node filter refuses.
    seats: Vec<Option<(u64, Rank)>>,
    groups: HashMap<u64, BTreeSet<Rank>>,
}

impl Ranking {
    pub fn catch_up(
        &mut self,
        promises: &Promises<'_>,
        profile: &Profile,
        pod: &PodInfo,
        cluster: &Cluster,
        filters: &Filters<'_>,
    ) {
        let changed = self.version.and_then(|version| cluster.journal.since(version)).unwrap_or_else(|| {
            *self = Self::default();
            (0..cluster.nodes().len()).collect()
        });
        let scoring = profile.at(Point::Score).filter(|member| promises.per_node & member.bit != 0);
        let scores =
            Vec::from_iter(scoring.filter_map(|member| Some((member, member.plugin.pre_score(pod, cluster, &[])?))));
        let passes = |node: &&NodeInfo| {
            filters.0.iter().all(|(member, filter)| promises.per_node & member.bit == 0 || filter(node).is_ok())
        };
        for position in changed {
            let seat = cluster.nodes().get(position).filter(passes).map(|node| {
                let score = scores.iter().map(|(member, score)| weighted(member, score(node))).sum();
                (promises.group_of(node), rank(score, position, cluster))
            });
            self.seat(position, seat);
        }
        self.version = Some(cluster.journal.version());
    }

    /// The position of each group's best node.
    pub fn leaders(&self) -> impl Iterator<Item = usize> {
        self.groups.values().filter_map(|group| Some(group.first()?.2))
    }

    fn seat(&mut self, position: usize, seat: Option<(u64, Rank)>) {
        self.seats.resize(self.seats.len().max(position + 1), None);
        if let Some((group, rank)) = std::mem::replace(&mut self.seats[position], seat)
            && self.groups.get_mut(&group).is_some_and(|ranks| ranks.remove(&rank) && ranks.is_empty())
        {
            self.groups.remove(&group);
        }
        if let Some((group, rank)) = seat {
            self.groups.entry(group).or_default().insert(rank);
        }
    }
}
