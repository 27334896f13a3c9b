//! Finds the pods whose sandboxes or containers have changed.
//!
//! Only a comparison of two lists reports a change. containerd's exit events say when to list, so a lost event costs
//! time and nothing else.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use keelson_api::names;
use keelson_proto_cri as cri;
use keelson_proto_cri::containerd::events_client::EventsClient;
use keelson_proto_cri::containerd::{Envelope, SubscribeRequest, TaskExit};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Runtime, keys};

const RELIST_WITH_EVENTS: Duration = Duration::from_secs(15);
const RELIST_WITHOUT_EVENTS: Duration = Duration::from_secs(1);
/// CRI shows an exit some time after its event, so lists follow one another this closely until it does.
const SETTLE_STEP: Duration = Duration::from_millis(20);
const SETTLE_LIMIT: Duration = Duration::from_secs(10);
/// Exits that are not yet looked at. When it is full, containerd holds back the rest.
const MAX_EXITS: usize = 256;

/// Every sandbox and container by its id: its pod's UID, and whether it runs.
type Listing = HashMap<String, (String, bool)>;

enum Signal {
    Exit(String),
    Subscribed(bool),
}

/// Sends the UID of each pod that the runtime holds, and then of each that changes, until nobody listens.
pub async fn report(runtime: Runtime, changed: mpsc::Sender<String>) {
    let (signals, signalled) = mpsc::channel(MAX_EXITS);
    tokio::select! {
        () = subscribe(&runtime, signals) => {}
        () = relist(&runtime, signalled, changed) => {}
    }
}

async fn subscribe(runtime: &Runtime, signals: mpsc::Sender<Signal>) {
    let mut client = EventsClient::new(runtime.channel.clone());
    let filters = vec![r#"topic=="/tasks/exit""#.to_owned()];
    loop {
        // containerd answers only with its first event, so a call that has not failed counts as subscribed.
        signals.send(Signal::Subscribed(true)).await.ok();
        let ended: Result<(), tonic::Status> = async {
            let mut events = client.subscribe(SubscribeRequest { filters: filters.clone() }).await?.into_inner();
            while let Some(envelope) = events.message().await? {
                if let Some(id) = exited_container(envelope) {
                    signals.send(Signal::Exit(id)).await.ok();
                }
            }
            Ok(())
        }
        .await;
        tracing::debug!(?ended, "the runtime's events have ended");
        signals.send(Signal::Subscribed(false)).await.ok();
        if ended.is_err_and(|status| status.code() == tonic::Code::Unimplemented) {
            return std::future::pending().await;
        }
        sleep(RELIST_WITHOUT_EVENTS).await;
    }
}

fn exited_container(envelope: Envelope) -> Option<String> {
    let exit = TaskExit::decode(envelope.event?.value.as_slice()).ok()?;
    (exit.id == exit.container_id).then_some(exit.id)
}

async fn relist(runtime: &Runtime, mut signals: mpsc::Receiver<Signal>, changed: mpsc::Sender<String>) {
    let mut before = Listing::new();
    let mut exiting = HashMap::<String, Instant>::new();
    let mut period = RELIST_WITHOUT_EVENTS;
    let mut due = Instant::now();
    loop {
        tokio::select! {
            Some(signal) = signals.recv() => {
                match signal {
                    Signal::Exit(id) => drop(exiting.insert(id, Instant::now())),
                    Signal::Subscribed(true) => period = RELIST_WITH_EVENTS,
                    Signal::Subscribed(false) => period = RELIST_WITHOUT_EVENTS,
                }
                due = due.min(Instant::now() + SETTLE_STEP);
                continue;
            }
            () = sleep_until(due) => {}
        }
        let now = match runtime.list(BTreeMap::new()).await {
            Ok((sandboxes, containers)) => listing(sandboxes, containers),
            Err(error) => {
                tracing::debug!("cannot list containers: {error:#}");
                due = Instant::now() + RELIST_WITHOUT_EVENTS;
                continue;
            }
        };
        let mut pods = differing(&before, &now);
        // A container may have started and exited between two lists, and look the same in both.
        pods.extend(exiting.keys().filter_map(|id| now.get(id)).filter(|(_, runs)| !runs).map(|(pod, _)| pod.clone()));
        for pod in pods {
            if changed.send(pod).await.is_err() {
                return;
            }
        }
        exiting.retain(|id, since| since.elapsed() < SETTLE_LIMIT && now.get(id).is_some_and(|(_, runs)| *runs));
        let soonest = exiting.values().map(|since| SETTLE_STEP.max(since.elapsed() / 2)).min();
        due = Instant::now() + soonest.unwrap_or(period);
        before = now;
    }
}

fn listing(sandboxes: Vec<cri::PodSandbox>, containers: Vec<cri::Container>) -> Listing {
    let sandboxes =
        sandboxes.into_iter().map(|it| (it.state() == cri::PodSandboxState::SandboxReady, it.id, it.labels));
    let containers =
        containers.into_iter().map(|it| (it.state() != cri::ContainerState::ContainerExited, it.id, it.labels));
    let entry = |(runs, id, mut labels): (bool, String, BTreeMap<String, String>)| {
        // The UID goes into paths, and anyone with the socket can make a sandbox.
        let uid = labels.remove(keys::POD_UID).filter(|uid| names::dns_label(uid).is_ok())?;
        Some((id, (uid, runs)))
    };
    sandboxes.chain(containers).filter_map(entry).collect()
}

fn differing(before: &Listing, now: &Listing) -> BTreeSet<String> {
    let all = before.iter().chain(now);
    all.filter(|(id, _)| before.get(*id) != now.get(*id)).map(|(_, (pod, _))| pod.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_differs_when_something_of_it_comes_goes_or_exits() {
        let entry = |uid: &str, runs| (format!("id-{uid}"), (uid.to_owned(), runs));
        let before = [entry("same", true), entry("exits", true), entry("goes", false)].into();
        let now = [entry("same", true), entry("exits", false), entry("comes", true)].into();
        let uids: Vec<_> = differing(&before, &now).into_iter().collect();
        assert_eq!(uids, ["comes", "exits", "goes"]);
    }
}
