use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Counted, PodQuery, PodTerm, Tally, Wish};
use crate::config::settings;
use crate::{
    Cluster, ClusterChange, ClusterEvent, Filter, MAX_SCORE, NodeInfo, Obstacle, Plugin, PodInfo, Refusal, Reuse,
    Score, Standing, filter, score,
};

const ALONE: &str = "node(s) didn't match pod affinity rules";
const CROWDED: &str = "node(s) didn't match pod anti-affinity rules";
const UNWELCOME: &str = "node(s) didn't satisfy existing pods anti-affinity rules";

/// A pod that is only nominated may never come, so it is something to avoid but nothing to join.
const PRESENT: &[Standing] = &[Standing::Staying, Standing::Leaving];
const EXPECTED: &[Standing] = &[Standing::Staying, Standing::Leaving, Standing::Nominated];

/// `podAffinity` and `podAntiAffinity`: the pod's own, and those of placed pods that select it.
#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct InterPodAffinity {
    /// How strongly a pod is drawn to one that requires its company.
    hard_pod_affinity_weight: u8,
    ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for InterPodAffinity {
    fn default() -> Self {
        Self { hard_pod_affinity_weight: 1, ignore_preferred_terms_of_existing_pods: false }
    }
}

/// A required term, and where the pods are that it is about.
struct Rule<'a> {
    term: &'a PodTerm,
    tally: Arc<Tally>,
    reason: &'static str,
    /// The first of a group that wants to be together has nobody to join.
    is_waived: bool,
}

impl Rule<'_> {
    fn admits(&self, node: &NodeInfo) -> bool {
        match (self.term.wish, self.tally.around(node)) {
            (Wish::Together, pods) => pods.is_some_and(|pods| pods > 0 || self.is_waived),
            (_, pods) => pods.is_none_or(|pods| pods == 0),
        }
    }

    fn obstacle(&self, node: &NodeInfo) -> Obstacle {
        let key = &self.term.key;
        let Some((value, pods)) = node.labels.get(key).zip(self.tally.around(node)) else {
            return Obstacle::new(format!("pod affinity needs the label {key}"), format!("label the node with {key}"));
        };
        let selector = self.term.selector.as_ref().map(ToString::to_string).unwrap_or_default();
        let (detail, remedy) = match self.reason {
            ALONE => (format!("no pod with [{selector}] is"), "start such a pod there, or drop that affinity"),
            CROWDED => {
                (format!("{pods} pod(s) with [{selector}] are"), "move them away, or only prefer that anti-affinity")
            }
            _ => (
                format!("{pods} pod(s) with an anti-affinity to [{selector}] are"),
                "move them away, or relabel the pod",
            ),
        };
        Obstacle::new(format!("{detail} in {key}={value}"), remedy)
    }
}

fn rules<'a>(pod: &'a PodInfo, cluster: &'a Cluster) -> Vec<Rule<'a>> {
    let own = |wish| pod.terms.iter().map(Arc::as_ref).filter(move |term| term.wish == wish);
    let rule = |term: &'a PodTerm, counted: Counted<'_>, reason| Rule {
        term,
        tally: cluster.tally(counted, &term.key),
        reason,
        is_waived: false,
    };
    let mut rules = Vec::new();
    // As upstream has it, only a pod that all the terms select is company.
    if let Some(company) = own(Wish::Together).map(|term| term.query(cluster, PRESENT)).reduce(PodQuery::and) {
        rules.extend(own(Wish::Together).map(|term| rule(term, Counted::Matching(&company), ALONE)));
        let is_first = company.selects(pod) && rules.iter().all(|rule| rule.tally.is_empty());
        rules.iter_mut().for_each(|rule| rule.is_waived = is_first);
    }
    rules.extend(own(Wish::Apart).map(|term| rule(term, Counted::Matching(&term.query(cluster, EXPECTED)), CROWDED)));
    let against = cluster.terms_about(pod).filter(|term| term.wish == Wish::Apart);
    rules.extend(against.map(|term| rule(term, Counted::Holding(term), UNWELCOME)));
    rules
}

impl InterPodAffinity {
    /// Where the pods are that draw or repel this one, and how strongly each does.
    fn pulls(&self, pod: &PodInfo, cluster: &Cluster) -> Vec<(Arc<Tally>, i64)> {
        let mut pulls = Vec::from_iter(pod.terms.iter().filter_map(|term| {
            let Wish::Weight(weight) = term.wish else { return None };
            Some((cluster.tally(Counted::Matching(&term.query(cluster, PRESENT)), &term.key), weight))
        }));
        if pulls.is_empty() && self.ignore_preferred_terms_of_existing_pods {
            return pulls;
        }
        pulls.extend(cluster.terms_about(pod).filter_map(|term| {
            let weight = match term.wish {
                Wish::Together => self.hard_pod_affinity_weight.into(),
                Wish::Weight(weight) => weight,
                Wish::Apart => return None,
            };
            Some((cluster.tally(Counted::Holding(term), &term.key), weight))
        }));
        pulls
    }
}

impl Plugin for InterPodAffinity {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        let plugin: Self = settings(args)?;
        ensure!(plugin.hard_pod_affinity_weight <= 100, "hardPodAffinityWeight is at most 100");
        Ok(Box::new(plugin))
    }

    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let rules = rules(pod, cluster);
        if rules.is_empty() {
            return Ok(None);
        }
        Ok(filter(move |node| rules.iter().try_for_each(|rule| Refusal::unless(rule.admits(node), rule.reason))))
    }

    fn explain(&self, pod: &PodInfo, node: &NodeInfo, cluster: &Cluster) -> Vec<Obstacle> {
        let mut broken = rules(pod, cluster);
        // Replicas that shun each other would be named twice.
        broken.retain(|rule| !(rule.admits(node) || rule.reason == UNWELCOME && is_mutual(pod, rule.term)));
        broken.iter().map(|rule| rule.obstacle(node)).collect()
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        !matches!(event, ClusterEvent::NodeTaints | ClusterEvent::NodeAllocatable)
    }

    fn could_help_pod(&self, pod: &PodInfo, ClusterChange { event, cluster, pods, .. }: &ClusterChange<'_>) -> bool {
        let has = |holder: &PodInfo, wish, about: &PodInfo| {
            holder.terms.iter().any(|term| term.wish == wish && term.selects(about, cluster))
        };
        let repels = |other| has(pod, Wish::Apart, other) || has(other, Wish::Apart, pod);
        let matters = |other| has(pod, Wish::Together, other) || (*event != ClusterEvent::PodBound && repels(other));
        pods.is_empty() || pods.iter().copied().any(matters)
    }

    fn pre_score<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        let pulls = Some(self.pulls(pod, cluster)).filter(|pulls| !pulls.is_empty())?;
        score(move |node| pulls.iter().map(|(tally, weight)| weight * tally.around(node).unwrap_or(0)).sum())
    }

    fn normalize(&self, scores: &mut [i64]) {
        let (least, most) = (scores.iter().copied().min().unwrap_or(0), scores.iter().copied().max().unwrap_or(0));
        scores.iter_mut().for_each(|score| *score = MAX_SCORE * (*score - least) / (most - least).max(1));
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Reuse<'a> {
        let required = rules(pod, cluster).into_iter().map(|rule| rule.tally);
        Reuse::by_tallies(required.chain(self.pulls(pod, cluster).into_iter().map(|(tally, _)| tally)).collect())
    }
}

fn is_mutual(pod: &PodInfo, term: &PodTerm) -> bool {
    pod.terms.iter().any(|own| own.id == term.id)
}
