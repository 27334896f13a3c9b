//! Gives each LoadBalancer Service an address, which the node agents then answer for. The Services themselves are the
//! only record of what is taken.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::{Ipv4AddrRange, Ipv4Net};
use keelson_api::core::{LoadBalancerIngress, Service, ServiceStatus};
use keelson_api::meta::Condition;
use keelson_api::{Resource, Time};
use keelson_client::{Index, Key, Queue, Recorder, Subscription};

use crate::controller::{Context, Controller, Outcome};
use crate::writer::Writer;

const CLASS: &str = "keelson.dev/load-balancer";

/// From the first to the last. The empty text is none.
#[derive(Clone, Debug, Default)]
pub struct Addresses(Vec<(Ipv4Addr, Ipv4Addr)>);

impl FromStr for Addresses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |text: &str| match text.split_once('-') {
            Some((first, last)) => {
                Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)
            }
            None => text.parse().ok().map(|range: Ipv4Net| (range.network(), range.broadcast())),
        };
        let ranges = text
            .split_terminator(',')
            .map(|text| range(text).ok_or(format!("{text:?} is neither FIRST-LAST nor a CIDR, of IPv4")));
        ranges.collect::<Result<_, _>>().map(Self)
    }
}

impl Addresses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one that it has, if that will do. An error is a reason and a message.
    fn choose(&self, service: &Service, others: &[Arc<Service>]) -> Result<Ipv4Addr, (&'static str, String)> {
        let others = others.iter().filter(|other| other.metadata.uid != service.metadata.uid);
        let taken = BTreeSet::<Ipv4Addr>::from_iter(
            others.flat_map(|other| &other.status.load_balancer.ingress).filter_map(|it| it.ip.parse().ok()),
        );
        let is_free = |address: &Ipv4Addr| {
            !taken.contains(address) && self.0.iter().any(|(first, last)| (first..=last).contains(&address))
        };
        let asked = &service.spec.load_balancer_ip;
        if !asked.is_empty() {
            let fault = || ("AddressUnavailable", format!("{asked} is taken, or not among --load-balancer-addresses"));
            return asked.parse().ok().filter(is_free).ok_or_else(fault);
        }
        let all = self.0.iter().flat_map(|(first, last)| Ipv4AddrRange::new(*first, *last));
        let found = service.own_balancer().into_iter().chain(all).find(is_free);
        found.ok_or_else(|| ("NoAddressLeft", "each of --load-balancer-addresses is taken".to_owned()))
    }

    fn status(&self, service: &Service, others: &[Arc<Service>], now: Time) -> ServiceStatus {
        let mut status = service.status.clone();
        let before = status.conditions.extract_if(.., |it| it.r#type == Service::ADDRESS_ASSIGNED).last();
        let is_ours = service.spec.r#type == "LoadBalancer"
            && service.spec.load_balancer_class.as_deref().is_none_or(|it| it == CLASS);
        // An address that someone else has given stays.
        if before.is_none() && !(is_ours && status.load_balancer.ingress.is_empty()) {
            return status;
        }
        status.load_balancer.ingress.clear();
        if !is_ours {
            return status;
        }
        let (holds, (reason, message)) = match self.choose(service, others) {
            Ok(address) => {
                let (ip, ip_mode) = (address.to_string(), Some("VIP".to_owned()));
                status.load_balancer.ingress.push(LoadBalancerIngress { ip, ip_mode, ..Default::default() });
                ("True", ("Assigned", format!("a node answers for {address}")))
            }
            Err(fault) => ("False", fault),
        };
        status.conditions.push(Condition {
            r#type: Service::ADDRESS_ASSIGNED.to_owned(),
            status: holds.to_owned(),
            last_transition_time: before
                .filter(|it| it.status == holds)
                .map_or(Some(now), |it| it.last_transition_time),
            reason: reason.to_owned(),
            message,
            observed_generation: service.metadata.generation,
        });
        status
    }
}

pub struct LoadBalancers {
    addresses: Addresses,
    services: Writer<Service>,
    /// All are filed under the empty text.
    balanced: Index<Service>,
    recorder: Recorder,
}

fn is_concerned(service: &Service) -> bool {
    service.spec.r#type == "LoadBalancer"
        || service.status.conditions.iter().any(|it| it.r#type == Service::ADDRESS_ASSIGNED)
}

impl LoadBalancers {
    pub fn new(context: &Context, addresses: Addresses) -> Self {
        let client = context.acting_as("service-controller");
        let services = context.writer::<Service>(&client);
        let balanced =
            services.cache.index("balanced", |service| Vec::from_iter(is_concerned(service).then(String::new)));
        Self { addresses, services, balanced, recorder: Recorder::new(&client, "service-controller", "") }
    }
}

impl Controller for LoadBalancers {
    type Key = Key;

    const NAME: &'static str = "load-balancers";
    /// Each choice must see the one before it.
    const WORKERS: usize = 1;

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        let balanced = self.balanced.clone();
        vec![self.services.cache.feed(queue, move |service| {
            // Its address may have come free.
            let all = if service.own_balancer().is_some() { balanced.get("") } else { Vec::new() };
            let waiting = all.iter().filter(|other| other.own_balancer().is_none()).map(|other| Key::of(&**other));
            Vec::from_iter(is_concerned(service).then(|| Key::of(service)).into_iter().chain(waiting))
        })]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(service) = self.services.cache.get(key) else { return Ok(None) };
        let status = self.addresses.status(&service, &self.balanced.get(""), Time::now());
        let refusals =
            status.conditions.iter().filter(|it| it.r#type == Service::ADDRESS_ASSIGNED && it.status == "False");
        for refusal in refusals.filter(|it| !service.status.conditions.contains(it)) {
            self.recorder.warning(service.object_reference(), &refusal.reason, &refusal.message);
        }
        self.services.report(&service, &Service { status, ..Service::clone(&service) }).await?;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::parse;

    #[test]
    fn a_service_keeps_its_address_or_gets_the_lowest_that_is_free() {
        let addresses: Addresses = "192.0.2.1-192.0.2.2,192.0.2.8/32".parse().unwrap();
        let has = |last: u8, condition: &str| json!({"loadBalancer": {"ingress": [{"ip": format!("192.0.2.{last}")}]}, "conditions": [{"type": condition, "status": "True"}]});
        let (ours, none) = (|last| has(last, Service::ADDRESS_ASSIGNED), Value::Null);
        let asking = |last: u8| json!({"type": "LoadBalancer", "loadBalancerIP": format!("192.0.2.{last}")});
        let plain = json!({"type": "LoadBalancer"});
        for (spec, status, taken, expected) in [
            (&plain, &none, &[1][..], "192.0.2.2 True"),
            (&plain, &none, &[1, 2], "192.0.2.8 True"),
            (&plain, &none, &[1, 2, 8], "False"),
            (&plain, &ours(8), &[], "192.0.2.8 True"),
            (&plain, &ours(9), &[], "192.0.2.1 True"),
            (&plain, &has(9, "other"), &[], "192.0.2.9 True"),
            (&asking(8), &ours(1), &[], "192.0.2.8 True"),
            (&asking(8), &none, &[8], "False"),
            (&asking(9), &none, &[], "False"),
            (&json!({"type": "ClusterIP"}), &ours(1), &[], ""),
            (&json!({"type": "LoadBalancer", "loadBalancerClass": "example.com/lb"}), &none, &[], ""),
        ] {
            let others = Vec::from_iter(
                taken.iter().map(|last| parse(json!({"metadata": {"uid": "other"}, "status": ours(*last)}))),
            );
            let service: Arc<Service> = parse(json!({"spec": spec, "status": status}));
            let found = addresses.status(&service, &others, Time::now());
            let words = found
                .load_balancer
                .ingress
                .iter()
                .map(|it| &*it.ip)
                .chain(found.conditions.iter().map(|it| &*it.status));
            assert_eq!(Vec::from_iter(words).join(" "), expected, "{spec} {status} {taken:?}");
        }
        assert!("192.0.2.9-192.0.2.1".parse::<Addresses>().is_err() && "".parse::<Addresses>().unwrap().is_empty());
    }
}
