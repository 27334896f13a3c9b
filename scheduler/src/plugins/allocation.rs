//! Scores by how full a node would be.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::config::settings;
use crate::{Cluster, MAX_SCORE, NodeInfo, Plugin, PodInfo, Reuse, Score, score};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Weighted {
    name: String,
    #[serde(default)]
    weight: u8,
}

/// The resources that a score looks at. None stands for CPU and memory.
#[derive(Default, Deserialize)]
struct Resources(Vec<Weighted>);

impl Resources {
    /// Those that count for this pod, with their weights. A device counts only for a pod that wants one.
    fn of(&self, pod: &PodInfo) -> Vec<(&str, i64)> {
        if self.0.is_empty() {
            return vec![("cpu", 1), ("memory", 1)];
        }
        let counts = |name: &str| ["cpu", "memory", "ephemeral-storage"].contains(&name) || pod.requests.of(name) > 0;
        self.0.iter().filter(|it| counts(&it.name)).map(|it| (it.name.as_str(), it.weight.max(1).into())).collect()
    }
}

/// The score of `NodeResourcesFit`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Strategy {
    r#type: Aim,
    resources: Resources,
    requested_to_capacity_ratio: Option<Curve>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Aim {
    #[default]
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Curve {
    shape: Vec<CurvePoint>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CurvePoint {
    /// In hundredths.
    utilization: i64,
    /// In tenths of the highest.
    score: i64,
}

impl Strategy {
    pub const DEFAULT: Self =
        Self { r#type: Aim::LeastAllocated, resources: Resources(Vec::new()), requested_to_capacity_ratio: None };

    pub fn check(&self) -> Result<()> {
        ensure!(self.resources.0.iter().all(|it| it.weight <= 100), "a resource's weight is at most 100");
        let shape = match (&self.requested_to_capacity_ratio, self.r#type == Aim::RequestedToCapacityRatio) {
            (None, false) => return Ok(()),
            (Some(curve), true) => &curve.shape,
            _ => bail!("requestedToCapacityRatio goes with the type RequestedToCapacityRatio, and with no other"),
        };
        let in_range = |point: &CurvePoint| (0..=100).contains(&point.utilization) && (0..=10).contains(&point.score);
        ensure!(
            !shape.is_empty() && shape.iter().all(in_range) && shape.is_sorted_by(|a, b| a.utilization < b.utilization),
            "a shape is points with a rising utilization from 0 to 100, and a score from 0 to 10"
        );
        Ok(())
    }

    pub fn score<'a>(&'a self, pod: &'a PodInfo) -> Option<Score<'a>> {
        let resources = self.resources.of(pod);
        score(move |node| {
            let (mut sum, mut weights) = (0, 0);
            for (name, weight) in &resources {
                let (room, used) = match *name {
                    "cpu" | "memory" => (node.allocatable.of(name), node.presumed.of(name) + pod.presumed.of(name)),
                    _ => (node.allocatable.of(name), node.requested.of(name) + pod.requests.of(name)),
                };
                if room > 0 {
                    sum += weight * self.rate(used.min(room), room);
                    weights += weight;
                }
            }
            sum / weights.max(1)
        })
    }

    fn rate(&self, used: i128, room: i128) -> i64 {
        let percent = |amount: i128| (amount * 100 / room) as i64;
        match (self.r#type, &self.requested_to_capacity_ratio) {
            (Aim::LeastAllocated, _) => percent(room - used),
            (_, Some(curve)) => curve.at(percent(used)),
            (_, None) => percent(used),
        }
    }
}

impl Curve {
    /// Straight between the points, and level outside them.
    fn at(&self, utilization: i64) -> i64 {
        let next = self.shape.partition_point(|point| point.utilization < utilization);
        let (from, to) = (self.shape[next.saturating_sub(1)], self.shape[next.min(self.shape.len() - 1)]);
        let run = (to.utilization - from.utilization).max(1);
        10 * from.score + 10 * (to.score - from.score) * (utilization - from.utilization) / run
    }
}

/// Prefers the node whose resources would be used in the most equal shares.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeResourcesBalancedAllocation {
    resources: Resources,
}

impl Plugin for NodeResourcesBalancedAllocation {
    fn configured(&self, args: Value) -> Result<Box<dyn Plugin>> {
        let plugin: Self = settings(args)?;
        ensure!(plugin.resources.0.iter().all(|it| it.weight <= 1), "each resource's weight must be 1");
        Ok(Box::new(plugin))
    }

    fn pre_score<'a>(&'a self, pod: &'a PodInfo, _: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        let names = Vec::from_iter(self.resources.of(pod).into_iter().map(|(name, _)| name));
        // Pods that ask for nothing change no balance, and would all go to one node.
        names.iter().find(|name| pod.requests.of(name) > 0)?;
        score(move |node| {
            let share =
                |name| (node.requested.of(name) + pod.requests.of(name)) as f64 / node.allocatable.of(name) as f64;
            let shares = names.iter().filter(|name| node.allocatable.of(name) > 0).map(|name| share(name).min(1.0));
            let count = shares.clone().count().max(1) as f64;
            let mean = shares.clone().sum::<f64>() / count;
            let deviation = (shares.map(|share| (share - mean).powi(2)).sum::<f64>() / count).sqrt();
            ((1.0 - deviation) * MAX_SCORE as f64) as i64
        })
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_is_straight_between_its_points_and_level_outside() {
        let shape = [(20, 2), (60, 10), (80, 0)].map(|(utilization, score)| CurvePoint { utilization, score });
        let curve = Curve { shape: shape.into() };
        assert_eq!([0, 20, 40, 60, 70, 80, 100].map(|used| curve.at(used)), [20, 20, 60, 100, 50, 0, 0]);
    }
}
