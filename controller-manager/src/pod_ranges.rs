//! Gives each node a range of addresses for its pods. The Nodes themselves are the only record of what is taken.

use std::sync::Arc;

use anyhow::ensure;
use ipnet::Ipv4Net;
use keelson_api::Resource;
use keelson_api::core::Node;
use keelson_client::{Api, Cache, Change, Key, Patch, Queue, Recorder, ResultExt, Subscription};
use serde_json::json;

use crate::controller::{Context, Controller, Outcome};

/// A longer prefix leaves no address for a pod beside the gateway's.
const MAX_MASK_SIZE: u8 = 30;

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    range: Ipv4Net,
    mask_size: u8,
}

impl Pool {
    pub fn new(range: Ipv4Net, mask_size: u8) -> anyhow::Result<Self> {
        ensure!(
            (range.prefix_len()..=MAX_MASK_SIZE).contains(&mask_size),
            "--node-cidr-mask-size is {mask_size}, and must lie between the prefix length of --cluster-cidr {range} and {MAX_MASK_SIZE}"
        );
        Ok(Self { range: range.trunc(), mask_size })
    }

    /// The lowest range that overlaps no node's, whatever the size of those.
    fn first_free(self, nodes: &[Arc<Node>]) -> Option<Ipv4Net> {
        let stated = nodes.iter().flat_map(|node| node.spec.pod_cidrs.iter().chain([&node.spec.pod_cidr]));
        let mut taken: Vec<Ipv4Net> = stated.filter_map(|range| range.parse().ok()).collect();
        taken.sort_by_key(Ipv4Net::network);
        let step = 1_u64 << (32 - self.mask_size);
        let mut start = u64::from(self.range.network().to_bits());
        for range in taken {
            if u64::from(range.network().to_bits()) < start + step {
                start = start.max((u64::from(range.broadcast().to_bits()) + 1).next_multiple_of(step));
            }
        }
        Ipv4Net::new(u32::try_from(start).ok()?.into(), self.mask_size).ok().filter(|free| self.range.contains(free))
    }
}

pub struct PodRanges {
    pool: Pool,
    nodes: Cache<Node>,
    api: Api<Node>,
    recorder: Recorder,
}

impl PodRanges {
    pub fn new(context: &Context, pool: Pool) -> Self {
        let client = context.acting_as("node-controller");
        Self {
            pool,
            nodes: context.caches.of(),
            api: client.api(),
            recorder: Recorder::new(&client, "cidrAllocator", ""),
        }
    }
}

impl Controller for PodRanges {
    type Key = Key;

    const NAME: &'static str = "pod-ranges";
    /// Each choice must see the one before it.
    const WORKERS: usize = 1;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let (nodes, queue) = (self.nodes.clone(), queue.clone());
        vec![self.nodes.subscribe(move |change| {
            let candidates = match change {
                Change::Added(node) => vec![node.clone()],
                Change::Deleted(node) if !node.spec.pod_cidr.is_empty() => nodes.all(),
                _ => return,
            };
            candidates.iter().filter(|node| node.spec.pod_cidr.is_empty()).for_each(|node| queue.add(Key::of(&**node)));
        })]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(node) = self.nodes.get(key).filter(|node| node.spec.pod_cidr.is_empty()) else { return Ok(None) };
        let Some(range) = self.pool.first_free(&self.nodes.all()).map(|range| range.to_string()) else {
            let message = format!("every /{} of {} is taken", self.pool.mask_size, self.pool.range);
            self.recorder.warning(node.object_reference(), "CIDRNotAvailable", message);
            return Ok(None);
        };
        let patch = json!({"metadata": {"uid": node.metadata.uid}, "spec": {"podCIDR": range, "podCIDRs": [range]}});
        self.nodes.settle(self.api.patch(key, &Patch::Merge(patch)).await).await.optional()?;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::parse;

    #[test]
    fn the_lowest_range_that_overlaps_none_is_chosen() {
        let pool = Pool::new("10.244.1.7/22".parse().unwrap(), 24).unwrap();
        for (taken, expected) in [
            (&["", "10.0.0.0/24", "fd00::/64"][..], Some("10.244.0.0/24")),
            (&["10.244.2.0/24", "10.244.0.0/24"], Some("10.244.1.0/24")),
            (&["10.244.0.0/23", "10.244.0.0/24", "10.244.2.128/25"], Some("10.244.3.0/24")),
            (&["10.244.0.0/23", "10.244.2.0/23"], None),
            (&["0.0.0.0/0"], None),
        ] {
            let nodes: Vec<_> = taken.iter().map(|range| parse(json!({"spec": {"podCIDR": range}}))).collect();
            assert_eq!(pool.first_free(&nodes).map(|free| free.to_string()).as_deref(), expected, "{taken:?}");
        }
    }

    #[test]
    fn a_nodes_range_must_fit_the_clusters() {
        assert_eq!(
            [24, 25, 31].map(|size| Pool::new("10.0.0.0/25".parse().unwrap(), size).is_ok()),
            [false, true, false]
        );
    }
}
