//! NetworkPolicies as nftables rules. Only addresses and numbers get into them, never a user's text.
//!
//! Each isolated pod has a chain for each direction, which returns for what a policy allows and drops the rest.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use keelson_api::core::Pod;
use keelson_api::meta::LabelSelector;
use keelson_api::networking::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use keelson_api::{IntOrString, Message, Selector};

use crate::network::nft::Entries;
use crate::network::proxy::Protocol;

pub const FORWARD: &str = "forward";
const KNOWN: &str = "ct state established,related accept";

type Labels = BTreeMap<String, String>;

/// A pod with an address of its own.
#[derive(Clone)]
pub struct Member {
    pub pod: Arc<Pod>,
    pub address: Ipv4Addr,
}

pub struct World<'a> {
    pub policies: &'a [Arc<NetworkPolicy>],
    /// Each namespace's labels.
    pub namespaces: &'a BTreeMap<String, Labels>,
    /// This node's pods, which the rules guard.
    pub own: &'a [Member],
    /// All pods, those too.
    pub all: &'a [Member],
    /// The agent's DNS, as the pod that charts expect. Its address is the node's, so only its own ports are opened.
    pub dns: Option<&'a Member>,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Ingress,
    Egress,
}

/// A rule of a policy, in either direction.
struct Rule<'a> {
    namespace: &'a str,
    peers: &'a [NetworkPolicyPeer],
    ports: &'a [NetworkPolicyPort],
}

impl World<'_> {
    /// Empty if no pod of this node is isolated.
    pub fn rules(&self) -> Entries {
        let mut entries = Entries::default();
        for member in self.own {
            for (direction, map) in [(Direction::Ingress, "ingress"), (Direction::Egress, "egress")] {
                let Some(rules) = self.rules_for(&member.pod, direction) else { continue };
                let mut allowed = vec![format!("ip saddr {0} ip daddr {0}", member.address)];
                allowed.extend(rules.iter().flat_map(|rule| self.matches(rule, member, direction, &mut entries)));
                let steps = allowed.iter().map(|matched| format!("{matched} return")).chain(["drop".to_owned()]);
                let chain = entries.chain(format!("{map}-{}", member.address), steps);
                entries.element(map, member.address, &format!("jump {chain}"));
            }
        }
        if entries.0.is_empty() {
            return entries;
        }
        ["ingress", "egress"].into_iter().for_each(|map| _ = entries.lookup("map", map, "type ipv4_addr : verdict"));
        // Pods of one node could meet by their link-local addresses, which no policy can name.
        let no_ipv6 = r#"meta nfproto ipv6 iifname "cni0" drop"#;
        let (egress, ingress) = ("ip saddr vmap @egress", "ip daddr vmap @ingress");
        entries
            .chain(FORWARD, ["type filter hook forward priority 0", KNOWN, no_ipv6, egress, ingress].map(String::from));
        entries.chain("input", ["type filter hook input priority 0", KNOWN, egress].map(String::from));
        entries
    }

    /// `None` if no policy isolates the pod in this direction.
    fn rules_for(&self, pod: &Pod, direction: Direction) -> Option<Vec<Rule<'_>>> {
        let word = if direction == Direction::Ingress { "Ingress" } else { "Egress" };
        let mut found = None::<Vec<_>>;
        for NetworkPolicy { metadata, spec } in self.policies.iter().map(Arc::as_ref) {
            if metadata.namespace == pod.metadata.namespace
                && spec.policy_types.iter().any(|it| it == word)
                && selects(&spec.pod_selector)(&pod.metadata.labels)
            {
                let namespace = &*metadata.namespace;
                let ingress = spec.ingress.iter().map(|it| Rule { namespace, peers: &it.from, ports: &it.ports });
                let egress = spec.egress.iter().map(|it| Rule { namespace, peers: &it.to, ports: &it.ports });
                let rules = found.get_or_insert_default();
                if direction == Direction::Ingress { rules.extend(ingress) } else { rules.extend(egress) }
            }
        }
        found
    }

    /// The packets that a rule allows, as alternatives.
    fn matches(&self, rule: &Rule<'_>, own: &Member, direction: Direction, entries: &mut Entries) -> Vec<String> {
        let field = if direction == Direction::Ingress { "ip saddr" } else { "ip daddr" };
        let blocks = Vec::from_iter(rule.peers.iter().filter_map(|peer| Block::new(peer.ip_block.as_deref()?)));
        let mut peers = Vec::from_iter(blocks.iter().map(|block| block.matching(field)));
        let (id, is_chosen) = (rule.id(), self.chooser(rule));
        if rule.peers.is_empty() {
            peers.push("meta nfproto ipv4".to_owned());
        } else if rule.peers.iter().any(|peer| peer.ip_block.is_none()) {
            let set = format!("pods-{id:x}");
            if entries.lookup("set", &set, "type ipv4_addr") {
                self.all.iter().filter(|it| is_chosen(it)).for_each(|it| entries.element(&set, it.address, ""));
            }
            peers.push(format!("{field} @{set}"));
        }

        // A port's name means something only on the pod that receives.
        let receiver = (direction == Direction::Ingress).then_some(&*own.pod);
        let ranges = rule.ports.iter().flat_map(|port| ranges(port, receiver));
        let mut ports = Vec::from_iter(ranges.map(|(protocol, first, last)| match first == last {
            true => format!(" {protocol} dport {first}"),
            false => format!(" {protocol} dport {first}-{last}"),
        }));
        ports.extend(rule.ports.is_empty().then(String::new));
        let mut all =
            Vec::from_iter(peers.iter().flat_map(|peer| ports.iter().map(move |port| format!("{peer}{port}"))));
        if direction == Direction::Ingress {
            return all;
        }

        let named = Vec::from_iter(rule.ports.iter().filter(|port| matches!(port.port, Some(IntOrString::String(_)))));
        let set = format!("ports-{id:x}");
        if !named.is_empty() && entries.lookup("set", &set, "type ipv4_addr . inet_proto . inet_service") {
            let is_peer = |it: &&Member| {
                rule.peers.is_empty() || is_chosen(it) || blocks.iter().any(|block| block.holds(it.address))
            };
            for Member { pod, address } in self.all.iter().filter(is_peer) {
                for (protocol, number, _) in named.iter().flat_map(|port| self::ranges(port, Some(pod))) {
                    entries.element(&set, format!("{address} . {protocol} . {number}"), "");
                }
            }
        }
        all.extend((!named.is_empty()).then(|| format!("ip daddr . meta l4proto . th dport @{set}")));
        if let Some(dns) = self.dns.filter(|dns| rule.peers.is_empty() || is_chosen(dns)) {
            let stated = Vec::from_iter(rule.ports.iter().flat_map(|port| self::ranges(port, Some(&dns.pod))));
            let is_open = |protocol: &Protocol| {
                rule.ports.is_empty()
                    || stated.iter().any(|(of, first, last)| of == protocol && (*first..=*last).contains(&53))
            };
            let open = [Protocol::Udp, Protocol::Tcp].into_iter().filter(is_open);
            all.extend(open.map(|protocol| format!("ip daddr {} {protocol} dport 53", dns.address)));
        }
        all
    }

    /// Whether the selectors of one of the rule's peers choose a pod.
    fn chooser<'a>(&'a self, rule: &'a Rule<'_>) -> impl Fn(&Member) -> bool + 'a {
        let by_labels = rule.peers.iter().filter(|peer| peer.ip_block.is_none());
        let tests = Vec::from_iter(
            by_labels.map(|it| [&it.namespace_selector, &it.pod_selector].map(|it| it.as_deref().map(selects))),
        );
        move |Member { pod, .. }| {
            let (namespace, labels) = (&pod.metadata.namespace, &pod.metadata.labels);
            tests.iter().any(|[of_namespace, of_pod]| {
                let is_in_scope = match of_namespace {
                    Some(test) => self.namespaces.get(namespace).is_some_and(test),
                    None => namespace == rule.namespace,
                };
                is_in_scope && of_pod.as_ref().is_none_or(|test| test(labels))
            })
        }
    }
}

impl Rule<'_> {
    fn id(&self) -> u64 {
        let (peers, ports) = (self.peers.iter().map(Message::to_protobuf), self.ports.iter().map(Message::to_protobuf));
        BuildHasherDefault::<DefaultHasher>::default().hash_one((
            self.namespace,
            Vec::from_iter(peers),
            Vec::from_iter(ports),
        ))
    }
}

fn selects(stated: &LabelSelector) -> impl Fn(&Labels) -> bool + use<> {
    let selector = Selector::try_from(stated).ok();
    move |labels| selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

/// The first and last numbers that a port stands for.
fn ranges(port: &NetworkPolicyPort, receiver: Option<&Pod>) -> Vec<(Protocol, u16, u16)> {
    let Some(protocol) = Protocol::named(port.protocol.as_deref().unwrap_or_default()) else { return Vec::new() };
    let numbers = match &port.port {
        None => vec![(0, u16::MAX.into())],
        Some(IntOrString::Int(first)) => vec![(*first, port.end_port.unwrap_or(*first).max(*first))],
        Some(IntOrString::String(name)) => {
            let declared = receiver.into_iter().flat_map(|pod| pod.spec.all_containers()).flat_map(|it| &it.ports);
            let named = declared.filter(|it| it.name == *name && Protocol::named(&it.protocol) == Some(protocol));
            named.map(|it| (it.container_port, it.container_port)).collect()
        }
    };
    numbers
        .into_iter()
        .filter_map(|(first, last)| Some((protocol, first.try_into().ok()?, last.try_into().ok()?)))
        .collect()
}

struct Block {
    range: Ipv4Net,
    except: Vec<Ipv4Net>,
}

impl Block {
    /// `None` for one of IPv6, and for one that cannot be read whole.
    fn new(IPBlock { cidr, except }: &IPBlock) -> Option<Self> {
        let read = |text: &String| text.parse().ok().map(|range: Ipv4Net| range.trunc());
        Some(Self { range: read(cidr)?, except: except.iter().map(read).collect::<Option<_>>()? })
    }

    fn holds(&self, address: Ipv4Addr) -> bool {
        self.range.contains(&address) && !self.except.iter().any(|range| range.contains(&address))
    }

    fn matching(&self, field: &str) -> String {
        self.except.iter().fold(format!("{field} {}", self.range), |text, range| format!("{text} {field} != {range}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::network::nft::Item;
    use crate::testing::object;

    fn egress_of(rule: Value) -> Vec<String> {
        let own = [Member { pod: Arc::default(), address: [10, 244, 0, 2].into() }];
        let policies = [Arc::new(object(json!({"spec": {"policyTypes": ["Egress"], "egress": [rule]}})))];
        let namespaces = BTreeMap::from([("kube-system".to_owned(), Labels::new())]);
        let dns = Member { pod: super::super::dns_pod(), address: [192, 0, 2, 1].into() };
        let Entries(entries) =
            World { policies: &policies, namespaces: &namespaces, own: &own, all: &own, dns: Some(&dns) }.rules();
        let steps = entries[&Item::Chain("egress-10.244.0.2".into())].lines();
        steps
            .skip(1)
            .filter(|step| !step.contains('@'))
            .filter_map(|step| step.strip_suffix(" return"))
            .map(String::from)
            .collect()
    }

    #[test]
    fn a_rule_for_the_pods_of_dns_opens_the_agents_and_nothing_else_of_the_node() {
        let to = json!([{"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}]);
        let [udp, tcp] = ["udp", "tcp"].map(|protocol| format!("ip daddr 192.0.2.1 {protocol} dport 53"));
        assert_eq!(egress_of(json!({"to": to})), [&*udp, &tcp]);
        assert_eq!(egress_of(json!({"to": to, "ports": [{"port": "dns", "protocol": "UDP"}, {"port": 22}]})), [udp]);
        assert_eq!(egress_of(json!({"to": [{"podSelector": {}}]})), [""; 0]);
    }

    #[test]
    fn what_is_no_address_or_number_opens_nothing() {
        for rule in [
            json!({"to": [{"ipBlock": {"cidr": "::/0"}}]}),
            json!({"to": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16 accept"]}}]}),
            json!({"ports": [{"port": 80, "protocol": "tcp accept"}, {"port": 70000}]}),
        ] {
            assert_eq!(egress_of(rule.clone()), [""; 0], "{rule}");
        }
    }
}
