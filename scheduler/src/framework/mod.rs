//! The extension points, in the order in which a pod meets them.

mod profile;
mod reuse;
mod trial;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::bail;
use futures::future::BoxFuture;
use serde_json::Value;

pub use self::profile::{Context, Profile};
pub(crate) use self::profile::{Member, PluginSet, Point};
pub use self::reuse::Reuse;
pub use self::trial::{Nomination, Trial};
use crate::{Cluster, ClusterChange, ClusterEvent, Diagnosis, NodeInfo, PodInfo};

pub const MAX_SCORE: i64 = 100;

/// Why a pod may not go somewhere. Nodes with the same reason are counted together, as in "2 Insufficient cpu".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .reasons.join(", "))]
pub struct Refusal {
    pub reasons: Vec<Cow<'static, str>>,
}

impl Refusal {
    pub fn new(reason: impl Into<Cow<'static, str>>) -> Self {
        Self { reasons: vec![reason.into()] }
    }

    pub fn unless(fits: bool, reason: &'static str) -> Result<(), Self> {
        if fits { Ok(()) } else { Err(Self::new(reason)) }
    }
}

/// The Filter point: judges one node for one pod. It holds whatever PreFilter worked out.
pub type Filter<'a> = Box<dyn Fn(&NodeInfo) -> Result<(), Refusal> + 'a>;

/// The Score point: rates one node for one pod. It holds whatever PreScore worked out.
pub type Score<'a> = Box<dyn Fn(&NodeInfo) -> i64 + 'a>;

/// Work of the binding cycle, which runs beside the placing of later pods.
pub type Step<'a> = BoxFuture<'a, anyhow::Result<()>>;

pub fn filter<'a>(judge: impl Fn(&NodeInfo) -> Result<(), Refusal> + 'a) -> Option<Filter<'a>> {
    Some(Box::new(judge))
}

pub fn score<'a>(rate: impl Fn(&NodeInfo) -> i64 + 'a) -> Option<Score<'a>> {
    Some(Box::new(rate))
}

/// Scales scores that are not negative so that the best becomes [`MAX_SCORE`].
pub fn scale_to_best(scores: &mut [i64]) {
    let best = scores.iter().copied().max().unwrap_or(0).max(1);
    scores.iter_mut().for_each(|score| *score = score.saturating_mul(MAX_SCORE) / best);
}

pub enum Permit {
    Approve,
    Deny(Refusal),
    /// The pod keeps its place on the node meanwhile, and loses it if time runs out.
    Wait {
        verdict: BoxFuture<'static, Result<(), Refusal>>,
        timeout: Duration,
    },
}

/// One thing that keeps a pod off a node, as `why` tells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// What is wrong, and by how much.
    pub detail: String,
    /// What would mend it, as an instruction.
    pub remedy: String,
    /// How large a change that is, from 0 to 1. Giving a rule up altogether is 1.
    pub size: f64,
}

impl Obstacle {
    pub fn new(detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { detail: detail.into(), remedy: remedy.into(), size: 1.0 }
    }
}

fn type_name<T: ?Sized>() -> &'static str {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    path.rsplit("::").next().unwrap_or(path)
}

/// The QueueSort point. A profile has exactly one.
pub trait QueueSort: Send + Sync + 'static {
    /// What a configuration file calls it.
    fn name(&self) -> &'static str {
        type_name::<Self>()
    }

    /// Higher goes first. Among equals, the pod that has been ready longest does.
    fn rank(&self, pod: &PodInfo) -> i64;
}

/// A plugin implements the points that it needs. Those that return no [`Step`] hold up all other pods while they run.
#[allow(unused_variables)]
pub trait Plugin: Send + Sync + 'static {
    /// What a configuration file and `why` call it. By default, the name of its type.
    fn name(&self) -> &'static str {
        type_name::<Self>()
    }

    /// Gives the plugin for a profile whose `pluginConfig` has these `args` for it.
    fn configured(&self, args: Value) -> anyhow::Result<Box<dyn Plugin>> {
        bail!("it takes no settings")
    }

    /// A refusal keeps the pod out of the queue until the pod itself changes.
    fn pre_enqueue(&self, pod: &PodInfo) -> Result<(), Refusal> {
        Ok(())
    }

    /// Gives the filter for this pod, or `None` where all nodes would pass. A refusal rules out every node.
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        Ok(None)
    }

    /// The only nodes that its filter could pass, if the pod names them. No other is looked at.
    fn shortlist<'a>(&self, pod: &'a PodInfo) -> Option<BTreeSet<&'a str>> {
        None
    }

    /// Says in full why its filter refuses the node. Without this, `why` shows the refusal's reasons.
    fn explain(&self, pod: &PodInfo, node: &NodeInfo, cluster: &Cluster) -> Vec<Obstacle> {
        Vec::new()
    }

    /// Whether its filter, which refuses the node, might pass it with fewer pods on it.
    fn preemption_could_help(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        self.could_help(ClusterEvent::RoomFreed)
    }

    /// Called when no node fits, until a plugin nominates one. An error says why not, in the pod's message.
    fn make_room(
        &self,
        pod: &PodInfo,
        trial: &mut Trial<'_>,
        diagnosis: &Diagnosis,
    ) -> Option<Result<Nomination, String>> {
        None
    }

    /// Called after that, whatever came of it.
    fn post_filter(&self, pod: &PodInfo, cluster: &Cluster, diagnosis: &Diagnosis) {}

    /// Whether a pod that this plugin refused is worth another try after `event`. A new node always is.
    fn could_help(&self, event: ClusterEvent) -> bool {
        true
    }

    /// Narrows that down to the pod and the change. It is asked about one pod of each [kind](PodInfo::kind).
    fn could_help_pod(&self, pod: &PodInfo, change: &ClusterChange<'_>) -> bool {
        true
    }

    /// Gives the score for this pod, or `None` where all of `nodes`, which are those that fit, would get the same.
    fn pre_score<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster, nodes: &[&NodeInfo]) -> Option<Score<'a>> {
        None
    }

    /// Brings the scores of all nodes between 0 and [`MAX_SCORE`]. What stays outside is cut off.
    fn normalize(&self, scores: &mut [i64]) {}

    /// A plugin that neither filters nor scores can answer [`Reuse::PerNode`].
    fn reuse<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Reuse<'a> {
        Reuse::Never
    }

    fn reserve(&self, pod: &PodInfo, node: &str) -> Result<(), Refusal> {
        Ok(())
    }

    /// Undoes a `reserve` that succeeded, when the pod is not bound after all.
    fn unreserve(&self, pod: &PodInfo, node: &str) {}

    fn permit(&self, pod: &PodInfo, node: &str) -> Permit {
        Permit::Approve
    }

    fn pre_bind<'a>(&'a self, pod: &'a PodInfo, node: &'a str) -> Option<Step<'a>> {
        None
    }

    /// Of the plugins that offer to bind the pod, the one that was added last does.
    fn bind<'a>(&'a self, pod: &'a PodInfo, node: &'a str) -> Option<Step<'a>> {
        None
    }

    fn post_bind(&self, pod: &PodInfo, node: &str) {}
}
