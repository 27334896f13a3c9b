use std::collections::{HashMap, HashSet};

use keelson_api::core::TopologySpreadConstraint;
use keelson_api::{Operator, Requirement, Selector};

use super::{node_affinity, taints};
use crate::{Cluster, ClusterEvent, Filter, MAX_SCORE, NodeInfo, Plugin, PodInfo, Refusal, Score, filter, score};

const TOO_SKEWED: &str = "node(s) didn't match pod topology spread constraints";
const UNLABELLED: &str = "node(s) didn't match pod topology spread constraints (missing required label)";
/// The crowding of a node that lacks one of the keys.
const OUTSIDE: i64 = -1;

/// `spec.topologySpreadConstraints`. A domain is the nodes that have one value for a constraint's key.
pub struct PodTopologySpread;

impl Plugin for PodTopologySpread {
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let Some(spreads) = Spread::all(pod, cluster, "DoNotSchedule") else { return Ok(None) };
        let limits = Vec::from_iter(spreads.iter().map(|spread| spread.most_beside_the_pod(cluster)));
        Ok(filter(move |node| {
            spreads.iter().zip(&limits).try_for_each(|(spread, limit)| {
                let count = spread.count_around(node).ok_or_else(|| Refusal::new(UNLABELLED))?;
                Refusal::unless(count <= *limit, TOO_SKEWED)
            })
        }))
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event != ClusterEvent::NodeAllocatable
    }

    /// How crowded a node's domains are. A pod weighs more where there are many domains, since each then has few.
    fn pre_score<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster, nodes: &[&NodeInfo]) -> Option<Score<'a>> {
        let spreads = Spread::all(pod, cluster, "ScheduleAnyway")?;
        let weights = Vec::from_iter(spreads.iter().map(|spread| {
            let domains: HashSet<_> = nodes.iter().filter_map(|node| (spread.domain)(node)).collect();
            (domains.len() as f64 + 2.0).ln()
        }));
        score(move |node| {
            // The constant makes a difference count for less where more skew is allowed.
            let crowding = |(spread, weight): (&Spread, &f64)| {
                Some(spread.count_around(node)? as f64 * weight + f64::from(spread.stated.max_skew.max(1) - 1))
            };
            spreads.iter().zip(&weights).map(crowding).sum::<Option<f64>>().map_or(OUTSIDE, |sum| sum.round() as i64)
        })
    }

    fn normalize(&self, scores: &mut [i64]) {
        let inside = || scores.iter().copied().filter(|score| *score != OUTSIDE);
        let (least, most) = (inside().min().unwrap_or(0), inside().max().unwrap_or(0));
        for score in scores {
            *score = match *score {
                OUTSIDE => 0,
                _ if most == 0 => MAX_SCORE,
                crowding => MAX_SCORE * (most + least - crowding) / most,
            };
        }
    }
}

/// The domain that a node counts for, if any.
type Domain<'a> = Box<dyn Fn(&NodeInfo) -> Option<&str> + 'a>;

/// One constraint, and how the pods that it selects are spread now.
struct Spread<'a> {
    stated: &'a TopologySpreadConstraint,
    selects_the_pod: bool,
    domain: Domain<'a>,
    /// It lacks the domains that have no such pod.
    counts: HashMap<&'a str, i64>,
}

impl<'a> Spread<'a> {
    /// The pod's constraints with this `whenUnsatisfiable`, if it has any.
    fn all(pod: &'a PodInfo, cluster: &'a Cluster, mode: &str) -> Option<Vec<Self>> {
        let stated = pod.pod.spec.topology_spread_constraints.iter().filter(|it| it.when_unsatisfiable == mode);
        let keys = Vec::from_iter(stated.clone().map(|it| &it.topology_key));
        (!keys.is_empty()).then(|| stated.map(|stated| Self::new(stated, &keys, pod, cluster)).collect())
    }

    fn new(stated: &'a TopologySpreadConstraint, keys: &[&'a String], pod: &'a PodInfo, cluster: &'a Cluster) -> Self {
        let (metadata, selector, domain) = (&pod.pod.metadata, selector(stated, pod), domain(stated, keys, pod));
        let mut counts = HashMap::new();
        // As upstream has it, an empty selector counts no other pod.
        if let Some(selector) = selector.as_ref().filter(|selector| !selector.is_empty()) {
            let found = cluster.count_pods(&metadata.namespace, selector);
            for (domain, count) in found.filter_map(|(node, count)| Some((domain(node)?, count))) {
                *counts.entry(domain).or_default() += count as i64;
            }
        }
        let selects_the_pod = selector.is_some_and(|selector| selector.matches(&metadata.labels));
        Self { stated, selects_the_pod, domain, counts }
    }

    fn count_around(&self, node: &NodeInfo) -> Option<i64> {
        node.labels.get(&self.stated.topology_key).map(|domain| self.counts.get(domain.as_str()).copied().unwrap_or(0))
    }

    /// How many pods a domain may have and still take this one.
    fn most_beside_the_pod(&self, cluster: &Cluster) -> i64 {
        let mut domains = cluster.nodes().iter().filter_map(|node| (self.domain)(node));
        let one_is_empty = (self.counts.len() as i64) < self.stated.min_domains.unwrap_or(1).into()
            || domains.any(|domain| !self.counts.contains_key(domain));
        let least = if one_is_empty { 0 } else { self.counts.values().copied().min().unwrap_or(0) };
        least + i64::from(self.stated.max_skew) - i64::from(self.selects_the_pod)
    }
}

/// `None` selects no pod.
fn selector(stated: &TopologySpreadConstraint, pod: &PodInfo) -> Option<Selector> {
    let mut selector = Selector::try_from(stated.label_selector.as_deref()?).ok()?;
    let own = stated.match_label_keys.iter().filter_map(|key| pod.pod.metadata.labels.get_key_value(key));
    selector.requirements.extend(own.map(|(key, value)| Requirement {
        key: key.clone(),
        operator: Operator::Equals,
        values: vec![value.clone()],
    }));
    Some(selector)
}

/// A node counts only if it has all of `keys`, and passes the constraint's two policies.
fn domain<'a>(stated: &'a TopologySpreadConstraint, keys: &[&'a String], pod: &'a PodInfo) -> Domain<'a> {
    let other_keys = Vec::from_iter(keys.iter().copied().filter(|key| **key != stated.topology_key));
    let affinity = node_affinity::required(pod).filter(|_| stated.node_affinity_policy.as_deref() != Some("Ignore"));
    let honours_taints = stated.node_taints_policy.as_deref() == Some("Honor");
    Box::new(move |node| {
        let counts = other_keys.iter().all(|key| node.labels.contains_key(*key))
            && affinity.as_ref().is_none_or(|admits| admits(node))
            && !(honours_taints && taints::forbidding(pod, node).is_some());
        node.labels.get(&stated.topology_key).filter(|_| counts).map(String::as_str)
    })
}
