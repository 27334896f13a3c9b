//! A scheduler's name and its plugins.

use std::sync::Arc;

use keelson_client::{Client, Recorder};

use crate::plugins::{
    DefaultBinder, DefaultPreemption, ImageLocality, InterPodAffinity, NodeAffinity, NodeName, NodePorts,
    NodeResourcesBalancedAllocation, NodeResourcesFit, NodeUnschedulable, NodeVolumeLimits, PodTopologySpread,
    PrioritySort, SchedulingGates, TaintToleration, UnsupportedRules, VolumeBinding, VolumeRestrictions, VolumeZone,
};
use crate::{Plugin, QueueSort};

const MAX_PLUGINS: usize = PluginSet::BITS as usize;

/// Plugins of one profile: bit `n` stands for the one at position `n`.
pub type PluginSet = u64;

/// What a plugin may need of the running scheduler.
pub struct Context {
    /// The `spec.schedulerName` that it serves, or the first of them.
    pub name: String,
    pub client: Client,
    pub recorder: Recorder,
}

/// The points that can be switched off one by one. PreFilter goes with Filter, and PreScore with Score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    PreEnqueue,
    Filter,
    PostFilter,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

#[derive(Clone)]
pub struct Member {
    pub plugin: Arc<dyn Plugin>,
    pub bit: PluginSet,
    /// Of its score.
    pub weight: i64,
}

#[derive(Clone)]
pub struct Profile {
    pub(crate) name: String,
    pub(crate) order: Arc<dyn QueueSort>,
    pub(crate) members: Vec<Member>,
    /// For each [`Point`], the positions of the members that are called there, in order.
    pub(crate) points: [Vec<usize>; Point::PostBind as usize + 1],
    /// How many nodes of a hundred a search finds before it stops. `None` depends on the cluster's size.
    pub(crate) percentage_of_nodes: Option<usize>,
}

impl Profile {
    /// No plugins, and pods in the order of their priority.
    pub fn empty(name: &str) -> Self {
        let (members, points, percentage_of_nodes) = Default::default();
        Self { name: name.to_owned(), order: Arc::new(PrioritySort), members, points, percentage_of_nodes }
    }

    /// The rules of placement, with upstream's order and weights, and nothing that needs an API server.
    pub fn rules(name: &str) -> Self {
        Self::empty(name)
            .with(SchedulingGates)
            .with(NodeUnschedulable)
            .with(NodeName)
            .with_weight(TaintToleration, 3)
            .with_weight(NodeAffinity, 2)
            .with(NodePorts)
            .with(NodeResourcesFit)
            .with(VolumeRestrictions)
            .with(NodeVolumeLimits)
            .with(VolumeZone)
            .with_weight(PodTopologySpread, 2)
            .with_weight(InterPodAffinity::default(), 2)
            .with(DefaultPreemption::default())
            .with(NodeResourcesBalancedAllocation::default())
            .with(ImageLocality)
    }

    pub fn standard(context: &Context) -> Self {
        Self::rules(&context.name)
            .with(VolumeBinding::new(&context.client))
            .with(UnsupportedRules::new(context))
            .with(DefaultBinder::new(context))
    }

    pub fn with(self, plugin: impl Plugin) -> Self {
        self.with_weight(plugin, 1)
    }

    pub fn with_weight(mut self, plugin: impl Plugin, weight: u32) -> Self {
        let position = self.members.len();
        assert!(position < MAX_PLUGINS, "a profile takes at most {MAX_PLUGINS} plugins");
        self.members.push(Member { plugin: Arc::new(plugin), bit: 1 << position, weight: weight.into() });
        self.points.iter_mut().for_each(|called| called.push(position));
        // A binder of the user's own, which is added last, is asked first.
        self.points[Point::Bind as usize].rotate_right(1);
        self
    }

    pub fn ordered_by(self, order: impl QueueSort) -> Self {
        Self { order: Arc::new(order), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn at(&self, point: Point) -> impl DoubleEndedIterator<Item = &Member> + ExactSizeIterator {
        self.points[point as usize].iter().map(|position| &self.members[*position])
    }

    pub(crate) fn plugins(&self, point: Point) -> impl DoubleEndedIterator<Item = &dyn Plugin> + ExactSizeIterator {
        self.at(point).map(|member| &*member.plugin)
    }
}
