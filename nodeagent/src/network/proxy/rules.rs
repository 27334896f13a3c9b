//! The nftables rules for a node's Service ports, as plain data.
//!
//! A connection's first packet is looked up in maps, so its cost does not depend on how many Services there are. Nor
//! does that of a change: `nft` reads every chain and set before it writes, so ports share theirs, and each has only
//! elements of its own. The map of slot `n` holds the `n`th backend of each port.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;

use super::ports::{Backends, Port};
use crate::network::nft::Entries;

pub const DISPATCH: &str = "dispatch";
/// The bit of a connection's mark that asks for the node's address as its source, so that replies come back this way.
const MASQUERADE: &str = "0x4000";
const REFUSE: &str = "goto refuse";
/// A port with more backends gets a chain of its own, which finds one in a single step.
const SLOTS: usize = 16;

/// What the rules depend on besides the ports.
pub struct Site {
    /// The whole cluster's.
    pub pods: Ipv4Net,
    pub filters_bridges: bool,
}

pub fn frame(site: &Site) -> Entries {
    let mut entries = Entries::default();
    entries.lookup("map", "addresses", "type ipv4_addr . inet_proto . inet_service : verdict");
    entries.lookup("map", "node-ports", "type inet_proto . inet_service : verdict");
    entries.lookup("set", "service-ips", "type ipv4_addr");
    entries.lookup("set", "hairpins", "type ipv4_addr . ipv4_addr");
    let dispatch = [
        "ip daddr . meta l4proto . th dport vmap @addresses".into(),
        format!("ip daddr @service-ips {REFUSE}"),
        "fib daddr type local ip daddr != 127.0.0.0/8 meta l4proto . th dport vmap @node-ports".into(),
    ];
    entries.chain(DISPATCH, dispatch);
    for hook in ["prerouting", "output"] {
        entries.chain(hook, [format!("type nat hook {hook} priority -100"), format!("jump {DISPATCH}")]);
    }
    entries.chain("refuse", ["meta l4proto tcp reject with tcp reset".into(), "reject".into()]);
    let reasons = [format!("ct mark & {MASQUERADE} != 0"), "ct status dnat ip saddr . ip daddr @hairpins".into()];
    // A neighbour's reply would cross the bridge with its own address.
    let unseen = (!site.filters_bridges).then(|| r#"ct status dnat iifname "cni0" oifname "cni0""#.into());
    let rules = reasons.into_iter().chain(unseen).map(|reason| format!("{reason} masquerade fully-random"));
    entries.chain("postrouting", ["type nat hook postrouting priority 100".into()].into_iter().chain(rules));
    entries
}

/// For the cluster IP.
pub fn internal(ports: &[Port], site: &Site) -> Entries {
    let mut entries = Entries::default();
    for port in ports {
        let mut door = Door { entries: &mut entries, port, address: Some(*port.cluster.ip()) };
        let steps = [format!("ip saddr != {} {}", site.pods, masquerade()), door.pick(port.internal_stays_local)];
        let verdict = door.shared("internal", steps.into());
        door.open(&verdict);
        entries.element("service-ips", port.cluster.ip(), "");
        for ip in port.anywhere.union(&port.local).map(SocketAddrV4::ip) {
            entries.element("hairpins", format!("{ip} . {ip}"), "");
        }
    }
    entries
}

/// For node ports, external IPs and load balancers.
pub fn external(ports: &[Port], site: &Site) -> Entries {
    let mut entries = Entries::default();
    for port in ports {
        let addresses = port.balancer_ips.iter().chain(&port.external_ips).copied().map(Some);
        for address in addresses.chain(port.node_port.map(|_| None)) {
            let mut door = Door { entries: &mut entries, port, address };
            let anywhere = door.pick(false);
            let steps = if port.external_stays_local {
                // The policy is about clients outside the cluster.
                let own = format!("fib saddr type local {} {anywhere}", masquerade());
                vec![format!("ip saddr {} {anywhere}", site.pods), own, door.pick(true)]
            } else {
                vec![masquerade(), anywhere]
            };
            let mut verdict = door.shared("external", steps);
            let is_balancer = address.is_some_and(|address| port.balancer_ips.contains(&address));
            if let Some(clients) = port.balancer_clients.as_ref().filter(|_| is_balancer) {
                let admitted = clients.iter().map(|range| format!("ip saddr {} {verdict}", range.trunc()));
                verdict = door.shared("guard", admitted.chain(["drop".into()]).collect());
            }
            door.open(&verdict);
        }
        // The node that holds the address would otherwise show its own ports there.
        port.own_balancer.iter().for_each(|address| entries.element("service-ips", address, ""));
    }
    entries
}

/// One way to a port: an address, or with none, the node port.
struct Door<'a> {
    entries: &'a mut Entries,
    port: &'a Port,
    address: Option<Ipv4Addr>,
}

impl Door<'_> {
    fn open(&mut self, verdict: &str) {
        let Port { protocol, cluster, node_port, .. } = self.port;
        match self.address {
            Some(address) => {
                self.entries.element("addresses", format!("{address} . {protocol} . {}", cluster.port()), verdict)
            }
            None => self.entries.element("node-ports", format!("{protocol} . {}", node_port.unwrap_or(0)), verdict),
        }
    }

    /// The verdict that leads to a chain with these steps. All who want the same steps get the same chain.
    fn shared(&mut self, purpose: &str, steps: Vec<String>) -> String {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&steps);
        format!("goto {}", self.entries.chain(format!("{purpose}-{hash:x}"), steps))
    }

    /// The verdict that sends a connection to one of the port's backends.
    fn pick(&mut self, stays_local: bool) -> String {
        let port = self.port;
        let (backends, scope) = if stays_local { (&port.local, "local") } else { (&port.anywhere, "anywhere") };
        if port.anywhere.is_empty() {
            return REFUSE.into();
        } else if backends.is_empty() {
            // The client's next try may come to another node.
            return "drop".into();
        }
        let (name, steps) = match port.affinity_seconds {
            Some(seconds) => (own_name(port, scope), self.stick(backends, seconds)),
            None if backends.len() <= SLOTS => self.by_slot(backends, scope),
            None => {
                let (draw, choices) = draw(backends.iter().map(pair));
                let step = format!("meta l4proto {} dnat ip addr . port to {draw} map {choices}", port.protocol);
                (own_name(port, scope), vec![step])
            }
        };
        format!("goto {}", self.entries.chain(name, steps))
    }

    /// The last slot takes one connection in `n`, the one before it one in `n - 1` of the rest, and so on.
    fn by_slot(&mut self, backends: &Backends, scope: &str) -> (String, Vec<String>) {
        let Port { protocol, cluster, node_port, .. } = self.port;
        let (family, key_type, field, key) = match self.address {
            Some(address) => {
                (scope.to_owned(), "ipv4_addr . ", "ip daddr . ", format!("{address} . {}", cluster.port()))
            }
            None => (format!("node-port-{scope}"), "", "", node_port.unwrap_or(0).to_string()),
        };
        let steps = backends.iter().enumerate().rev().map(|(slot, backend)| {
            let map = format!("{protocol}-{family}-slot-{slot}");
            self.entries.lookup("map", &map, &format!("type {key_type}inet_service : ipv4_addr . inet_service"));
            self.entries.element(&map, &key, &pair(backend));
            let chance = if slot == 0 { String::new() } else { format!("numgen random mod {} == 0 ", slot + 1) };
            format!("meta l4proto {protocol} {chance}dnat ip addr . port to {field}{protocol} dport map @{map}")
        });
        (format!("{protocol}-{family}-of-{}", backends.len()), steps.collect())
    }

    fn stick(&mut self, backends: &Backends, seconds: i32) -> Vec<String> {
        let (mut steps, mut verdicts) = (Vec::new(), Vec::new());
        for backend in backends {
            let name = own_name(self.port, &format!("to-{}-{}", backend.ip(), backend.port()));
            self.entries.lookup("set", &name, "type ipv4_addr; flags dynamic,timeout");
            // Two rules, so that a client is served even if the set is full.
            let remember = format!("update @{name} {{ ip saddr timeout {seconds}s }}");
            self.entries.chain(&name, [remember, format!("meta l4proto {} dnat to {backend}", self.port.protocol)]);
            steps.push(format!("ip saddr @{name} goto {name}"));
            verdicts.push(format!("goto {name}"));
        }
        let (draw, choices) = draw(verdicts.into_iter());
        steps.push(format!("{draw} vmap {choices}"));
        steps
    }
}

fn own_name(port: &Port, part: &str) -> String {
    format!("{}-{}-{}-{part}", port.protocol, port.cluster.ip(), port.cluster.port())
}

fn pair(backend: &SocketAddrV4) -> String {
    format!("{} . {}", backend.ip(), backend.port())
}

fn masquerade() -> String {
    format!("ct mark set ct mark | {MASQUERADE}")
}

/// A random number, and a map from each such number to a choice.
fn draw(choices: impl Iterator<Item = String>) -> (String, String) {
    let numbered = Vec::from_iter(choices.enumerate().map(|(number, choice)| format!("{number} : {choice}")));
    (format!("numgen random mod {}", numbered.len()), format!("{{ {} }}", numbered.join(", ")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::ports::example;
    use super::*;
    use crate::network::nft::Item;

    fn rules(spec: &Value, endpoints: &[(u8, Value)]) -> Entries {
        let (ports, site) =
            (example(spec.clone(), endpoints), Site { pods: "10.244.0.0/16".parse().unwrap(), filters_bridges: true });
        Entries(internal(&ports, &site).0.into_iter().chain(external(&ports, &site).0).collect())
    }

    /// All that a packet with this key may meet, in order. A slot shows as the backend in it.
    fn path(Entries(entries): &Entries, key: &str) -> Vec<String> {
        let in_slot = key.replace(" . tcp", "").replace("tcp . ", "");
        let element = |lookup: &str, key: &str| entries.get(&Item::Element(lookup.into(), key.into())).cloned();
        let (mut pending, mut met) =
            (Vec::from_iter(element("addresses", key).or(element("node-ports", key))), Vec::new());
        while let Some(step) = pending.pop() {
            let chain = step.strip_prefix("goto ").and_then(|name| entries.get(&Item::Chain(name.into())));
            match (chain, step.split_once("dport map @")) {
                (Some(steps), _) => pending.extend(steps.lines().rev().map(String::from)),
                (_, Some((_, map))) => met.push(element(map, &in_slot).unwrap()),
                _ => met.push(step.replace("tcp-10.96.0.9-80-", "").replace(&masquerade(), "MASQUERADE")),
            }
        }
        met
    }

    fn endpoints() -> [(u8, Value); 2] {
        [(1, json!({"nodeName": "there"})), (2, json!({"nodeName": "here"}))]
    }

    #[test]
    fn each_address_leads_where_its_policy_says() {
        let (far, near) = ("10.244.0.1 . 8080", "10.244.0.2 . 8080");
        let (cluster_ip, strangers) = ("10.96.0.9 . tcp . 80", "ip saddr != 10.244.0.0/16 MASQUERADE");
        let (pods, node) =
            ("ip saddr 10.244.0.0/16 goto tcp-node-port-anywhere", "fib saddr type local MASQUERADE goto");
        let internal = json!({"internalTrafficPolicy": "Local", "externalIPs": ["192.0.2.7"]});
        let external = json!({"externalTrafficPolicy": "Local", "ports": [{"port": 80, "nodePort": 30080}]});
        let balanced = json!({"type": "LoadBalancer"});
        let guarded = json!({"type": "LoadBalancer", "loadBalancerSourceRanges": [" 198.51.100.9/24", "fd00::/8"]});
        for (spec, count, key, expected) in [
            (&json!({}), 2, cluster_ip, &[strangers, near, far][..]),
            (&json!({}), 0, cluster_ip, &[strangers, REFUSE]),
            (&json!({"ports": [{"port": 80, "protocol": "SCTP"}]}), 0, "10.96.0.9 . sctp . 80", &[strangers, REFUSE]),
            (&internal, 2, cluster_ip, &[strangers, near]),
            (&internal, 1, cluster_ip, &[strangers, "drop"]),
            (&internal, 2, "192.0.2.7 . tcp . 80", &["MASQUERADE", near, far]),
            (&external, 2, cluster_ip, &[strangers, near, far]),
            (&external, 2, "tcp . 30080", &[pods, node, near]),
            (&external, 1, "tcp . 30080", &[pods, node, "drop"]),
            (&balanced, 2, "192.0.2.1 . tcp . 80", &["MASQUERADE", near, far]),
            (&balanced, 2, "192.0.2.2 . tcp . 80", &[]),
            (&guarded, 2, "192.0.2.1 . tcp . 80", &["ip saddr 198.51.100.0/24 goto external", "drop"]),
        ] {
            let met = path(&rules(spec, &endpoints()[..count]), key);
            let agrees =
                met.len() == expected.len() && met.iter().zip(expected).all(|(step, start)| step.starts_with(start));
            assert!(agrees, "{spec} with {count} endpoints at {key}: {met:?}");
        }
    }

    #[test]
    fn services_with_as_many_endpoints_share_every_chain_and_map() {
        let shared = |ip: &str| {
            let Entries(entries) =
                rules(&json!({"clusterIP": ip, "externalIPs": [ip.replace("96", "97")]}), &endpoints());
            Vec::from_iter(entries.into_iter().filter(|(item, _)| !matches!(item, Item::Element(..))))
        };
        assert_eq!(shared("10.96.0.1"), shared("10.96.0.2"));
    }

    #[test]
    fn a_known_client_goes_where_it_went() {
        let spec = json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 9}}});
        let rules = rules(&spec, &endpoints()[..1]);
        assert_eq!(
            path(&rules, "10.96.0.9 . tcp . 80")[1..],
            [
                "ip saddr @to-10.244.0.1-8080 goto to-10.244.0.1-8080",
                "numgen random mod 1 vmap { 0 : goto to-10.244.0.1-8080 }"
            ]
        );
        assert!(rules.0.values().any(|steps| steps.contains("{ ip saddr timeout 9s }")));
    }
}
