//! The terms of pod affinity and anti-affinity, and which of them the placed pods hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use keelson_api::core::{Pod, PodAffinityTerm, WeightedPodAffinityTerm};
use keelson_api::meta::LabelSelector;
use keelson_api::{Message, Selector};

use super::{Cluster, PodInfo, Standing, count_down, count_up, fingerprint};

/// Where the terms are filed that choose namespaces by their labels.
const ANY_NAMESPACE: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wish {
    Together,
    Apart,
    /// A preference. It is negative for anti-affinity.
    Weight(i64),
}

#[derive(Debug)]
pub struct PodTerm {
    /// Equal terms have equal ones.
    pub id: u64,
    pub wish: Wish,
    pub key: String,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    namespaces: BTreeSet<String>,
    namespace_selector: Option<Selector>,
}

/// A set of placed pods.
#[derive(Clone, Debug)]
pub struct PodQuery {
    /// `None` for all.
    pub namespaces: Option<BTreeSet<String>>,
    pub selector: Selector,
    pub standings: &'static [Standing],
}

/// Pods of one workload hold equal terms, so there are few.
#[derive(Debug, Default)]
pub(super) struct Terms {
    /// By each namespace that a term looks at, and then by its id.
    filed: HashMap<String, BTreeMap<u64, Arc<PodTerm>>>,
    /// How often each term is held, by the node's name.
    pub holders: HashMap<u64, HashMap<String, usize>>,
}

impl PodTerm {
    pub(super) fn all(pod: &Pod) -> Vec<Arc<Self>> {
        let mut terms = Vec::new();
        let mut read = |required: &[PodAffinityTerm], wish, preferred: &[WeightedPodAffinityTerm], sign: i64| {
            let weighted =
                preferred.iter().map(|it| (&it.pod_affinity_term, Wish::Weight(sign * i64::from(it.weight))));
            let stated = required.iter().map(|term| (term, wish)).chain(weighted);
            terms.extend(stated.map(|(term, wish)| Arc::new(Self::new(term, wish, &pod.metadata.namespace))));
        };
        let affinity = pod.spec.affinity.as_deref();
        if let Some(near) = affinity.and_then(|affinity| affinity.pod_affinity.as_deref()) {
            let required = &near.required_during_scheduling_ignored_during_execution;
            read(required, Wish::Together, &near.preferred_during_scheduling_ignored_during_execution, 1);
        }
        if let Some(far) = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_deref()) {
            let required = &far.required_during_scheduling_ignored_during_execution;
            read(required, Wish::Apart, &far.preferred_during_scheduling_ignored_during_execution, -1);
        }
        terms
    }

    /// The API server has already merged `matchLabelKeys` and `mismatchLabelKeys` into the selector.
    fn new(term: &PodAffinityTerm, wish: Wish, own_namespace: &str) -> Self {
        let selector = |stated: &Option<Box<LabelSelector>>| Selector::try_from(stated.as_deref()?).ok();
        let mut namespaces = BTreeSet::from_iter(term.namespaces.iter().cloned());
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.insert(own_namespace.to_owned());
        }
        Self {
            id: fingerprint((wish, &namespaces, term.to_protobuf())),
            wish,
            key: term.topology_key.clone(),
            selector: selector(&term.label_selector),
            namespaces,
            namespace_selector: selector(&term.namespace_selector),
        }
    }

    pub fn selects(&self, pod: &PodInfo, cluster: &Cluster) -> bool {
        let metadata = &pod.pod.metadata;
        let by_labels = |selector| cluster.background.namespace_matches(&metadata.namespace, selector);
        self.selector.as_ref().is_some_and(|selector| selector.matches(&metadata.labels))
            && (self.namespaces.contains(&metadata.namespace) || self.namespace_selector.iter().any(by_labels))
    }

    pub fn query(&self, cluster: &Cluster, standings: &'static [Standing]) -> PodQuery {
        let namespaces = match (&self.selector, &self.namespace_selector) {
            (None, _) => Some(BTreeSet::new()),
            (_, None) => Some(self.namespaces.clone()),
            (_, Some(chosen)) if chosen.is_empty() => None,
            (_, Some(chosen)) => {
                Some(cluster.background.namespaces_matching(chosen).chain(&self.namespaces).cloned().collect())
            }
        };
        PodQuery { namespaces, selector: self.selector.clone().unwrap_or_default(), standings }
    }

    fn files(&self) -> Vec<&str> {
        match self.namespace_selector {
            Some(_) => vec![ANY_NAMESPACE],
            None => self.namespaces.iter().map(String::as_str).collect(),
        }
    }
}

impl PodQuery {
    /// The pods that are in both.
    pub fn and(mut self, other: Self) -> Self {
        self.selector.requirements.extend(other.selector.requirements);
        self.namespaces = match (self.namespaces, other.namespaces) {
            (Some(ours), Some(theirs)) => Some(&ours & &theirs),
            (ours, theirs) => ours.or(theirs),
        };
        self
    }

    pub fn looks_at(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(namespace))
    }

    /// Whatever the pod's standing.
    pub fn selects(&self, pod: &PodInfo) -> bool {
        self.selector.matches(&pod.pod.metadata.labels) && self.looks_at(&pod.pod.metadata.namespace)
    }
}

impl Hash for PodQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.namespaces, self.standings).hash(state);
        self.selector.requirements.iter().for_each(|it| (&it.key, it.operator as u8, &it.values).hash(state));
    }
}

impl Terms {
    pub fn add(&mut self, term: &Arc<PodTerm>, node: &str) {
        let holders = self.holders.entry(term.id).or_default();
        if holders.is_empty() {
            for file in term.files() {
                self.filed.entry(file.to_owned()).or_default().insert(term.id, term.clone());
            }
        }
        count_up(holders, node);
    }

    pub fn remove(&mut self, term: &PodTerm, node: &str) {
        let Some(holders) = self.holders.get_mut(&term.id) else { return };
        count_down(holders, node);
        if !holders.is_empty() {
            return;
        }
        self.holders.remove(&term.id);
        for file in term.files() {
            if self.filed.get_mut(file).is_some_and(|terms| terms.remove(&term.id).is_some() && terms.is_empty()) {
                self.filed.remove(file);
            }
        }
    }
}

impl Cluster {
    /// The terms of placed pods that select this one.
    pub(crate) fn terms_about<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = &'a PodTerm> {
        let own = Some(pod.pod.metadata.namespace.as_str()).filter(|own| *own != ANY_NAMESPACE);
        let filed = own.into_iter().chain([ANY_NAMESPACE]).filter_map(|file| self.terms.filed.get(file));
        filed.flat_map(BTreeMap::values).map(Arc::as_ref).filter(|term| term.selects(pod, self))
    }
}
