use std::hash::Hash;
use std::sync::Arc;

use crate::cluster::Tally;
use crate::{NodeInfo, fingerprint};

/// How much of a plugin's filtering and scoring holds for the next pod of the same [shape](crate::PodInfo::shape).
///
/// With any answer but the first, the plugin also promises to judge by nothing but the [`Cluster`](crate::Cluster) and
/// the pod's [kind](crate::PodInfo::kind).
pub enum Reuse<'a> {
    /// None of it. One such plugin makes each pod of its profile search the nodes afresh.
    Never,
    /// All, until the node changes: the verdict and the score depend on that node and the pod's shape alone. The score
    /// needs no normalizing, and `pre_score` does not look at its `nodes`.
    PerNode,
    /// Nodes of one `likeness` get one verdict and one score, so only one of them is asked about.
    ///
    /// While `basis` and the pod's shape stay the same, a node's likeness changes only when that node does. `normalize`
    /// must not depend on how often a score occurs.
    Alike { basis: u64, likeness: Box<dyn Fn(&NodeInfo) -> u64 + 'a> },
}

impl<'a> Reuse<'a> {
    pub fn alike<T: Hash>(basis: impl Hash, likeness: impl Fn(&NodeInfo) -> T + 'a) -> Self {
        Self::Alike { basis: fingerprint(basis), likeness: Box::new(move |node| fingerprint(likeness(node))) }
    }

    /// For a plugin that judges a node by nothing but the counts around it.
    pub(crate) fn by_tallies(tallies: Vec<Arc<Tally>>) -> Self {
        if tallies.is_empty() {
            return Self::PerNode;
        }
        let basis = Vec::from_iter(tallies.iter().map(|tally| tally.basis()));
        Self::alike(basis, move |node| tallies.iter().fold(0, |all, tally| fingerprint((all, tally.likeness(node)))))
    }
}
