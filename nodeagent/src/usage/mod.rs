//! What the machine, its pods and their containers use.

pub mod metrics;
pub mod summary;

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use keelson_api::Time;
use keelson_proto_cri as cri;

use crate::agent::{Agent, blocking};
use crate::roster::Resident;
use crate::statuses::{self, runtime_id};

/// Memory is in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu_nanos: u64,
    pub memory: u64,
    /// `memory`, less the file cache that the kernel would give up first.
    pub working_set: u64,
    pub resident: u64,
    pub page_faults: u64,
    pub major_page_faults: u64,
    pub processes: u64,
}

/// An amount of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub bytes: u64,
    pub inodes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ContainerUsage {
    pub id: String,
    pub name: String,
    pub started: Option<Time>,
    pub usage: Usage,
    /// What it has written outside its volumes.
    pub layer: Space,
    pub logs: Space,
}

#[derive(Clone, Default)]
pub struct PodUsage {
    pub resident: Resident,
    pub usage: Usage,
    pub containers: Vec<ContainerUsage>,
    /// By name, those that are on the node's disk.
    pub volumes: Vec<(String, Space)>,
}

/// How much is measured. Each costs more than the one before, and includes it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Depth {
    Pods,
    Containers,
    Disks,
}

/// Measures those of `residents` that have a cgroup.
pub async fn measure(agent: &Arc<Agent>, residents: Vec<Resident>, depth: Depth) -> Result<Vec<PodUsage>> {
    let listed = if depth >= Depth::Containers { agent.runtime.container_stats(None).await? } else { Vec::new() };
    let by_id: HashMap<_, _> =
        listed.into_iter().filter_map(|stats| Some((stats.attributes.clone()?.id, stats))).collect();
    let agent = agent.clone();
    blocking(move || Ok(residents.into_iter().filter_map(|one| measure_one(&agent, one, &by_id, depth)).collect()))
        .await
}

fn measure_one(
    Agent { cgroups, folders, .. }: &Agent,
    resident: Resident,
    by_id: &HashMap<String, cri::ContainerStats>,
    depth: Depth,
) -> Option<PodUsage> {
    let (pod, walks) = (&resident.pod, depth == Depth::Disks);
    let usage = cgroups.usage(Some(pod)).ok()?;
    let containers = statuses::all(&resident.status).filter_map(|status| {
        let (id, name) = (runtime_id(&status.container_id).to_owned(), status.name.clone());
        let (started, stats) = (status.state.running.as_ref()?.started_at, by_id.get(&id)?);
        let logs = if walks { Space::of_tree(&folders.pod_logs(pod).join(&name)) } else { Space::default() };
        let layer = stats.writable_layer.clone().unwrap_or_default();
        let layer = Space { bytes: number(layer.used_bytes), inodes: number(layer.inodes_used) };
        Some(ContainerUsage { id, name, started, usage: stats.into(), layer, logs })
    });
    let on_disk = pod.spec.volumes.iter().filter(|volume| {
        walks && (volume.config_map.is_some() || volume.empty_dir.as_ref().is_some_and(|it| it.medium != "Memory"))
    });
    let volumes = on_disk.map(|volume| (volume.name.clone(), Space::of_tree(&folders.volumes(pod).join(&volume.name))));
    let (containers, volumes) = (containers.collect(), volumes.collect());
    Some(PodUsage { resident, usage, containers, volumes })
}

/// The number after a word, in one of the kernel's tables.
pub fn counter(table: &str, name: &str) -> Result<u64> {
    let found = table.split_whitespace().skip_while(|word| *word != name).nth(1);
    Ok(found.with_context(|| format!("the kernel does not count {name}"))?.parse()?)
}

fn number(value: Option<cri::UInt64Value>) -> u64 {
    value.map_or(0, |it| it.value)
}

impl From<&cri::ContainerStats> for Usage {
    fn from(stats: &cri::ContainerStats) -> Self {
        let memory = stats.memory.unwrap_or_default();
        Self {
            cpu_nanos: number(stats.cpu.and_then(|cpu| cpu.usage_core_nano_seconds)),
            memory: number(memory.usage_bytes),
            working_set: number(memory.working_set_bytes),
            resident: number(memory.rss_bytes),
            page_faults: number(memory.page_faults),
            major_page_faults: number(memory.major_page_faults),
            processes: 0,
        }
    }
}

impl Space {
    /// What a tree takes on its own file system. What vanishes meanwhile takes none.
    pub fn of_tree(top: &Path) -> Self {
        let entries = walkdir::WalkDir::new(top).min_depth(1).same_file_system(true).into_iter().flatten();
        let files = entries.filter_map(|entry| entry.metadata().ok());
        Self::sum(files.map(|found| Self { bytes: found.blocks() * 512 / found.nlink().max(1), inodes: 1 }))
    }

    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        let add = |all: Self, part: Self| Self { bytes: all.bytes + part.bytes, inodes: all.inodes + part.inodes };
        parts.into_iter().fold(Self::default(), add)
    }
}

impl PodUsage {
    pub fn ephemeral_storage(&self) -> Space {
        let of_containers = self.containers.iter().flat_map(|container| [container.layer, container.logs]);
        Space::sum(of_containers.chain(self.volumes.iter().map(|(_, space)| *space)))
    }
}
