//! A scheduler's name and its plugins.

use keelson_client::{Client, Recorder};

use crate::plugins::{
    DefaultBinder, NodeAffinity, NodePorts, NodeResourcesFit, NodeUnschedulable, PodTopologySpread, PrioritySort,
    SchedulingGates, TaintToleration, UnsupportedRules,
};
use crate::{ClusterEvent, Plugin, QueueSort};

const MAX_PLUGINS: usize = PluginSet::BITS as usize;

/// Plugins of one profile: bit `n` stands for the one at position `n`.
pub type PluginSet = u64;

/// What a plugin may need of the running scheduler.
pub struct Context {
    /// The `spec.schedulerName` that it serves.
    pub name: String,
    pub client: Client,
    pub recorder: Recorder,
}

pub struct Profile {
    pub(crate) name: String,
    pub(crate) order: Box<dyn QueueSort>,
    /// Each with the weight of its score.
    pub(crate) plugins: Vec<(Box<dyn Plugin>, i64)>,
}

impl Profile {
    /// No plugins, and pods in the order of their priority.
    pub fn empty(name: &str) -> Self {
        Self { name: name.to_owned(), order: Box::new(PrioritySort), plugins: Vec::new() }
    }

    /// The rules of placement, with upstream's order and weights, and nothing that needs an API server.
    pub fn rules(name: &str) -> Self {
        Self::empty(name)
            .with(SchedulingGates)
            .with(NodeUnschedulable)
            .with_weight(TaintToleration, 3)
            .with_weight(NodeAffinity, 2)
            .with(NodePorts)
            .with(NodeResourcesFit)
            .with_weight(PodTopologySpread, 2)
    }

    pub fn standard(context: &Context) -> Self {
        Self::rules(&context.name).with(UnsupportedRules::new(context)).with(DefaultBinder::new(context))
    }

    pub fn with(self, plugin: impl Plugin) -> Self {
        self.with_weight(plugin, 1)
    }

    pub fn with_weight(mut self, plugin: impl Plugin, weight: u32) -> Self {
        assert!(self.plugins.len() < MAX_PLUGINS, "a profile takes at most {MAX_PLUGINS} plugins");
        self.plugins.push((Box::new(plugin), weight.into()));
        self
    }

    pub fn ordered_by(self, order: impl QueueSort) -> Self {
        Self { order: Box::new(order), ..self }
    }

    pub(crate) fn each(&self) -> impl DoubleEndedIterator<Item = &dyn Plugin> {
        self.plugins.iter().map(|(plugin, _)| &**plugin)
    }

    pub(crate) fn numbered(&self) -> impl Iterator<Item = (PluginSet, &dyn Plugin)> {
        self.each().enumerate().map(|(position, plugin)| (1 << position, plugin))
    }

    /// The plugins whose refusals `event` may have overtaken.
    pub(crate) fn helped_by(&self, event: ClusterEvent) -> PluginSet {
        if event == ClusterEvent::NodeAdded {
            return PluginSet::MAX;
        }
        self.numbered().filter(|(_, plugin)| plugin.could_help(event)).map(|(bit, _)| bit).sum()
    }
}
