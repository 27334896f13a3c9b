//! One pod's way from a chosen node to a binding: Reserve, Permit, PreBind, Bind and PostBind.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures::future::try_join_all;
use tokio::time::timeout;

use crate::framework::Point;
use crate::{Permit, PodInfo, Profile, Refusal};

/// What the plugins hold for a pod. Dropping it before the pod is bound unreserves, in reverse order.
pub struct Reservation {
    profile: Arc<Profile>,
    pod: Arc<PodInfo>,
    node: String,
    /// How many plugins have reserved.
    held: usize,
    permits: Vec<Permit>,
}

impl Reservation {
    /// Runs Reserve and Permit, which must precede the next pod's cycle.
    pub fn take(profile: &Arc<Profile>, pod: &Arc<PodInfo>, node: &str) -> Result<Self, Refusal> {
        let mut taken =
            Self { profile: profile.clone(), pod: pod.clone(), node: node.to_owned(), held: 0, permits: Vec::new() };
        for plugin in profile.plugins(Point::Reserve) {
            plugin.reserve(pod, node)?;
            taken.held += 1;
        }
        for plugin in profile.plugins(Point::Permit) {
            match plugin.permit(pod, node) {
                Permit::Approve => {}
                Permit::Deny(refusal) => return Err(refusal),
                wait => taken.permits.push(wait),
            }
        }
        Ok(taken)
    }

    /// Whether a plugin has asked the pod to wait.
    pub fn waits(&self) -> bool {
        !self.permits.is_empty()
    }

    pub async fn permitted(&mut self) -> anyhow::Result<()> {
        try_join_all(std::mem::take(&mut self.permits).into_iter().map(granted)).await.map(drop)
    }

    /// Runs the rest.
    pub async fn bind(mut self) -> anyhow::Result<()> {
        self.permitted().await?;
        let Self { profile, pod, node, .. } = &self;
        for plugin in profile.plugins(Point::PreBind) {
            if let Some(step) = plugin.pre_bind(pod, node) {
                step.await?;
            }
        }
        let binding = profile.plugins(Point::Bind).find_map(|plugin| plugin.bind(pod, node));
        binding.context("no plugin offers to bind the pod")?.await?;
        profile.plugins(Point::PostBind).for_each(|plugin| plugin.post_bind(pod, node));
        self.held = 0;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let holding = self.profile.plugins(Point::Reserve).take(self.held);
        holding.rev().for_each(|plugin| plugin.unreserve(&self.pod, &self.node));
    }
}

async fn granted(permit: Permit) -> anyhow::Result<()> {
    match permit {
        Permit::Approve => Ok(()),
        Permit::Deny(refusal) => Err(refusal.into()),
        Permit::Wait { verdict, timeout: limit } => {
            Ok(timeout(limit, verdict).await.map_err(|_| anyhow!("no permit came within {limit:?}"))??)
        }
    }
}
