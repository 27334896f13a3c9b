//! `/stats/summary`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use keelson_api::Time;
use keelson_api::core::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ContainerUsage, Depth, PodUsage, Space, Usage, measure};
use crate::agent::Agent;
use crate::config::resources::Limits;
use crate::node::Disk;

/// A rate over less time than this is noise, and the last one is repeated.
const SHORTEST_WINDOW: SignedDuration = SignedDuration::from_secs(1);

/// The last reading of each CPU counter, so that nothing is measured until somebody asks.
#[derive(Default)]
pub struct Samples(Mutex<HashMap<String, Sample>>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sample {
    at: Timestamp,
    cpu_nanos: u64,
    nano_cores: u64,
}

impl Sample {
    fn next(self, at: Timestamp, cpu_nanos: u64) -> Self {
        let window = at.duration_since(self.at);
        if window.abs() < SHORTEST_WINDOW {
            return self;
        }
        let nano_cores = (cpu_nanos.saturating_sub(self.cpu_nanos) as f64 / window.as_secs_f64()) as u64;
        Self { at, cpu_nanos, nano_cores }
    }
}

struct Writer {
    now: Timestamp,
    time: String,
    before: HashMap<String, Sample>,
    after: HashMap<String, Sample>,
    /// The disks of the agent and of the runtime, if they are asked for.
    disks: Option<[Disk; 2]>,
}

pub async fn summary(agent: &Arc<Agent>, depth: Depth) -> Result<Value> {
    let (machine, pods) = (&agent.machine, measure(agent, agent.roster.all(), depth).await?);
    let (whole, of_pods) = (machine.usage()?, agent.cgroups.usage(None)?);
    let disks = if depth == Depth::Disks { Some([agent.own_disk()?, agent.image_disk()?]) } else { None };
    let (now, mut samples) = (Timestamp::now(), agent.samples.0.lock());
    let (time, before) = (Time::from(now).to_string(), std::mem::take(&mut *samples));
    let mut writer = Writer { now, time, before, after: HashMap::new(), disks };

    let mut node = writer.common("node", Some(machine.booted), whole, Some(machine.capacity["memory"].value()));
    let mut together = writer.common("pods", Some(machine.booted), of_pods, Some(agent.unreserved["memory"].value()));
    together["name"] = json!("pods");
    (node["nodeName"], node["systemContainers"]) = (json!(agent.options.node_name), json!([together]));
    if let Some([own, images]) = disks {
        node["fs"] = writer.space(own, own.used);
        node["runtime"] = json!({"imageFs": writer.space(images, images.used)});
        node["rlimit"] = json!({"time": writer.time, "maxpid": machine.max_processes()?, "curproc": whole.processes});
    }
    let pods: Vec<Value> = pods.iter().map(|pod| writer.pod(pod)).collect();
    *samples = writer.after;
    Ok(json!({"node": node, "pods": pods}))
}

impl Writer {
    fn pod(&mut self, measured: &PodUsage) -> Value {
        let PodUsage { resident, usage, containers, volumes } = measured;
        let (pod @ Pod { metadata, .. }, started) = (&*resident.pod, resident.status.start_time);
        let mut entry = self.common(&metadata.uid, started, *usage, Limits::of_pod(pod).memory_bytes);
        entry["podRef"] = json!({"name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid});
        entry["containers"] = containers.iter().map(|container| self.container(pod, container)).collect();
        if let Some([own, _]) = self.disks {
            let volume = |(name, space): &(String, Space)| {
                let mut entry = self.space(own, *space);
                entry["name"] = json!(name);
                entry
            };
            entry["volume"] = volumes.iter().map(volume).collect();
            entry["ephemeral-storage"] = self.space(own, measured.ephemeral_storage());
            entry["process_stats"] = json!({"process_count": usage.processes});
        }
        entry
    }

    fn container(&mut self, pod: &Pod, measured: &ContainerUsage) -> Value {
        let spec = pod.spec.all_containers().find(|container| container.name == measured.name);
        let limit = spec.and_then(|container| Limits::of_container(pod, container).memory_bytes);
        let mut entry = self.common(&measured.id, measured.started, measured.usage, limit);
        entry["name"] = json!(measured.name);
        if let Some([own, images]) = self.disks {
            (entry["rootfs"], entry["logs"]) = (self.space(images, measured.layer), self.space(own, measured.logs));
        }
        entry
    }

    /// The first rate of a counter is its average since `started`.
    fn common(&mut self, id: &str, started: Option<Time>, usage: Usage, memory_limit: Option<i64>) -> Value {
        let first = Sample { at: started.map_or(self.now, |at| at.timestamp()), cpu_nanos: 0, nano_cores: 0 };
        let sample = self.before.get(id).unwrap_or(&first).next(self.now, usage.cpu_nanos);
        self.after.insert(id.to_owned(), sample);
        let mut memory = json!({
            "time": self.time,
            "usageBytes": usage.memory,
            "workingSetBytes": usage.working_set,
            "rssBytes": usage.resident,
            "pageFaults": usage.page_faults,
            "majorPageFaults": usage.major_page_faults,
        });
        if let Some(limit) = memory_limit {
            memory["availableBytes"] = json!(limit.unsigned_abs().saturating_sub(usage.working_set));
        }
        let cpu =
            json!({"time": self.time, "usageNanoCores": sample.nano_cores, "usageCoreNanoSeconds": usage.cpu_nanos});
        json!({"startTime": started.map(|at| at.to_string()), "cpu": cpu, "memory": memory})
    }

    fn space(&self, disk: Disk, used: Space) -> Value {
        json!({
            "time": self.time,
            "availableBytes": disk.free.bytes,
            "capacityBytes": disk.size.bytes,
            "usedBytes": used.bytes,
            "inodesFree": disk.free.inodes,
            "inodes": disk.size.inodes,
            "inodesUsed": used.inodes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_over_the_time_since_the_last_one() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let first = Sample { at: at(0), cpu_nanos: 0, nano_cores: 0 }.next(at(4000), 2_000_000_000);
        assert_eq!(first.nano_cores, 500_000_000);
        assert_eq!(first.next(at(4100), 2_100_000_000), first);
        assert_eq!(first.next(at(6000), 2_200_000_000).nano_cores, 100_000_000);
        assert_eq!(first.next(at(6000), 5).nano_cores, 0);
    }
}
