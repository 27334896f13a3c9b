//! Each pod of a gang waits at Permit, holding its room, until the last has found a node. Then all are bound.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::ensure;
use futures::FutureExt;
use keelson_api::{Requirement, Selector};
use keelson_scheduler::{Cluster, Diagnosis, Filter, Permit, Plugin, PodInfo, Refusal, Reuse, Standing};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;

const NAME: &str = "gang.keelson.dev/name";
const SIZE: &str = "gang.keelson.dev/size";

/// A namespace and a name.
type GangKey = (String, String);

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Gang {
    /// Longer than a pod's longest backoff, so that members whose tries are out of step still meet.
    timeout_seconds: u32,
    #[serde(skip)]
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The UIDs of the bound members of the gang whose pod is in its cycle.
    bound: HashSet<String>,
    /// The members that hold room and are not bound yet, by UID. Dropping a sender sends its pod back to the queue.
    reserved: HashMap<GangKey, HashMap<String, Option<oneshot::Sender<()>>>>,
}

impl Default for Gang {
    fn default() -> Self {
        Self { timeout_seconds: 30, state: Mutex::default() }
    }
}

fn gang_of(pod: &PodInfo) -> Option<GangKey> {
    Some((pod.pod.metadata.namespace.clone(), pod.pod.metadata.label(NAME)?.to_owned()))
}

fn size_of(pod: &PodInfo) -> Option<usize> {
    pod.pod.metadata.label(SIZE)?.parse().ok().filter(|size| *size > 0)
}

impl Gang {
    /// Forgets the pod and, if the gang has failed, sends back all that wait.
    fn leave(&self, pod: &PodInfo, has_failed: bool) {
        let Some(gang) = gang_of(pod) else { return };
        let reserved = &mut self.state.lock().reserved;
        let Some(members) = reserved.get_mut(&gang) else { return };
        members.retain(|uid, waiting| uid != pod.uid() && !(has_failed && waiting.is_some()));
        if members.is_empty() {
            reserved.remove(&gang);
        }
    }
}

impl Plugin for Gang {
    fn configured(&self, args: serde_json::Value) -> anyhow::Result<Box<dyn Plugin>> {
        let plugin: Self = keelson_scheduler::settings(args)?;
        ensure!(plugin.timeout_seconds > 0, "timeoutSeconds must be above 0");
        Ok(Box::new(plugin))
    }

    /// Bound members count too, so that a pod which replaces one of them need not wait.
    fn pre_filter<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        let Some(gang) = gang_of(pod) else { return Ok(None) };
        size_of(pod)
            .ok_or_else(|| Refusal::new(format!("node(s) need the pod's label {SIZE} to be a number above 0")))?;
        let named = Requirement::equal(NAME, &gang.1);
        let selector = Selector { requirements: vec![named] };
        let nodes = cluster.count_pods(&gang.0, &selector);
        let members =
            nodes.flat_map(|(node, _)| node.pods.values()).filter(|other| gang_of(other).as_ref() == Some(&gang));
        let bound = members.filter(|other| other.standing == Standing::Staying && !other.pod.spec.node_name.is_empty());
        self.state.lock().bound = bound.map(|other| other.uid().to_owned()).collect();
        Ok(None)
    }

    /// A member fits nowhere, so the others would hold their room in vain.
    fn post_filter(&self, pod: &PodInfo, _: &Cluster, diagnosis: &Diagnosis) {
        self.leave(pod, diagnosis.nomination.is_none());
    }

    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }

    fn permit(&self, pod: &PodInfo, _: &str) -> Permit {
        let Some((gang, size)) = gang_of(pod).zip(size_of(pod)) else { return Permit::Approve };
        let State { bound, reserved } = &mut *self.state.lock();
        let (refusal, members) = (format!("the gang {} is not complete", gang.1), reserved.entry(gang).or_default());
        let (sender, receiver) = oneshot::channel();
        members.insert(pod.uid().to_owned(), Some(sender));
        members.retain(|_, waiting| !waiting.as_ref().is_some_and(oneshot::Sender::is_closed));
        if bound.len() + members.keys().filter(|uid| !bound.contains(*uid)).count() >= size {
            members.values_mut().filter_map(Option::take).for_each(|sender| _ = sender.send(()));
        }
        let verdict = receiver.map(|answer| answer.map_err(|_| Refusal::new(refusal))).boxed();
        Permit::Wait { verdict, timeout: Duration::from_secs(self.timeout_seconds.into()) }
    }

    fn unreserve(&self, pod: &PodInfo, _: &str) {
        self.leave(pod, false);
    }

    fn post_bind(&self, pod: &PodInfo, _: &str) {
        self.leave(pod, false);
    }
}
