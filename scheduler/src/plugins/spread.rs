use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Result, ensure};
use keelson_api::core::TopologySpreadConstraint as Constraint;
use keelson_api::{Requirement, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::{node_affinity, taints};
use crate::cluster::{Counted, PodQuery, Tally};
use crate::config::{message, settings};
use crate::{
    Cluster, ClusterChange, ClusterEvent, Filter, MAX_SCORE, NodeInfo, Obstacle, Plugin, PodInfo, Refusal, Reuse,
    Score, Standing, filter, fingerprint, score,
};

const TOO_SKEWED: &str = "node(s) didn't match pod topology spread constraints";
const UNLABELLED: &str = "node(s) didn't match pod topology spread constraints (missing required label)";
const HARD: &str = "DoNotSchedule";
const SOFT: &str = "ScheduleAnyway";
/// The keys and skews by which replicas that state no constraint are softly spread.
const SYSTEM_DEFAULTS: [(&str, i32); 2] = [("kubernetes.io/hostname", 3), ("topology.kubernetes.io/zone", 5)];
/// The crowding of a node that lacks one of the keys.
const OUTSIDE: i64 = -1;

/// `spec.topologySpreadConstraints`. A domain is the nodes that have one value for a constraint's key.
pub struct PodTopologySpread {
    /// For pods that state none. `None` for the system's.
    defaults: Option<Vec<Constraint>>,
}

/// The plugin with its default settings.
#[allow(non_upper_case_globals)]
pub const PodTopologySpread: PodTopologySpread = PodTopologySpread { defaults: None };

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Settings {
    defaulting_type: Defaulting,
    default_constraints: Vec<Value>,
}

#[derive(Default, PartialEq, Deserialize)]
enum Defaulting {
    #[default]
    System,
    List,
}

/// One constraint, and how the pods that it selects are spread now.
struct Spread {
    max_skew: i64,
    min_domains: i64,
    selects_the_pod: bool,
    /// Whether a node without the key is ruled out, or ranked last. Few clusters have zones, so the system's are not.
    needs_key: bool,
    tally: Arc<Tally>,
}

impl Spread {
    /// How many pods a domain may have and still take this one.
    fn limit(&self) -> i64 {
        let least = if self.tally.domains() < self.min_domains { 0 } else { self.tally.least() };
        least + self.max_skew - i64::from(self.selects_the_pod)
    }

    /// A pod weighs more where there are many domains, since each then has few. The constant makes a difference count
    /// for less where more skew is allowed.
    fn crowding(&self, node: &NodeInfo, weight: f64) -> Option<f64> {
        match self.tally.around(node) {
            Some(pods) => Some(pods as f64 * weight + (self.max_skew.max(1) - 1) as f64),
            None => (!self.needs_key).then_some(0.0),
        }
    }

    fn obstacle(&self, node: &NodeInfo) -> Option<Obstacle> {
        let key = &self.tally.key;
        let Some((value, pods)) = node.labels.get(key).zip(self.tally.around(node)) else {
            return Some(Obstacle::new(
                format!("the node lacks the label {key}"),
                format!("label the node with {key}"),
            ));
        };
        let excess = Some(pods - self.limit()).filter(|excess| *excess > 0)?;
        let skew = self.max_skew + excess;
        Some(Obstacle {
            detail: format!("{key}={value} has {pods} such pod(s): the skew would be {skew}, {excess} too many"),
            remedy: format!("raise maxSkew for {key} by {excess}, to {skew}"),
            size: excess as f64 / skew as f64,
        })
    }
}

impl PodTopologySpread {
    /// The constraints with this `whenUnsatisfiable`, each with its selector. `None` selects no pod.
    fn constraints<'a>(
        &'a self,
        pod: &'a PodInfo,
        cluster: &Cluster,
        mode: &str,
    ) -> Vec<(Cow<'a, Constraint>, Option<Selector>)> {
        let (stated, in_mode) =
            (&pod.pod.spec.topology_spread_constraints, |it: &&Constraint| it.when_unsatisfiable == mode);
        if !stated.is_empty() {
            return stated.iter().filter(in_mode).map(|it| (Cow::Borrowed(it), selector(it, pod))).collect();
        }
        let applies = self.defaults.as_ref().map_or(mode == SOFT, |listed| listed.iter().any(|it| in_mode(&it)));
        let siblings = applies.then(|| cluster.background().siblings(&pod.pod.metadata)).flatten();
        let system = |(key, max_skew): (&str, _)| {
            Cow::Owned(Constraint { topology_key: key.into(), max_skew, ..Constraint::default() })
        };
        let defaults = match (&siblings, &self.defaults) {
            (None, _) => Vec::new(),
            (_, Some(listed)) => listed.iter().filter(in_mode).map(Cow::Borrowed).collect(),
            (_, None) => SYSTEM_DEFAULTS.map(system).into(),
        };
        defaults.into_iter().map(|it| (it, siblings.clone())).collect()
    }

    fn spreads(&self, pod: &PodInfo, cluster: &Cluster, mode: &str) -> Vec<Spread> {
        let (metadata, constraints) = (&pod.pod.metadata, self.constraints(pod, cluster, mode));
        let needs_key = self.defaults.is_some() || !pod.pod.spec.topology_spread_constraints.is_empty();
        let keys = Vec::from_iter(constraints.iter().filter(|_| needs_key).map(|(it, _)| &it.topology_key));
        let spread = |(stated, selector): &(Cow<'_, Constraint>, Option<Selector>)| {
            // As upstream has it, an empty selector counts no other pod.
            let namespace = selector.as_ref().filter(|it| !it.is_empty()).map(|_| metadata.namespace.clone());
            let query = PodQuery {
                namespaces: Some(namespace.into_iter().collect()),
                selector: selector.clone().unwrap_or_default(),
                standings: &[Standing::Staying],
            };
            let affinity =
                node_affinity::required(pod).filter(|_| stated.node_affinity_policy.as_deref() != Some("Ignore"));
            let honours_taints = stated.node_taints_policy.as_deref() == Some("Honor");
            let policies =
                (affinity.is_some() || honours_taints).then(|| (affinity.is_some(), honours_taints, pod.shape()));
            let counts = |node: &NodeInfo| {
                keys.iter().all(|key| node.labels.contains_key(*key))
                    && affinity.as_ref().is_none_or(|admits| admits(node))
                    && !(honours_taints && taints::forbidding(pod, node).next().is_some())
            };
            Spread {
                max_skew: stated.max_skew.into(),
                min_domains: stated.min_domains.unwrap_or(1).into(),
                selects_the_pod: selector.as_ref().is_some_and(|selector| selector.matches(&metadata.labels)),
                needs_key,
                tally: cluster.tally_among(
                    Counted::Matching(&query),
                    &stated.topology_key,
                    fingerprint((&keys, policies)),
                    counts,
                ),
            }
        };
        constraints.iter().map(spread).collect()
    }
}

impl Plugin for PodTopologySpread {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        let Settings { defaulting_type, default_constraints } = settings(args)?;
        let listed: Vec<Constraint> = default_constraints.iter().map(message).collect::<Result<_>>()?;
        ensure!(
            defaulting_type == Defaulting::List || listed.is_empty(),
            "defaultConstraints need the defaultingType List"
        );
        for it in &listed {
            ensure!(
                it.label_selector.is_none() && it.match_label_keys.is_empty(),
                "a default constraint selects a pod's siblings, and takes no selector"
            );
            ensure!(
                it.max_skew > 0 && !it.topology_key.is_empty(),
                "a constraint needs a topologyKey, and a maxSkew above 0"
            );
            ensure!([HARD, SOFT].contains(&it.when_unsatisfiable.as_str()), "whenUnsatisfiable is {HARD} or {SOFT}");
        }
        Ok(Box::new(Self { defaults: (defaulting_type == Defaulting::List).then_some(listed) }))
    }

    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let limits = Vec::from_iter(self.spreads(pod, cluster, HARD).into_iter().map(|it| (it.limit(), it.tally)));
        if limits.is_empty() {
            return Ok(None);
        }
        Ok(filter(move |node| {
            limits.iter().try_for_each(|(limit, tally)| {
                Refusal::unless(tally.around(node).ok_or_else(|| Refusal::new(UNLABELLED))? <= *limit, TOO_SKEWED)
            })
        }))
    }

    fn explain(&self, pod: &PodInfo, node: &NodeInfo, cluster: &Cluster) -> Vec<Obstacle> {
        self.spreads(pod, cluster, HARD).iter().filter_map(|spread| spread.obstacle(node)).collect()
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        event != ClusterEvent::NodeAllocatable
    }

    fn could_help_pod(&self, pod: &PodInfo, change: &ClusterChange<'_>) -> bool {
        let selectors =
            Vec::from_iter(self.constraints(pod, change.cluster, HARD).into_iter().filter_map(|(_, it)| it));
        let is_counted = |other: &&PodInfo| {
            let other = &other.pod.metadata;
            other.namespace == pod.pod.metadata.namespace && selectors.iter().any(|it| it.matches(&other.labels))
        };
        change.pods.is_empty() || change.pods.iter().any(is_counted)
    }

    /// How crowded a node's domains are.
    fn pre_score<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        let spreads = Some(self.spreads(pod, cluster, SOFT)).filter(|spreads| !spreads.is_empty())?;
        let weights = Vec::from_iter(spreads.iter().map(|spread| (spread.tally.domains() as f64 + 2.0).ln()));
        score(move |node| {
            let each = spreads.iter().zip(&weights).map(|(spread, weight)| spread.crowding(node, *weight));
            each.sum::<Option<f64>>().map_or(OUTSIDE, |sum| sum.round() as i64)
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

    fn reuse<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Reuse<'a> {
        let spreads = [HARD, SOFT].into_iter().flat_map(|mode| self.spreads(pod, cluster, mode));
        Reuse::by_tallies(spreads.map(|spread| spread.tally).collect())
    }
}

fn selector(stated: &Constraint, pod: &PodInfo) -> Option<Selector> {
    let mut selector = Selector::try_from(stated.label_selector.as_deref()?).ok()?;
    let own = stated.match_label_keys.iter().filter_map(|key| pod.pod.metadata.labels.get_key_value(key));
    selector.requirements.extend(own.map(|(key, value)| Requirement::equal(key, value)));
    Some(selector)
}
