use std::borrow::Cow;

use anyhow::Result;
use keelson_api::Quantity;
use serde::Deserialize;
use serde_json::Value;

use super::allocation::Strategy;
use crate::config::settings;
use crate::{
    Amounts, Cluster, ClusterChange, ClusterEvent, Filter, NodeInfo, Obstacle, Plugin, PodInfo, Refusal, Reuse, Score,
    filter,
};

/// Fits requests to allocatable. By default it prefers the node with the largest share of CPU and memory left.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeResourcesFit {
    ignored_resources: Vec<String>,
    ignored_resource_groups: Vec<String>,
    scoring_strategy: Strategy,
}

/// The plugin with its default settings.
#[allow(non_upper_case_globals)]
pub const NodeResourcesFit: NodeResourcesFit = NodeResourcesFit {
    ignored_resources: Vec::new(),
    ignored_resource_groups: Vec::new(),
    scoring_strategy: Strategy::DEFAULT,
};

impl NodeResourcesFit {
    /// The resources of which the node has too little beside what is `used`. A node that has shrunk below its pods
    /// still takes one that needs none of what it lacks.
    fn lacking<'a>(&self, pod: &'a PodInfo, node: &NodeInfo, used: &Amounts) -> impl Iterator<Item = &'a str> {
        let others = pod.requests.other.keys().map(String::as_str).filter(|name| !self.ignores(name));
        ["pods", "cpu", "memory"].into_iter().chain(others).filter(|name| {
            let wanted = pod.requests.of(name);
            wanted > 0 && used.of(name) + wanted > node.allocatable.of(name)
        })
    }

    /// Only extended resources can be ignored.
    fn ignores(&self, name: &str) -> bool {
        name.split_once('/').is_some_and(|(group, _)| {
            self.ignored_resources.iter().any(|it| it == name)
                || self.ignored_resource_groups.iter().any(|it| it == group)
        })
    }
}

impl Plugin for NodeResourcesFit {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        let plugin: Self = settings(args)?;
        plugin.scoring_strategy.check()?;
        Ok(Box::new(plugin))
    }

    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        Ok(filter(|node| {
            let reasons = Vec::from_iter(self.lacking(pod, node, &node.requested).map(reason));
            if reasons.is_empty() { Ok(()) } else { Err(Refusal { reasons }) }
        }))
    }

    fn explain(&self, pod: &PodInfo, node: &NodeInfo, _: &Cluster) -> Vec<Obstacle> {
        self.lacking(pod, node, &node.requested).map(|name| shortage(name, pod, node)).collect()
    }

    fn preemption_could_help(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        self.lacking(pod, node, &Amounts::default()).next().is_none()
    }

    fn could_help(&self, event: ClusterEvent) -> bool {
        matches!(event, ClusterEvent::RoomFreed | ClusterEvent::NodeAllocatable)
    }

    fn could_help_pod(&self, pod: &PodInfo, change: &ClusterChange<'_>) -> bool {
        change.node.is_some_and(|node| {
            self.lacking(pod, node, &node.requested).next().is_none()
                || (self.preemption_could_help(pod, node) && node.below(pod).next().is_some())
        })
    }

    fn pre_score<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        self.scoring_strategy.score(pod)
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}

fn reason(resource: &str) -> Cow<'static, str> {
    match resource {
        "pods" => "Too many pods".into(),
        "cpu" => "Insufficient cpu".into(),
        "memory" => "Insufficient memory".into(),
        _ => format!("Insufficient {resource}").into(),
    }
}

fn shortage(name: &str, pod: &PodInfo, node: &NodeInfo) -> Obstacle {
    let (wanted, room, used) = (pod.requests.of(name), node.allocatable.of(name), node.requested.of(name));
    let (free, short) = ((room - used).max(0), used + wanted - room);
    let show = |amount: i128| {
        let amount = i64::try_from(amount).unwrap_or(i64::MAX);
        match name {
            "cpu" => Quantity::from_milli(amount),
            _ if name == "pods" || name.contains('/') => Quantity::from_value(amount),
            _ => Quantity::from_bytes(amount),
        }
    };
    let remedy = match name {
        "pods" => format!("move {short} of its pods away"),
        _ if free > 0 => format!("lower the request for {name} by {}, to {}", show(short), show(free)),
        _ if wanted <= room => format!("free {} of {name} there", show(short)),
        _ => format!("give the node {} more of {name}", show(short)),
    };
    let (asked, left) = (show(wanted), show(free));
    let detail = format!("{name}: needs {asked}, and {left} of {} is free: {} short", show(room), show(short));
    Obstacle { detail, remedy, size: (short as f64 / wanted as f64).min(1.0) }
}
