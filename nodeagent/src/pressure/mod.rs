//! Keeps the node from running out: it says when little is left, and evicts pods, one at a time, until there is enough.

mod threshold;
mod victim;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keelson_api::Quantity;
use keelson_api::pod::Resources;
use tokio::time::{Instant, sleep};

use self::threshold::Signal;
pub use self::threshold::Threshold;
pub use self::victim::is_critical;
use crate::agent::{Agent, Set, persist};
use crate::roster::{Eviction, Resident};
use crate::usage::{Depth, measure};

const CHECK_PERIOD: Duration = Duration::from_secs(2);
const STORAGE_CHECK_PERIOD: Duration = Duration::from_secs(10);
/// How long an evicted pod has to give back what it holds, before the next is evicted anyway.
const CLEARING_LIMIT: Duration = Duration::from_secs(30);
const CLEARING_CHECK: Duration = Duration::from_millis(100);

/// What the node is short of, or has been a moment ago.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub pids: bool,
}

#[derive(Clone, Copy, Debug)]
struct Shortage {
    signal: Signal,
    free: u64,
    least: u64,
}

/// What must stay free, and so is never promised to pods.
pub fn margins(stated: &[Threshold], capacity: &Resources) -> [(String, Quantity); 2] {
    [Signal::Memory, Signal::NodeSpace].map(|signal| {
        let least = threshold::least(stated, signal, capacity[signal.resource()].value().unsigned_abs());
        (signal.resource().to_owned(), Quantity::from_bytes(least.try_into().unwrap_or(i64::MAX)))
    })
}

pub async fn guard(agent: &Arc<Agent>) {
    tokio::join!(report(agent), relieve(agent), enforce_storage_limits(agent));
}

/// The most urgent first.
fn shortages(agent: &Agent) -> Result<Vec<Shortage>> {
    let (machine, own, images) = (&agent.machine, agent.own_disk()?, agent.image_disk()?);
    let [memory, for_pods] =
        [&machine.capacity, &agent.unreserved].map(|amounts| amounts["memory"].value().unsigned_abs());
    let (left_to_pods, pids) =
        (for_pods.saturating_sub(agent.cgroups.usage(None)?.working_set), machine.max_processes()?);
    let readings = [
        (Signal::Memory, machine.available_memory()?.min(left_to_pods), memory),
        (Signal::Pids, pids.saturating_sub(machine.processes()?), pids),
        (Signal::NodeSpace, own.free.bytes, own.size.bytes),
        (Signal::NodeInodes, own.free.inodes, own.size.inodes),
        (Signal::ImageSpace, images.free.bytes, images.size.bytes),
        (Signal::ImageInodes, images.free.inodes, images.size.inodes),
    ];
    let judge = |(signal, free, all)| Shortage {
        signal,
        free,
        least: threshold::least(&agent.options.eviction_hard, signal, all),
    };
    // Some file systems have no fixed number of inodes, and say that they have none.
    Ok(readings.into_iter().filter(|(.., all)| *all > 0).map(judge).filter(|it| it.free < it.least).collect())
}

/// A condition outlasts its shortage, or the evicted pods' successors would come straight back.
async fn report(agent: &Agent) {
    let lasting = Duration::from_secs(agent.options.eviction_pressure_transition_seconds.into());
    let mut recent: Vec<(Signal, Instant)> = Vec::new();
    loop {
        let found = persist("measure what the node has left", || async { shortages(agent) }).await;
        recent.retain(|(signal, at)| at.elapsed() < lasting && found.iter().all(|now| now.signal != *signal));
        recent.extend(found.iter().map(|shortage| (shortage.signal, Instant::now())));
        let any = |test: fn(Signal) -> bool| recent.iter().any(|(signal, _)| test(*signal));
        let now = Pressure {
            memory: any(|it| it == Signal::Memory),
            disk: any(Signal::is_of_disk),
            pids: any(|it| it == Signal::Pids),
        };
        agent.pressure.set(now);
        sleep(CHECK_PERIOD).await;
    }
}

async fn relieve(agent: &Arc<Agent>) {
    let mut pressure = agent.pressure.subscribe();
    loop {
        _ = pressure.wait_for(|now| *now != Pressure::default()).await;
        if !persist("relieve the node", || free_something(agent)).await {
            sleep(CHECK_PERIOD).await;
        }
    }
}

/// Takes the cheapest step that is left, and says whether there was one.
async fn free_something(agent: &Arc<Agent>) -> Result<bool> {
    let Some(shortage) = shortages(agent)?.first().copied() else { return Ok(false) };
    let (resource, of_disk) = (shortage.signal.resource(), shortage.signal.is_of_disk());
    agent.warn("EvictionThresholdMet", format!("Attempting to reclaim {resource}"));
    let (mut ended, running): (Vec<_>, Vec<_>) = agent.roster.all().into_iter().partition(|it| it.is_released);
    ended.retain(|it| of_disk && !it.is_cleared && !it.is_evicted());
    if !ended.is_empty() {
        evict(agent, &ended, format!("The node was low on resource: {resource}.")).await;
    } else if !(of_disk && agent.images.remove_one(agent).await?) {
        let measured = measure(agent, running, if of_disk { Depth::Disks } else { Depth::Pods }).await?;
        let Some((victim, message)) = victim::choose(&shortage, &measured) else { return Ok(false) };
        evict(agent, std::slice::from_ref(&victim.resident), message).await;
    }
    Ok(true)
}

async fn evict(agent: &Agent, victims: &[Resident], message: String) {
    victims.iter().for_each(|victim| victim.evict(Eviction { message: message.clone(), is_disruption: true }));
    let lingers = |victim: &Resident| agent.roster.get(&victim.pod.metadata.uid).is_some_and(|now| !now.is_cleared);
    let deadline = Instant::now() + CLEARING_LIMIT;
    while victims.iter().any(lingers) && Instant::now() < deadline {
        sleep(CLEARING_CHECK).await;
    }
}

async fn enforce_storage_limits(agent: &Arc<Agent>) {
    loop {
        sleep(STORAGE_CHECK_PERIOD).await;
        let mut limited = agent.roster.all();
        limited.retain(|it| !it.is_released && victim::has_storage_limit(&it.pod) && !is_critical(&it.pod));
        if limited.is_empty() {
            continue;
        }
        for measured in persist("measure pods' storage", || measure(agent, limited.clone(), Depth::Disks)).await {
            if let Some(message) = victim::overstepped(&measured) {
                measured.resident.evict(Eviction { message, is_disruption: false });
            }
        }
    }
}
