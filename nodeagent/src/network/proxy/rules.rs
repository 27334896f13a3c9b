//! The nftables rules for a node's Service ports, as plain data.
//!
//! A connection's first packet is looked up in a map, which leads to the chains of its one port. So its cost does not
//! depend on how many Services there are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;

use super::ports::{Backends, Port};

pub const DISPATCH: &str = "dispatch";
/// The chains that the kernel calls, each named after its hook, and their priorities.
pub const HOOKS: [(&str, i32); 3] = [("prerouting", -100), ("output", -100), ("postrouting", 100)];
/// The maps and sets that we fill: their kinds, names and types.
pub const LOOKUPS: [(&str, &str, &str); 4] = [
    ("map", "addresses", "ipv4_addr . inet_proto . inet_service : verdict"),
    ("map", "node-ports", "inet_proto . inet_service : verdict"),
    ("set", "cluster-ips", "ipv4_addr"),
    ("set", "hairpins", "ipv4_addr . ipv4_addr"),
];
/// The bit of a connection's mark that asks for the node's address as its source, so that replies come back this way.
const MASQUERADE: &str = "0x4000";
const REFUSE: &str = "goto refuse";

/// What the rules depend on besides the ports.
pub struct Site {
    /// The whole cluster's.
    pub pods: Ipv4Net,
    pub filters_bridges: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Rules {
    pub chains: BTreeMap<String, Vec<String>>,
    /// By lookup and key. Only a map's have a verdict.
    pub elements: BTreeMap<(&'static str, String), Option<String>>,
    /// The sets that the kernel fills: each with the clients that stick to one backend.
    pub affinities: BTreeSet<String>,
    /// Whether this is all there is to tell, as it is not of what an earlier agent has left.
    pub is_known: bool,
}

impl Rules {
    pub fn new(ports: &[Port], site: &Site) -> Self {
        let mut rules = Self { is_known: true, ..Self::default() };
        rules.add_frame(site);
        // Of two claims to an address the first holds, so no external IP can take a cluster IP's traffic.
        ports.iter().for_each(|port| rules.add_internal(port, site));
        ports.iter().for_each(|port| rules.add_external(port, site));
        rules
    }

    fn add_frame(&mut self, site: &Site) {
        let dispatch = [
            "ip daddr . meta l4proto . th dport vmap @addresses".into(),
            format!("ip daddr @cluster-ips {REFUSE}"),
            "fib daddr type local ip daddr != 127.0.0.0/8 meta l4proto . th dport vmap @node-ports".into(),
        ];
        self.chain(DISPATCH.into(), dispatch);
        self.chain("prerouting".into(), [format!("jump {DISPATCH}")]);
        self.chain("output".into(), [format!("jump {DISPATCH}")]);
        self.chain("refuse".into(), ["meta l4proto tcp reject with tcp reset".into(), "reject".into()]);
        let reasons = [format!("ct mark & {MASQUERADE} != 0"), "ct status dnat ip saddr . ip daddr @hairpins".into()];
        // A neighbour's reply would cross the bridge with its own address.
        let unseen = (!site.filters_bridges).then(|| r#"ct status dnat iifname "cni0" oifname "cni0""#.into());
        let reasons = reasons.into_iter().chain(unseen);
        self.chain("postrouting".into(), reasons.map(|reason| format!("{reason} masquerade fully-random")));
    }

    fn add_internal(&mut self, port: &Port, site: &Site) {
        let steps = [format!("ip saddr != {} {}", site.pods, masquerade()), self.pick(port, port.internal_stays_local)];
        let verdict = self.chain(name(port, "internal"), steps);
        self.claim(port, *port.cluster.ip(), &verdict);
        self.elements.insert(("cluster-ips", port.cluster.ip().to_string()), None);
        for ip in port.anywhere.union(&port.local).map(SocketAddrV4::ip) {
            self.elements.insert(("hairpins", format!("{ip} . {ip}")), None);
        }
    }

    fn add_external(&mut self, port: &Port, site: &Site) {
        if port.node_port.is_none() && port.external_ips.is_empty() && port.balancer_ips.is_empty() {
            return;
        }
        let anywhere = self.pick(port, false);
        let steps = if port.external_stays_local {
            // The policy is about clients outside the cluster.
            let own = format!("fib saddr type local {} {anywhere}", masquerade());
            vec![format!("ip saddr {} {anywhere}", site.pods), own, self.pick(port, true)]
        } else {
            vec![masquerade(), anywhere]
        };
        let mut verdict = self.chain(name(port, "external"), steps);
        if let Some(number) = port.node_port {
            let key = ("node-ports", format!("{} . {number}", port.protocol));
            self.elements.entry(key).or_insert_with(|| Some(verdict.clone()));
        }
        port.external_ips.iter().for_each(|&ip| self.claim(port, ip, &verdict));
        if let Some(clients) = &port.balancer_clients {
            let admitted = clients.iter().map(|range| format!("ip saddr {} {verdict}", range.trunc()));
            verdict = self.chain(name(port, "balancer"), admitted.chain(["drop".into()]));
        }
        port.balancer_ips.iter().for_each(|&ip| self.claim(port, ip, &verdict));
    }

    fn claim(&mut self, port: &Port, ip: Ipv4Addr, verdict: &str) {
        let key = ("addresses", format!("{ip} . {} . {}", port.protocol, port.cluster.port()));
        self.elements.entry(key).or_insert_with(|| Some(verdict.into()));
    }

    /// The verdict that sends a connection to one of a port's backends.
    fn pick(&mut self, port: &Port, stays_local: bool) -> String {
        let (backends, name) =
            if stays_local { (&port.local, name(port, "local")) } else { (&port.anywhere, name(port, "anywhere")) };
        if port.anywhere.is_empty() {
            REFUSE.into()
        } else if backends.is_empty() {
            // The client's next try may come to another node.
            "drop".into()
        } else if let Some(seconds) = port.affinity_seconds {
            let steps = self.stick(port, backends, seconds);
            self.chain(name, steps)
        } else {
            let (draw, choices) = draw(backends.iter().map(|it| format!("{} . {}", it.ip(), it.port())));
            self.chain(name, [format!("meta l4proto {} dnat ip addr . port to {draw} map {choices}", port.protocol)])
        }
    }

    fn stick(&mut self, port: &Port, backends: &Backends, seconds: i32) -> Vec<String> {
        let (mut steps, mut verdicts) = (Vec::new(), Vec::new());
        for backend in backends {
            let name = name(port, &format!("to-{}-{}", backend.ip(), backend.port()));
            // Two rules, so that a client is served even if the set is full.
            let remember = format!("update @{name} {{ ip saddr timeout {seconds}s }}");
            let verdict =
                self.chain(name.clone(), [remember, format!("meta l4proto {} dnat to {backend}", port.protocol)]);
            steps.push(format!("ip saddr @{name} {verdict}"));
            verdicts.push(verdict);
            self.affinities.insert(name);
        }
        let (draw, choices) = draw(verdicts.into_iter());
        steps.push(format!("{draw} vmap {choices}"));
        steps
    }

    /// Returns the verdict that leads to it.
    fn chain(&mut self, name: String, steps: impl IntoIterator<Item = String>) -> String {
        let verdict = format!("goto {name}");
        self.chains.entry(name).or_insert_with(|| steps.into_iter().collect());
        verdict
    }
}

fn name(port: &Port, part: &str) -> String {
    format!("{}-{}-{}-{part}", port.protocol, port.cluster.ip(), port.cluster.port())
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
impl Rules {
    pub fn example(ports: &[Port]) -> Self {
        Self::new(ports, &Site { pods: "10.244.0.0/16".parse().unwrap(), filters_bridges: true })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::ports::example;
    use super::*;

    /// All that a packet with this key may meet, in order.
    fn path(rules: &Rules, key: &str) -> Vec<String> {
        fn follow(rules: &Rules, step: &str) -> Vec<String> {
            match step.strip_prefix("goto ").filter(|name| *name != "refuse") {
                Some(name) => rules.chains[name].iter().flat_map(|step| follow(rules, step)).collect(),
                None => vec![step.replace("tcp-10.96.0.9-80-", "").replace(&masquerade(), "MASQUERADE")],
            }
        }
        let verdict = rules.elements.iter().find(|((_, each), _)| each == key).and_then(|(_, it)| it.as_ref());
        verdict.map_or(Vec::new(), |verdict| follow(rules, verdict))
    }

    fn endpoints() -> [(u8, Value); 2] {
        [(1, json!({"nodeName": "there"})), (2, json!({"nodeName": "here"}))]
    }

    #[test]
    fn each_address_leads_where_its_policy_says() {
        let both = "meta l4proto tcp dnat ip addr . port to numgen random mod 2 map { 0 : 10.244.0.1 . 8080, 1 : 10.244.0.2 . 8080 }";
        let near = "meta l4proto tcp dnat ip addr . port to numgen random mod 1 map { 0 : 10.244.0.2 . 8080 }";
        let (cluster_ip, strangers) = ("10.96.0.9 . tcp . 80", "ip saddr != 10.244.0.0/16 MASQUERADE");
        let (pods, node) = ("ip saddr 10.244.0.0/16 goto anywhere", "fib saddr type local MASQUERADE goto anywhere");
        let internal = json!({"internalTrafficPolicy": "Local", "externalIPs": ["192.0.2.7"]});
        let external = json!({"externalTrafficPolicy": "Local", "ports": [{"port": 80, "nodePort": 30080}]});
        let balanced = json!({"type": "LoadBalancer"});
        let guarded = json!({"type": "LoadBalancer", "loadBalancerSourceRanges": [" 198.51.100.9/24", "fd00::/8"]});
        for (spec, count, key, expected) in [
            (&json!({}), 2, cluster_ip, &[strangers, both][..]),
            (&json!({}), 0, cluster_ip, &[strangers, REFUSE]),
            (&json!({"ports": [{"port": 80, "protocol": "SCTP"}]}), 0, "10.96.0.9 . sctp . 80", &[strangers, REFUSE]),
            (&internal, 2, cluster_ip, &[strangers, near]),
            (&internal, 1, cluster_ip, &[strangers, "drop"]),
            (&internal, 2, "192.0.2.7 . tcp . 80", &["MASQUERADE", both]),
            (&external, 2, cluster_ip, &[strangers, both]),
            (&external, 2, "tcp . 30080", &[pods, node, near]),
            (&external, 1, "tcp . 30080", &[pods, node, "drop"]),
            (&balanced, 2, "192.0.2.1 . tcp . 80", &["MASQUERADE", both]),
            (&balanced, 2, "192.0.2.2 . tcp . 80", &[]),
            (&guarded, 2, "192.0.2.1 . tcp . 80", &["ip saddr 198.51.100.0/24 goto external", "drop"]),
        ] {
            let rules = Rules::example(&example(spec.clone(), &endpoints()[..count]));
            assert_eq!(path(&rules, key), expected, "{spec} with {count} endpoints at {key}");
        }
    }

    #[test]
    fn an_external_ip_cannot_take_a_cluster_ip() {
        let mut ports = example(json!({"clusterIP": "10.96.0.8", "externalIPs": ["10.96.0.9"]}), &endpoints());
        ports.extend(example(json!({}), &[]));
        assert_eq!(path(&Rules::example(&ports), "10.96.0.9 . tcp . 80")[1], REFUSE);
    }

    #[test]
    fn a_known_client_goes_where_it_went() {
        let spec = json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 9}}});
        let rules = Rules::example(&example(spec, &endpoints()[..1]));
        assert_eq!(
            path(&rules, "10.96.0.9 . tcp . 80")[1..],
            [
                "ip saddr @to-10.244.0.1-8080 goto to-10.244.0.1-8080",
                "numgen random mod 1 vmap { 0 : goto to-10.244.0.1-8080 }"
            ]
        );
        assert!(rules.chains[rules.affinities.first().unwrap()][0].ends_with("{ ip saddr timeout 9s }"));
    }
}
