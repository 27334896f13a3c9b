//! Enforces NetworkPolicies for this node's pods. A cluster that has none pays for no cache of pods, and no rule.

mod rules;

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use keelson_api::Message;
use keelson_api::core::{Container, Namespace, Pod};
use keelson_api::networking::NetworkPolicy;
use keelson_client::{Cache, Query, Subscription};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::rules::{Member, World};
use super::nft::{Entries, Table};
use super::{Changed, WRITE_SPACING, complain, filter_bridges, is_ours, names};
use crate::agent::{Agent, RETRY};
use crate::options::NetworkPart;
use crate::services::await_access;
use crate::static_pods::is_static;

const REASON: &str = "FailedToEnforceNetworkPolicy";
/// After this, a new pod is judged by the policies that are already known.
const LIST_LIMIT: Duration = Duration::from_secs(3);
const COVER_LIMIT: Duration = Duration::from_secs(30);

/// What a starting pod and the loop that writes the rules tell each other.
#[derive(Default)]
pub struct Policies {
    cache: watch::Sender<Option<Cache<NetworkPolicy>>>,
    /// The pods' addresses as the runtime gave them, by UID. Their statuses get them too late.
    addresses: Mutex<HashMap<String, Ipv4Addr>>,
    changed: Changed,
    /// How many pods have asked to be covered, and how many of those are.
    asked: Mutex<u64>,
    answered: watch::Sender<u64>,
}

/// Returns once each policy that exists holds for the pod, so that no container of it starts open.
pub async fn cover(agent: &Agent, pod: &Pod, addresses: &[String]) -> Result<()> {
    let address = addresses.iter().find_map(|text| text.parse().ok());
    let is_subject = is_ours(agent, NetworkPart::NetworkPolicy) && !pod.spec.host_network && !is_static(pod);
    let Some(address) = address.filter(|_| is_subject) else { return Ok(()) };
    let (policies, namespace) = (&agent.policies, &pod.metadata.namespace);
    policies.addresses.lock().insert(pod.metadata.uid.clone(), address);

    // Policies and pods come by separate watches, so the cache may lack a policy that was made before the pod.
    let api = agent.network_client.api::<NetworkPolicy>().with_timeout(LIST_LIMIT);
    let listed = api.list(&Query::namespace(namespace)).await;
    // An agent that may not read policies enforces none, and says so.
    let is_in_doubt = listed.as_ref().is_err_and(|error| error.code() != Some(403));
    let listed = listed.map(|list| list.items).unwrap_or_default();
    let is_free = policies.cache.borrow().as_ref().map_or(!is_in_doubt, |it| it.in_namespace(namespace).is_empty());
    if listed.is_empty() && is_free {
        return Ok(());
    }
    let covered = async {
        let cache = policies.cache.subscribe().wait_for(Option::is_some).await?.clone().context("no cache")?;
        for policy in listed {
            cache.settle(Ok(policy)).await?;
        }
        let ticket = policies.ask();
        policies.answered.subscribe().wait_for(|answered| *answered >= ticket).await?;
        Ok(())
    };
    timeout(COVER_LIMIT, covered)
        .await
        .context("its NetworkPolicies are not in force yet; the Node's Events say why")?
}

impl Policies {
    fn ask(&self) -> u64 {
        let mut asked = self.asked.lock();
        *asked += 1;
        self.changed.notify();
        *asked
    }

    /// By address. Where two claim one, the newer has it.
    fn own_members(&self, pods: &Cache<Pod>) -> BTreeMap<Ipv4Addr, Member> {
        let (mut addresses, mut pods) = (self.addresses.lock(), pods.all());
        addresses.retain(|uid, _| pods.iter().any(|pod| pod.metadata.uid == *uid));
        pods.sort_by_key(|pod| pod.metadata.creation_timestamp);
        pods.into_iter().filter_map(|pod| member(addresses.get(&pod.metadata.uid).copied(), pod)).collect()
    }
}

fn member(address: Option<Ipv4Addr>, pod: Arc<Pod>) -> Option<(Ipv4Addr, Member)> {
    let address =
        address.or_else(|| pod.status.pod_ip.parse().ok()).filter(|_| !pod.spec.host_network && !pod.is_finished())?;
    Some((address, Member { pod, address }))
}

/// All that can make a pod a peer.
fn identity(pod: &Pod) -> Option<(String, BTreeMap<String, String>)> {
    (!pod.is_finished()).then(|| (pod.status.pod_ip.clone(), pod.metadata.labels.clone()))
}

fn trim(pod: &mut Pod) {
    let Pod { mut metadata, spec, status } = std::mem::take(pod);
    (metadata.annotations, metadata.owner_references) = Default::default();
    let ports = spec.all_containers().flat_map(|container| container.ports.iter().cloned()).collect();
    pod.metadata = metadata;
    (pod.spec.host_network, pod.spec.containers) =
        (spec.host_network, vec![Container { ports, ..Container::default() }]);
    (pod.status.pod_ip, pod.status.phase) = (status.pod_ip, status.phase);
}

fn dns_pod() -> Arc<Pod> {
    let ports = [("dns", "UDP"), ("dns-tcp", "TCP")]
        .map(|(name, protocol)| json!({"name": name, "protocol": protocol, "containerPort": 53}));
    let metadata = json!({"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}});
    Arc::new(
        Pod::from_value(&json!({"metadata": metadata, "spec": {"containers": [{"ports": ports}]}}))
            .expect("it is a pod"),
    )
}

/// The rest of the cluster, which policies choose peers from.
struct Peers {
    pods: Cache<Pod>,
    namespaces: Cache<Namespace>,
    _subscriptions: [Subscription; 2],
}

impl Peers {
    async fn follow(agent: &Agent) -> Self {
        let pods = Cache::start_trimmed(agent.network_client.api(), Query::all(), trim);
        let namespaces = Cache::<Namespace>::start(agent.network_client.api(), Query::all());
        tokio::join!(pods.synced(), namespaces.synced());
        let changed = &agent.policies.changed;
        let _subscriptions =
            [changed.on(&pods, identity), changed.on(&namespaces, |it| Some(it.metadata.labels.clone()))];
        Self { pods, namespaces, _subscriptions }
    }

    fn rules(&self, agent: &Agent, policies: &[Arc<NetworkPolicy>], own: BTreeMap<Ipv4Addr, Member>) -> Entries {
        let mut pods = self.pods.all();
        pods.sort_by_key(|pod| pod.metadata.creation_timestamp);
        let all = BTreeMap::from_iter(pods.into_iter().filter_map(|pod| member(None, pod)).chain(own.clone()));
        let labelled =
            self.namespaces.all().into_iter().map(|it| (it.metadata.name.clone(), it.metadata.labels.clone()));
        let dns = names::is_served(agent).then(|| Member { pod: dns_pod(), address: agent.options.node_ip });
        let (own, all) = (Vec::from_iter(own.into_values()), Vec::from_iter(all.into_values()));
        World { policies, namespaces: &labelled.collect(), own: &own, all: &all, dns: dns.as_ref() }.rules()
    }
}

pub(super) fn table() -> Table<()> {
    Table::new("inet", "keelson-policies", rules::FORWARD)
}

pub async fn maintain(agent: &Agent) {
    let (shared, mut table) = (&agent.policies, table());
    if !is_ours(agent, NetworkPart::NetworkPolicy) {
        return table
            .write()
            .await
            .unwrap_or_else(|error| tracing::debug!("cannot remove the policies' rules: {error:#}"));
    }
    let api = agent.network_client.api::<NetworkPolicy>();
    await_access(&api, |error| complain(agent, REASON, &format!("No NetworkPolicy is enforced: {error}"))).await;
    let cache = Cache::start_trimmed(api, Query::all(), |policy| policy.metadata.annotations.clear());
    // The rules of an earlier agent hold until then.
    tokio::join!(cache.synced(), agent.pods.synced());
    let _subscriptions =
        [shared.changed.on(&cache, |it| Some(it.spec.clone())), shared.changed.on(&agent.pods, identity)];
    shared.cache.send_replace(Some(cache.clone()));

    let (mut peers, mut failures) = (None, 0_u32);
    loop {
        let asked = *shared.asked.lock();
        let policies = cache.all();
        if policies.is_empty() {
            peers = None;
        } else if peers.is_none() {
            peers = Some(Peers::follow(agent).await);
            if !filter_bridges() {
                complain(
                    agent,
                    REASON,
                    "Between pods of this node no NetworkPolicy is enforced: run `modprobe br_netfilter`",
                );
            }
        }
        let own = shared.own_members(&agent.pods);
        table.wanted.put(&(), peers.as_ref().map(|peers| peers.rules(agent, &policies, own)).unwrap_or_default());
        if let Err(error) = table.write().await {
            failures = failures.saturating_add(1);
            if failures > 1 && failures.is_power_of_two() {
                complain(agent, REASON, &format!("Cannot enforce NetworkPolicies: {error:#}"));
            }
            sleep(RETRY.after(failures)).await;
            continue;
        }
        failures = 0;
        shared.answered.send_replace(asked);
        sleep(WRITE_SPACING).await;
        tokio::select! {
            () = shared.changed.wait() => {}
            () = table.disturbed() => {}
        }
    }
}
