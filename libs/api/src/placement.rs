//! Which nodes a pod or a volume asks for.

use std::collections::BTreeMap;

use crate::core::{NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use crate::{Requirement, Selector};

type Labels = BTreeMap<String, String>;

/// A `NodeSelectorTerm` that is ready to be tested.
pub struct NodeTerm {
    labels: Selector,
    /// On `metadata.name`, the only field that validation lets a term name.
    name: Vec<Requirement>,
}

impl NodeTerm {
    /// `None` for a term that matches no node: an empty one, or one with an unknown operator.
    pub fn new(term: &NodeSelectorTerm) -> Option<Self> {
        let read = |stated: &[NodeSelectorRequirement]| -> Option<Vec<Requirement>> {
            let one = |NodeSelectorRequirement { key, operator, values }: &_| {
                Some(Requirement { key: key.clone(), operator: operator.parse().ok()?, values: values.clone() })
            };
            stated.iter().map(one).collect()
        };
        let (requirements, name) = (read(&term.match_expressions)?, read(&term.match_fields)?);
        (requirements.len() + name.len() > 0).then_some(Self { labels: Selector { requirements }, name })
    }

    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        self.labels.matches(labels) && self.name.iter().all(|requirement| requirement.admits(Some(name)))
    }
}

/// A pod's `nodeSelector`, and the required terms of its node affinity.
pub struct NodeDemands<'a> {
    selector: &'a Labels,
    any_of: Option<Vec<NodeTerm>>,
}

impl NodeDemands<'_> {
    pub fn is_empty(&self) -> bool {
        self.selector.is_empty() && self.any_of.is_none()
    }

    pub fn admit(&self, name: &str, labels: &Labels) -> bool {
        self.selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.any_of.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(name, labels)))
    }
}

impl PodSpec {
    pub fn node_affinity(&self) -> Option<&NodeAffinity> {
        self.affinity.as_ref()?.node_affinity.as_deref()
    }

    pub fn required_nodes(&self) -> Option<&NodeSelector> {
        self.node_affinity()?.required_during_scheduling_ignored_during_execution.as_deref()
    }

    pub fn node_demands(&self) -> NodeDemands<'_> {
        let any_of =
            self.required_nodes().map(|any| any.node_selector_terms.iter().filter_map(NodeTerm::new).collect());
        NodeDemands { selector: &self.node_selector, any_of }
    }
}
