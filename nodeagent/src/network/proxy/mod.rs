//! Carries Services' traffic: a Service and its slices become `ports`, and ports become `rules`.
//!
//! Nothing is written until both kinds have been listed, so the rules of an earlier agent work on until then.

mod conntrack;
mod flows;
mod health;
mod ports;
mod rules;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use keelson_api::Object;
use keelson_api::core::{Node, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_client::{Cache, Change, Index, Key, Query};
use parking_lot::Mutex;
use tokio::time::sleep;

use self::flows::Destinations;
use self::health::Checks;
use self::ports::{Here, SERVICE_LABEL};
use self::rules::Site;
use super::nft::Table;
use super::{Changed, WRITE_SPACING, complain, filter_bridges};
use crate::agent::{Agent, RETRY, blocking};
use crate::services::await_access;

pub use self::ports::Protocol;

const ZONE: &str = "topology.kubernetes.io/zone";
const REASON: &str = "FailedToProxyServices";

pub struct Endpoints {
    pub services: Cache<Service>,
    pub slices: Cache<EndpointSlice>,
    by_service: Index<EndpointSlice>,
}

impl Endpoints {
    /// Returns once both kinds have been listed.
    pub async fn follow(agent: &Agent) -> Self {
        let services = agent.services.cache().await;
        let api = agent.network_client.api::<EndpointSlice>();
        await_access(&api, |error| complain(agent, REASON, &format!("Cannot carry Services' traffic: {error}"))).await;
        let slices = Cache::start_trimmed(api, Query::all(), ports::trim);
        slices.synced().await;
        let by_service = slices.index("service", |slice| service_of(slice).iter().map(Key::to_string).collect());
        Self { services, slices, by_service }
    }

    pub fn slices_of(&self, service: &Key) -> Vec<Arc<EndpointSlice>> {
        self.by_service.get(&service.to_string())
    }
}

pub fn service_of(slice: &EndpointSlice) -> Option<Key> {
    Some(Key::new(&slice.metadata.namespace, slice.metadata.label(SERVICE_LABEL)?))
}

/// Of two claims to an address the lesser owner's holds, so no external IP can take a cluster IP's traffic.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Frame,
    Internal(Key),
    External(Key),
}

struct Proxy<'a> {
    agent: &'a Agent,
    table: Table<Owner>,
    checks: Checks,
    /// By Service.
    destinations: HashMap<Key, Destinations>,
    /// Those whose flows are yet to be looked at.
    moved: Destinations,
}

fn table() -> Table<Owner> {
    Table::new("ip", "keelson-services", rules::DISPATCH)
}

pub async fn maintain(agent: &Agent, endpoints: &Endpoints) {
    let (changed, stale) = (Changed::default(), Arc::new(Mutex::new(BTreeSet::new())));
    let zone_of = |node: &Node| node.metadata.label(ZONE).map(String::from);
    let _subscriptions = [
        endpoints.services.subscribe(note(&stale, &changed, |service: &Service| Some(Key::of(service)))),
        endpoints.slices.subscribe(note(&stale, &changed, service_of)),
        changed.on(&agent.nodes, zone_of),
    ];
    let (checks, destinations, moved) = Default::default();
    let (mut proxy, mut zone, mut failures) =
        (Proxy { agent, table: table(), checks, destinations, moved }, None, 0_u32);
    loop {
        let mut keys = std::mem::take(&mut *stale.lock());
        if std::mem::replace(&mut zone, agent.node().as_deref().and_then(zone_of)) != zone {
            keys.extend(endpoints.services.all().iter().map(|service| Key::of(&**service)));
        }
        let site = Site { pods: agent.options.cluster_cidr.trunc(), filters_bridges: filter_bridges() };
        let here = Here { node: &agent.options.node_name, zone: zone.as_deref() };
        proxy.table.wanted.put(&Owner::Frame, rules::frame(&site));
        keys.into_iter().for_each(|key| proxy.plan(key, endpoints, here, &site));
        if let Err(error) = proxy.write().await {
            failures = failures.saturating_add(1);
            if failures > 1 && failures.is_power_of_two() {
                complain(agent, REASON, &format!("Cannot carry Services' traffic: {error:#}"));
            }
            sleep(RETRY.after(failures)).await;
            continue;
        }
        failures = 0;
        sleep(WRITE_SPACING).await;
        tokio::select! {
            () = changed.wait() => {}
            () = proxy.table.disturbed() => {}
        }
    }
}

/// Rules that nobody keeps current would take traffic from whatever has replaced them.
pub async fn withdraw() -> Result<()> {
    table().write().await
}

fn note<K: Object>(
    stale: &Arc<Mutex<BTreeSet<Key>>>,
    changed: &Changed,
    service_of: fn(&K) -> Option<Key>,
) -> impl FnMut(&Change<K>) + use<K> {
    let (stale, changed) = (stale.clone(), changed.clone());
    move |change| {
        stale.lock().extend(change.versions().filter_map(|object| service_of(object)));
        changed.notify();
    }
}

impl Proxy<'_> {
    fn plan(&mut self, key: Key, endpoints: &Endpoints, here: Here<'_>, site: &Site) {
        let (service, slices) = (endpoints.services.get(&key), endpoints.slices_of(&key));
        let ports = service.as_ref().map(|service| ports::of(service, &slices, here)).unwrap_or_default();
        self.table.wanted.put(&Owner::Internal(key.clone()), rules::internal(&ports, site));
        self.table.wanted.put(&Owner::External(key.clone()), rules::external(&ports, site));
        let check = service.and_then(|service| ports::health(&service, &slices, here));
        self.checks.set(&key, self.agent.options.node_ip, check);

        let destinations = flows::destinations(&ports);
        self.moved.extend(flows::changes(&self.destinations.remove(&key).unwrap_or_default(), &destinations));
        self.destinations.extend((!destinations.is_empty()).then_some((key, destinations)));
    }

    async fn write(&mut self) -> Result<()> {
        self.table.write().await?;
        // Only now, or the next packet of a flow would be sent the old way again.
        let (moved, node) = (self.moved.clone(), self.agent.options.node_ip);
        if !moved.is_empty() {
            blocking(move || conntrack::forget_udp(|flow| flows::is_stale(flow, &moved, node))).await?;
        }
        self.moved.clear();
        Ok(())
    }
}
