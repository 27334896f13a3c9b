//! What placement needs to know besides nodes and pods: namespaces' labels, what groups pods, budgets and storage.

use std::collections::{BTreeMap, BTreeSet};

use keelson_api::apps::{ReplicaSet, StatefulSet};
use keelson_api::core::{Namespace, ReplicationController, Service};
use keelson_api::meta::{LabelSelector, ObjectMeta};
use keelson_api::policy::PodDisruptionBudget;
use keelson_api::{Resource, Selector};

use super::{ClusterEvent, Storage};

type Labels = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct Background {
    namespaces: BTreeMap<String, Contents>,
    pub(super) storage: Storage,
}

#[derive(Debug, Default, PartialEq)]
struct Contents {
    labels: Labels,
    /// By the kind and the name of the Service or controller.
    selectors: BTreeMap<&'static str, BTreeMap<String, Selector>>,
    budgets: BTreeMap<String, Budget>,
}

#[derive(Debug, PartialEq)]
pub struct Budget {
    pub selector: Selector,
    pub disruptions_allowed: i32,
    /// The names of the pods that the number above already takes as gone.
    pub disrupted: BTreeSet<String>,
}

/// A kind that the [`Background`] is made of.
pub trait Surrounding: Resource {
    /// What a change of one is to the pods that wait.
    const EVENT: ClusterEvent = ClusterEvent::PodRelabelled;

    /// Drops the bulk that is of no use here.
    fn trim(&mut self) {}

    /// Says whether a pod may now be judged otherwise than before.
    fn record(&self, exists: bool, background: &mut Background) -> bool;
}

/// Does the work once for each [`Surrounding`] kind, which has the given name meanwhile.
macro_rules! for_each_surrounding {
    ($kind:ident => $work:expr) => {
        for_each_surrounding!($kind => $work;
            core::Namespace, core::Service, core::ReplicationController, apps::ReplicaSet, apps::StatefulSet,
            policy::PodDisruptionBudget, core::PersistentVolumeClaim, core::PersistentVolume, storage::StorageClass,
            storage::CSIDriver, storage::CSINode, storage::CSIStorageCapacity
        )
    };
    ($kind:ident => $work:expr; $($group:ident::$name:ident),*) => {{
        $({
            type $kind = keelson_api::$group::$name;
            $work;
        })*
    }};
}
pub(crate) use for_each_surrounding;

impl Background {
    pub fn budgets(&self, namespace: &str) -> impl Iterator<Item = &Budget> {
        self.namespaces.get(namespace).into_iter().flat_map(|contents| contents.budgets.values())
    }

    pub fn namespace_matches(&self, name: &str, selector: &Selector) -> bool {
        selector.is_empty() || self.namespaces.get(name).is_some_and(|contents| selector.matches(&contents.labels))
    }

    pub fn namespaces_matching(&self, selector: &Selector) -> impl Iterator<Item = &String> {
        self.namespaces.iter().filter(|(_, contents)| selector.matches(&contents.labels)).map(|(name, _)| name)
    }

    /// Selects the pods that share the pod's Services and its controller. `None` if it has neither.
    pub fn siblings(&self, pod: &ObjectMeta) -> Option<Selector> {
        let selectors = &self.namespaces.get(&pod.namespace)?.selectors;
        let services = selectors.get(Service::TYPE.kind).into_iter().flat_map(BTreeMap::values);
        let controller = pod.controller().and_then(|owner| selectors.get(owner.kind.as_str())?.get(&owner.name));
        let all = services.filter(|service| service.matches(&pod.labels)).chain(controller);
        let requirements = Vec::from_iter(all.flat_map(|selector| selector.requirements.iter().cloned()));
        (!requirements.is_empty()).then_some(Selector { requirements })
    }

    fn edit<T>(&mut self, namespace: &str, edit: impl FnOnce(&mut Contents) -> T) -> T {
        let contents = self.namespaces.entry(namespace.to_owned()).or_default();
        let outcome = edit(contents);
        contents.selectors.retain(|_, by_name| !by_name.is_empty());
        if *contents == Contents::default() {
            self.namespaces.remove(namespace);
        }
        outcome
    }

    fn set_selector<K: Resource>(&mut self, object: &K, exists: bool, stated: Option<&LabelSelector>) -> bool {
        let ObjectMeta { namespace, name, .. } = object.metadata();
        self.edit(namespace, |contents| {
            let by_name = contents.selectors.entry(K::TYPE.kind).or_default();
            let before = by_name.remove(name);
            by_name.extend(selecting(stated).filter(|_| exists).map(|selector| (name.clone(), selector)));
            before.as_ref() != by_name.get(name)
        })
    }
}

/// None of these kinds takes an empty selector to mean all pods, as far as scheduling goes.
fn selecting(stated: Option<&LabelSelector>) -> Option<Selector> {
    Selector::try_from(stated?).ok().filter(|selector| !selector.is_empty())
}

fn exactly(labels: &Labels) -> LabelSelector {
    LabelSelector { match_labels: labels.clone(), ..LabelSelector::default() }
}

impl Surrounding for Namespace {
    fn record(&self, exists: bool, background: &mut Background) -> bool {
        let labels = if exists { &self.metadata.labels } else { &Labels::new() };
        background.edit(&self.metadata.name, |contents| super::assign(&mut contents.labels, labels))
    }
}

impl Surrounding for Service {
    fn trim(&mut self) {
        self.metadata.annotations.clear();
    }

    fn record(&self, exists: bool, background: &mut Background) -> bool {
        background.set_selector(self, exists, Some(&exactly(&self.spec.selector)))
    }
}

impl Surrounding for ReplicationController {
    fn trim(&mut self) {
        (self.metadata.annotations, self.spec.template) = Default::default();
    }

    fn record(&self, exists: bool, background: &mut Background) -> bool {
        background.set_selector(self, exists, Some(&exactly(&self.spec.selector)))
    }
}

impl Surrounding for ReplicaSet {
    fn trim(&mut self) {
        (self.metadata.annotations, self.spec.template) = Default::default();
    }

    fn record(&self, exists: bool, background: &mut Background) -> bool {
        background.set_selector(self, exists, self.spec.selector.as_deref())
    }
}

impl Surrounding for StatefulSet {
    fn trim(&mut self) {
        (self.metadata.annotations, self.spec.template) = Default::default();
    }

    fn record(&self, exists: bool, background: &mut Background) -> bool {
        background.set_selector(self, exists, self.spec.selector.as_deref())
    }
}

impl Surrounding for PodDisruptionBudget {
    fn record(&self, exists: bool, background: &mut Background) -> bool {
        let budget = selecting(self.spec.selector.as_deref()).filter(|_| exists).map(|selector| Budget {
            selector,
            disruptions_allowed: self.status.disruptions_allowed,
            disrupted: self.status.disrupted_pods.keys().cloned().collect(),
        });
        background.edit(&self.metadata.namespace, |contents| match budget {
            Some(budget) => contents.budgets.insert(self.metadata.name.clone(), budget),
            None => contents.budgets.remove(&self.metadata.name),
        });
        false
    }
}
