//! The node's status: what is found, and how it goes into what others have written.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use keelson_api::Time;
use keelson_api::core::{ContainerImage, NodeAddress, NodeCondition, NodeStatus};

use crate::agent::Agent;
use crate::pressure::Pressure;

/// The largest ones are listed.
const MAX_IMAGES: usize = 50;
const MAX_IMAGE_NAMES: usize = 5;
const OWN_CONDITIONS: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"];

#[derive(Default)]
pub struct Report {
    /// The agent's own fields, without conditions.
    facts: NodeStatus,
    pressure: Pressure,
    /// Why the node cannot run pods.
    pub problem: Option<String>,
}

impl Report {
    pub async fn gather(agent: &Agent, limit: Duration) -> Self {
        let address = |kind: &str, address: &String| NodeAddress { r#type: kind.to_owned(), address: address.clone() };
        let mut report = Self { pressure: *agent.pressure.borrow(), ..Self::default() };
        report.facts.capacity = agent.machine.capacity.clone();
        report.facts.allocatable = agent.allocatable.clone();
        report.facts.node_info = agent.machine.info.clone();
        report.facts.addresses =
            vec![address("InternalIP", &agent.address), address("Hostname", &agent.options.node_name)];
        report.facts.volumes_in_use = agent.csi.ledger.in_use().borrow().clone();
        report.facts.daemon_endpoints.kubelet_endpoint.port = agent.port.into();
        (report.facts.runtime_handlers, report.facts.features) = agent.profile().advertised();
        report.problem = report.check(agent, limit).await.err().map(|error| format!("{error:#}"));
        report
    }

    async fn check(&mut self, agent: &Agent, limit: Duration) -> Result<()> {
        let conditions = agent.runtime.conditions(limit).await?;
        let version = agent.runtime.version().await?;
        self.facts.node_info.container_runtime_version =
            format!("{}://{}", version.runtime_name, version.runtime_version);
        let images = agent.runtime.list_images().await?.into_iter().map(|mut image| {
            image.repo_digests.sort();
            image.repo_tags.sort();
            let names = image.repo_digests.into_iter().chain(image.repo_tags).take(MAX_IMAGE_NAMES).collect();
            ContainerImage { names, size_bytes: image.size.cast_signed() }
        });
        self.facts.images = images.collect();
        self.facts.images.sort_by_key(|image| (Reverse(image.size_bytes), image.names.clone()));
        self.facts.images.truncate(MAX_IMAGES);
        if let Err(problem) = &*agent.network_configured.borrow() {
            bail!("the pod network is not set up: {problem}");
        }
        for it in conditions.iter().filter(|it| matches!(it.r#type.as_str(), "RuntimeReady" | "NetworkReady")) {
            ensure!(it.status, "the container runtime is not ready: {}: {}", it.reason, it.message);
        }
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        self.problem.is_none()
    }
}

/// Equals `stored` if nothing has changed.
pub fn status(stored: &NodeStatus, report: &Report, now: Time) -> NodeStatus {
    let facts = report.facts.clone();
    let mut status =
        NodeStatus { addresses: facts.addresses, daemon_endpoints: facts.daemon_endpoints, ..stored.clone() };
    status.volumes_in_use = facts.volumes_in_use;
    // Extended resources are advertised by others, and all of each is allocatable.
    status.capacity.retain(|name, _| name.contains('/'));
    status.allocatable = status.capacity.clone().into_iter().chain(facts.allocatable).collect();
    status.capacity.extend(facts.capacity);
    (status.node_info, status.runtime_handlers, status.features) =
        (facts.node_info, facts.runtime_handlers, facts.features);
    if status.node_info.container_runtime_version.is_empty() {
        status.node_info.container_runtime_version.clone_from(&stored.node_info.container_runtime_version);
    } else {
        status.images = facts.images;
    }

    let Pressure { memory, disk, pids } = report.pressure;
    let short = |holds, what, reasons: [&'static str; 2]| {
        (
            holds,
            reasons[usize::from(holds)],
            format!("the node has {} {what}", if holds { "too little" } else { "enough" }),
        )
    };
    let ready = match &report.problem {
        None => (true, "KubeletReady", "the node can run pods".to_owned()),
        Some(problem) => (false, "KubeletNotReady", problem.clone()),
    };
    let found = [
        short(memory, "free memory", ["KubeletHasSufficientMemory", "KubeletHasInsufficientMemory"]),
        short(disk, "free disk space", ["KubeletHasNoDiskPressure", "KubeletHasDiskPressure"]),
        short(pids, "room for processes", ["KubeletHasSufficientPID", "KubeletHasInsufficientPID"]),
        ready,
    ];
    for (name, (holds, reason, message)) in OWN_CONDITIONS.into_iter().zip(found) {
        let condition = match status.conditions.iter().position(|condition| condition.r#type == name) {
            Some(index) => &mut status.conditions[index],
            None => status.conditions.push_mut(NodeCondition {
                r#type: name.to_owned(),
                last_heartbeat_time: Some(now),
                ..NodeCondition::default()
            }),
        };
        let holds = if holds { "True" } else { "False" };
        if condition.status != holds {
            condition.last_transition_time = Some(now);
        }
        (condition.status, condition.reason, condition.message) = (holds.to_owned(), reason.to_owned(), message);
    }
    status
}

pub fn beat(status: &mut NodeStatus, now: Time) {
    let own = status.conditions.iter_mut().filter(|condition| OWN_CONDITIONS.contains(&condition.r#type.as_str()));
    own.for_each(|condition| condition.last_heartbeat_time = Some(now));
}

pub fn is_ready(status: &NodeStatus) -> bool {
    status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn what_others_wrote_stays_and_nothing_changes_twice() {
        let stored = object(json!({
            "capacity": {"cpu": "1", "example.com/dongle": "4"},
            "allocatable": {"example.com/withdrawn": "1"},
            "conditions": [{"type": "Custom", "status": "True"}, {"type": "Ready", "status": "Unknown"}],
        }));
        let facts = object(json!({"capacity": {"cpu": "2"}, "allocatable": {"cpu": "1900m"}}));
        let report = Report { facts, ..Report::default() };
        let first = status(&stored, &report, Time::default());
        let allocatable: Vec<_> = first.allocatable.iter().map(|(name, amount)| format!("{name}={amount}")).collect();
        assert_eq!(allocatable, ["cpu=1900m", "example.com/dongle=4"]);
        assert!(is_ready(&first) && first.conditions[0] == stored.conditions[0]);
        assert_eq!(status(&first, &report, Time::now()), first);
    }
}
