//! How many of a set of pods each topology domain has. A domain is the nodes that share one value of a label.
//!
//! A tally is kept for the next pod that asks for it, and then counts again only on the nodes that have changed.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZero;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::{Cluster, NodeInfo, PodQuery, PodTerm, fingerprint};

/// The least recently used one makes way.
const MAX_KEPT: NonZero<usize> = NonZero::new(64).unwrap();

#[derive(Clone, Copy)]
pub enum Counted<'a> {
    Matching(&'a PodQuery),
    Holding(&'a PodTerm),
}

#[derive(Debug)]
pub(super) struct Tallies(Mutex<LruCache<u64, Arc<Tally>>>);

#[derive(Clone, Debug, Default)]
pub struct Tally {
    id: u64,
    pub key: String,
    version: usize,
    /// By the node's position. `None` for a node without the label.
    members: Vec<Option<Member>>,
    domains: HashMap<String, Domain>,
    /// How many domains that count have each number of pods.
    levels: BTreeMap<i64, i64>,
    /// How many nodes have the label.
    labelled: i64,
}

#[derive(Clone, Debug)]
struct Member {
    domain: String,
    /// `None` for a node that does not count.
    pods: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Domain {
    nodes: i64,
    counting_nodes: i64,
    pods: i64,
}

impl Default for Tallies {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_KEPT)))
    }
}

impl Cluster {
    pub(crate) fn tally(&self, counted: Counted<'_>, key: &str) -> Arc<Tally> {
        self.tally_among(counted, key, 0, |_| true)
    }

    /// Only the nodes that pass `counts` count. `rule` is that test's fingerprint.
    pub(crate) fn tally_among(
        &self,
        counted: Counted<'_>,
        key: &str,
        rule: u64,
        counts: impl Fn(&NodeInfo) -> bool,
    ) -> Arc<Tally> {
        let id = match counted {
            Counted::Matching(query) => fingerprint((query, key, rule)),
            Counted::Holding(term) => fingerprint((term.id, key, rule)),
        };
        let member = |node: &NodeInfo, pods: i64| {
            Some(Member { domain: node.labels.get(key)?.clone(), pods: counts(node).then_some(pods) })
        };
        let mut kept = self.tallies.0.lock();
        if let Some(tally) = kept.get_mut(&id)
            && let Some(changed) = self.journal.since(tally.version)
        {
            for position in changed {
                let tally = Arc::make_mut(tally);
                tally.set(position, self.nodes.get(position).and_then(|node| member(node, counted.on(node))));
                tally.version = self.journal.version();
            }
            return tally.clone();
        }
        let mut tally = Tally { id, key: key.to_owned(), version: self.journal.version(), ..Tally::default() };
        for (position, pods) in counted.on_each_node(self).into_iter().enumerate() {
            tally.set(position, member(&self.nodes[position], pods));
        }
        let tally = Arc::new(tally);
        kept.put(id, tally.clone());
        tally
    }
}

impl Counted<'_> {
    fn on(self, node: &NodeInfo) -> i64 {
        let pods = node.pods.values();
        let count = match self {
            Self::Matching(query) => {
                pods.filter(|pod| query.standings.contains(&pod.standing) && query.selects(pod)).count()
            }
            Self::Holding(term) => pods.flat_map(|pod| &pod.terms).filter(|held| held.id == term.id).count(),
        };
        count as i64
    }

    /// The same for all nodes, from the indexes, so that no pod is visited.
    fn on_each_node(self, cluster: &Cluster) -> Vec<i64> {
        let mut counts = vec![0; cluster.nodes.len()];
        let mut add = |(node, pods): (&str, usize)| {
            cluster.position(node).into_iter().for_each(|position| counts[position] += pods as i64);
        };
        match self {
            Self::Matching(query) => {
                for census in query.standings.iter().map(|standing| &cluster.censuses[*standing as usize]) {
                    let namespaces = census.namespaces().filter(|namespace| query.looks_at(namespace));
                    namespaces.flat_map(|namespace| census.count(namespace, &query.selector)).for_each(&mut add);
                }
            }
            Self::Holding(term) => {
                cluster.terms.holders.get(&term.id).into_iter().flatten().for_each(|(node, pods)| add((node, *pods)));
            }
        }
        counts
    }
}

impl Tally {
    /// The pods in the node's domain. `None` if it lacks the label.
    pub fn around(&self, node: &NodeInfo) -> Option<i64> {
        node.labels.get(&self.key).map(|name| self.domains.get(name).map_or(0, |domain| domain.pods))
    }

    /// How many domains have a node that counts.
    pub fn domains(&self) -> i64 {
        self.levels.values().sum()
    }

    /// The pods in the emptiest of those.
    pub fn least(&self) -> i64 {
        self.levels.first_key_value().map_or(0, |(pods, _)| *pods)
    }

    pub fn is_empty(&self) -> bool {
        self.levels.last_key_value().is_none_or(|(pods, _)| *pods == 0)
    }

    /// Nodes with the same likeness have the same count around them, and keep it until they change themselves.
    pub fn likeness(&self, node: &NodeInfo) -> u64 {
        if self.is_per_node() { fingerprint(self.around(node)) } else { fingerprint(node.labels.get(&self.key)) }
    }

    /// Changes when [`likeness`](Self::likeness) comes to mean something else.
    pub fn basis(&self) -> u64 {
        self.id ^ u64::from(self.is_per_node())
    }

    fn is_per_node(&self) -> bool {
        self.labelled == self.domains.len() as i64
    }

    fn set(&mut self, position: usize, member: Option<Member>) {
        self.members.resize(self.members.len().max(position + 1), None);
        if let Some(new) = &member {
            self.add(new, 1);
        }
        if let Some(old) = std::mem::replace(&mut self.members[position], member) {
            self.add(&old, -1);
        }
    }

    fn add(&mut self, member: &Member, sign: i64) {
        let domain = self.domains.entry(member.domain.clone()).or_default();
        let before = *domain;
        domain.nodes += sign;
        domain.counting_nodes += sign * i64::from(member.pods.is_some());
        domain.pods += sign * member.pods.unwrap_or(0);
        let after = *domain;
        if after.nodes == 0 {
            self.domains.remove(&member.domain);
        }
        self.labelled += sign;
        for (domain, step) in [(after, 1), (before, -1)].into_iter().filter(|(domain, _)| domain.counting_nodes > 0) {
            let level = self.levels.entry(domain.pods).or_default();
            *level += step;
            if *level == 0 {
                self.levels.remove(&domain.pods);
            }
        }
    }
}
