//! Finds the pods of a selector, and the selectors of a pod, without a walk through their namespace.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use keelson_api::core::Pod;
use keelson_api::meta::ObjectMeta;
use keelson_api::{Object, Operator, Requirement, Selector};
use keelson_client::{Cache, Change, Index, Key, Subscription};
use parking_lot::Mutex;

/// Where to index an object that selects by these labels. A pod that it selects has them all, so any one will do.
pub fn selector_place(namespace: &str, labels: &BTreeMap<String, String>) -> String {
    place(namespace, labels.first_key_value())
}

/// Of the objects that are indexed by [`selector_place`], those that may select the pod.
pub fn might_select<K: Object>(selectors: &Index<K>, pod: &ObjectMeta) -> Vec<Arc<K>> {
    places_of(pod).flat_map(|place| selectors.get(&place)).collect()
}

fn places_of(pod: &ObjectMeta) -> impl Iterator<Item = String> {
    pod.labels.iter().map(Some).chain([None]).map(|label| place(&pod.namespace, label))
}

fn place(namespace: &str, label: Option<(&String, &String)>) -> String {
    label.map_or_else(|| namespace.to_owned(), |(key, value)| format!("{namespace}/{key}={value}"))
}

/// It is no [`Index`], which could not tell the rarest of a selector's labels without fetching the pods of each.
#[derive(Clone)]
pub struct PodsByLabel {
    pods: Cache<Pod>,
    carriers: Arc<Mutex<Carriers>>,
    _subscription: Arc<Subscription>,
}

impl PodsByLabel {
    /// To be called before any queue subscribes, so that a change is here by the time a worker hears of it.
    pub fn new(pods: Cache<Pod>) -> Self {
        let carriers = Arc::new(Mutex::new(Carriers::default()));
        let noted = carriers.clone();
        let subscription = pods.subscribe(move |change| noted.lock().note(change));
        Self { pods, carriers, _subscription: Arc::new(subscription) }
    }

    /// In the order of their names.
    pub fn selected(&self, namespace: &str, selector: &Selector) -> Vec<Arc<Pod>> {
        let shortlist = self.carriers.lock().shortlist(namespace, selector);
        let mut pods = match shortlist {
            Some(names) => names.iter().filter_map(|name| self.pods.get(&Key::new(namespace, name))).collect(),
            None => self.pods.in_namespace(namespace),
        };
        pods.retain(|pod| selector.matches(&pod.metadata.labels));
        pods
    }
}

/// The names of the pods that have a label, by its hash. A collision only makes a shortlist longer.
#[derive(Default)]
struct Carriers(HashMap<u64, BTreeSet<Arc<str>>>);

fn hash(namespace: &str, key: &str, value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((namespace, key, value))
}

fn hashes(pod: &ObjectMeta) -> impl Iterator<Item = u64> {
    pod.labels.iter().map(|(key, value)| hash(&pod.namespace, key, value))
}

impl Carriers {
    fn note(&mut self, change: &Change<Pod>) {
        match change {
            Change::Added(new) => self.add(&new.metadata),
            Change::Deleted(old) => self.remove(&old.metadata),
            Change::Modified { old, new } if old.metadata.labels == new.metadata.labels => {}
            Change::Modified { old, new } => {
                self.remove(&old.metadata);
                self.add(&new.metadata);
            }
        }
    }

    fn add(&mut self, pod: &ObjectMeta) {
        let name = Arc::<str>::from(pod.name.as_str());
        for label in hashes(pod) {
            self.0.entry(label).or_default().insert(name.clone());
        }
    }

    fn remove(&mut self, pod: &ObjectMeta) {
        for label in hashes(pod) {
            if self.0.get_mut(&label).is_some_and(|names| names.remove(pod.name.as_str()) && names.is_empty()) {
                self.0.remove(&label);
            }
        }
    }

    /// The pods that meet the rarest requirement which names its values. `None` if none does.
    fn shortlist(&self, namespace: &str, selector: &Selector) -> Option<BTreeSet<Arc<str>>> {
        let meeting = |Requirement { key, values, .. }: &Requirement| {
            Vec::from_iter(values.iter().filter_map(|value| self.0.get(&hash(namespace, key, value))))
        };
        let naming = selector.requirements.iter().filter(|it| matches!(it.operator, Operator::Equals | Operator::In));
        let rarest = naming.map(meeting).min_by_key(|sets| sets.iter().map(|names| names.len()).sum::<usize>())?;
        Some(rarest.into_iter().flatten().cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::parse;

    fn pod(namespace: &str, name: &str, app: &str) -> Arc<Pod> {
        parse(json!({"metadata": {"namespace": namespace, "name": name, "labels": {"app": app, "tier": "front"}}}))
    }

    #[test]
    fn the_rarest_label_makes_the_shortlist_and_nothing_stays_of_a_pod_that_left() {
        let pods = [pod("shop", "a", "web"), pod("shop", "b", "db"), pod("shop", "c", "web"), pod("other", "d", "web")];
        let mut carriers = Carriers::default();
        for added in [&pods[0], &pod("shop", "b", "web"), &pods[2], &pods[3]] {
            carriers.note(&Change::Added(added.clone()));
        }
        carriers.note(&Change::Modified { old: pod("shop", "b", "web"), new: pods[1].clone() });
        for (selector, expected) in [
            ("app=web", Some("ac")),
            ("tier=front,app=db", Some("b")),
            ("app in (web,db)", Some("abc")),
            ("app=mail,tier=front", Some("")),
            ("app!=web,tier", None),
        ] {
            let names = carriers.shortlist("shop", &selector.parse().unwrap());
            assert_eq!(names.map(|names| Vec::from_iter(names).concat()).as_deref(), expected, "{selector}");
        }
        pods.into_iter().for_each(|pod| carriers.note(&Change::Deleted(pod)));
        assert!(carriers.0.is_empty());
    }

    #[test]
    fn a_pod_looks_where_its_selectors_are_filed() {
        let places = Vec::from_iter(places_of(&pod("shop", "a", "web").metadata));
        for (namespace, labels, expected) in [
            ("shop", json!({"app": "web", "tier": "front"}), true),
            ("shop", json!({"tier": "front"}), true),
            ("shop", json!({}), true),
            ("shop", json!({"app": "db"}), false),
            ("other", json!({"app": "web"}), false),
        ] {
            let place = selector_place(namespace, &serde_json::from_value(labels).unwrap());
            assert_eq!(places.contains(&place), expected, "{place}");
        }
    }
}
