//! How many pods with which labels are on each node. Pods with the same labels are counted together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use keelson_api::meta::ObjectMeta;
use keelson_api::{Operator, Requirement, Selector};

use super::{count_down, count_up};

type Labels = Arc<BTreeMap<String, String>>;

#[derive(Debug, Default)]
pub struct Census {
    namespaces: HashMap<String, Groups>,
}

#[derive(Debug, Default)]
struct Groups {
    /// By the node's name. No count is zero.
    counts: HashMap<Labels, HashMap<String, usize>>,
    /// The groups that have a label, by its key and value.
    carriers: HashMap<(String, String), HashSet<Labels>>,
}

impl Census {
    pub fn add(&mut self, pod: &ObjectMeta, node: &str) {
        let Groups { counts, carriers } = self.namespaces.entry(pod.namespace.clone()).or_default();
        if let Some(nodes) = counts.get_mut(&pod.labels) {
            return count_up(nodes, node);
        }
        let labels = Arc::new(pod.labels.clone());
        pod.labels.clone().into_iter().for_each(|label| _ = carriers.entry(label).or_default().insert(labels.clone()));
        counts.insert(labels, HashMap::from([(node.to_owned(), 1)]));
    }

    /// Undoes an [`add`](Self::add) with the same arguments.
    pub fn remove(&mut self, pod: &ObjectMeta, node: &str) {
        let Some(groups) = self.namespaces.get_mut(&pod.namespace) else { return };
        let Some(nodes) = groups.counts.get_mut(&pod.labels) else { return };
        count_down(nodes, node);
        if nodes.is_empty() {
            groups.dissolve(&pod.labels);
        }
        if groups.counts.is_empty() {
            self.namespaces.remove(&pod.namespace);
        }
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.namespaces.keys()
    }

    /// Nodes' names with numbers of matching pods. A node comes once for each group that it has.
    pub fn count(&self, namespace: &str, selector: &Selector) -> impl Iterator<Item = (&str, usize)> + use<'_> {
        let groups = self.namespaces.get(namespace).map(|groups| groups.matching(selector)).unwrap_or_default();
        groups.into_iter().flatten().map(|(node, count)| (node.as_str(), *count))
    }
}

impl Groups {
    fn dissolve(&mut self, labels: &BTreeMap<String, String>) {
        self.counts.remove(labels);
        for label in labels.clone() {
            if self.carriers.get_mut(&label).is_some_and(|groups| groups.remove(labels) && groups.is_empty()) {
                self.carriers.remove(&label);
            }
        }
    }

    fn matching(&self, selector: &Selector) -> Vec<&HashMap<String, usize>> {
        let shortlists = selector.requirements.iter().filter_map(|requirement| self.shortlist(requirement));
        let candidates = match shortlists.min_by_key(|sets| sets.iter().map(|set| set.len()).sum::<usize>()) {
            Some(sets) => Vec::from_iter(sets.into_iter().flatten()),
            None => Vec::from_iter(self.counts.keys()),
        };
        candidates.into_iter().filter(|labels| selector.matches(labels)).map(|labels| &self.counts[labels]).collect()
    }

    /// The groups that meet a requirement, if it names the values that do.
    fn shortlist(&self, Requirement { key, operator, values }: &Requirement) -> Option<Vec<&HashSet<Labels>>> {
        let carriers = |value: &String| self.carriers.get(&(key.clone(), value.clone()));
        matches!(operator, Operator::Equals | Operator::In)
            .then(|| BTreeSet::from_iter(values).into_iter().filter_map(carriers).collect())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_counting_one_by_one_and_keeps_nothing_of_pods_that_left() {
        let selectors = ["a=1", "a in (0,1,1),b=0", "a!=1", "b,a notin (0)", "!a", "a=2"].map(|it| it.parse().unwrap());
        let (mut random, mut census, mut pods) = (StdRng::seed_from_u64(1), Census::default(), Vec::new());
        for _ in 0..1000 {
            let mut digit = |below: u8| random.random_range(0..below).to_string();
            let labels = ["a", "b"].map(|key| (key.to_owned(), digit(3))).into_iter().filter(|(_, value)| value != "2");
            let pod = ObjectMeta { namespace: digit(2), labels: labels.collect(), ..ObjectMeta::default() };
            let node = digit(2);
            census.add(&pod, &node);
            pods.push((pod, node));
            if pods.len() > 40 {
                let (pod, node) = pods.swap_remove(random.random_range(0..pods.len()));
                census.remove(&pod, &node);
            }
            for selector in &selectors {
                let counted = census.count("0", selector).filter(|(node, _)| *node == "1").map(|(_, count)| count);
                let there = pods.iter().filter(|(pod, node)| pod.namespace == "0" && node == "1");
                assert_eq!(counted.sum::<usize>(), there.filter(|(pod, _)| selector.matches(&pod.labels)).count());
            }
        }
        pods.iter().for_each(|(pod, node)| census.remove(pod, node));
        assert!(census.namespaces.is_empty(), "{census:?}");
    }
}
