//! The state that some faults put a lab in, as plain data. Faults may overlap, and end in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::fault::Fault;
use crate::lab::layout::{Host, Layout, Network, Shape};
use crate::lab::programs::{Program, Role};

const CHAIN: &str = "KEELSON-FAULTS";
/// Where packets wait for the delayer. Their mark is their delay in milliseconds.
pub const DELAY_QUEUE: u16 = 27;

#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    pub down: BTreeSet<Program>,
    pub paused: BTreeSet<Program>,
    pub full: BTreeSet<Host>,
    /// By receiver, and then by sender.
    pub links: BTreeMap<Host, BTreeMap<Host, Link>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Link {
    lost_percent: u8,
    delay: Duration,
}

impl Effects {
    /// The faults' targets must be resolved.
    pub fn of<'a>(faults: impl IntoIterator<Item = &'a Fault>, layout: &Layout) -> Self {
        let (mut effects, shape) = (Self::default(), &layout.shape);
        let all: BTreeSet<_> = shape.hosts().filter(|host| *host != Host::Door).collect();
        let lossy = |lost_percent| Link { lost_percent, ..Link::default() };
        for fault in faults {
            match fault {
                Fault::Kill { target } | Fault::Restart { target } | Fault::LoseNode { target } => {
                    let programs = target.programs(shape);
                    let nodes = programs.iter().filter(|program| program.role == Role::Init);
                    effects
                        .down
                        .extend(nodes.flat_map(|init| shape.programs_on(init.host)).chain(programs.iter().copied()));
                }
                // A node's init has nothing to do, and its containers go on.
                Fault::Pause { target } => {
                    effects.paused.extend(target.programs(shape).iter().filter(|program| program.role != Role::Init));
                }
                Fault::DiskFull { target } => effects.full.extend(target.hosts(shape)),
                Fault::Partition { from, to, one_way: true } => {
                    effects.impair(&from.hosts(shape), &to.hosts(shape), lossy(100));
                }
                Fault::Partition { from, to, .. } => {
                    effects.impair_both(&from.hosts(shape), &to.hosts(shape), lossy(100))
                }
                Fault::Isolate { target } => {
                    let group = target.hosts(shape);
                    effects.impair_both(&group, &(&all - &group), lossy(100));
                }
                Fault::Loss { target, percent } => effects.impair_both(&target.hosts(shape), &all, lossy(*percent)),
                Fault::Delay { target, by } => {
                    effects.impair_both(&target.hosts(shape), &all, Link { delay: *by, ..Link::default() });
                }
            }
        }
        effects
    }

    fn impair_both(&mut self, some: &BTreeSet<Host>, others: &BTreeSet<Host>, harm: Link) {
        self.impair(some, others, harm);
        self.impair(others, some, harm);
    }

    /// Of two harms to one link, the worse holds.
    fn impair(&mut self, senders: &BTreeSet<Host>, receivers: &BTreeSet<Host>, harm: Link) {
        for &receiver in receivers {
            for &sender in senders.iter().filter(|sender| **sender != receiver) {
                let link = self.links.entry(receiver).or_default().entry(sender).or_default();
                *link =
                    Link { lost_percent: link.lost_percent.max(harm.lost_percent), delay: link.delay.max(harm.delay) };
            }
        }
    }

    /// The first of the nodes that are harmed least.
    pub fn soundest_node(&self, shape: &Shape) -> Option<Host> {
        let is_stopped = |host| self.down.iter().chain(&self.paused).any(|program| program.host == host);
        let impaired = |host| {
            let heard = self.links.get(&host).map_or(0, BTreeMap::len);
            heard + self.links.values().filter(|senders| senders.contains_key(&host)).count()
        };
        shape.node_hosts().min_by_key(|&host| (is_stopped(host), impaired(host)))
    }

    pub fn delays(&self, receiver: Host) -> bool {
        self.links.get(&receiver).is_some_and(|links| links.values().any(|link| !link.delay.is_zero()))
    }

    /// For `iptables-restore`. Packets are caught where they arrive, so their sender learns nothing.
    ///
    /// It is iptables because more kernels have its NFQUEUE than have netem, or the queue of nftables.
    pub fn rules(&self, receiver: Host, layout: &Layout) -> String {
        let mut rules = format!("*raw\n:{CHAIN} -\n-F PREROUTING\n-A PREROUTING -i eth0 -j {CHAIN}\n");
        for (&sender, link) in self.links.get(&receiver).into_iter().flatten() {
            for source in sources(sender, layout) {
                let mut add = |action: String| rules.push_str(&format!("-A {CHAIN} {source} {action}\n"));
                match f64::from(link.lost_percent) / 100.0 {
                    0.0 => {}
                    1.0 => add("-j DROP".into()),
                    share => add(format!("-m statistic --mode random --probability {share} -j DROP")),
                }
                if !link.delay.is_zero() {
                    add(format!("-j MARK --set-mark {}", link.delay.as_millis()));
                    add(format!("-j NFQUEUE --queue-num {DELAY_QUEUE}"));
                }
            }
        }
        rules + "COMMIT\n"
    }
}

/// Matches for all that a host sends. A node's pods have addresses of their own, but not on the wire.
fn sources(host: Host, layout: &Layout) -> BTreeSet<String> {
    match host {
        Host::Node(_) => [format!("-m mac --mac-source {}", host.hardware_address())].into(),
        _ => host.programs().map(|program| format!("-s {}", program.address(layout))).collect(),
    }
}

/// Refuses a resolved fault that would not do what it says.
pub fn check(fault: &Fault, layout: &Layout) -> Result<()> {
    let has_network = layout.shape.network != Network::Loopback;
    ensure!(has_network || !fault.needs_network(), "this lab has no network of its own; make one with --isolated");
    let only = |is_kind: fn(&Host) -> bool| fault.targets()[0].hosts(&layout.shape).iter().all(is_kind);
    match fault {
        Fault::DiskFull { .. } => {
            ensure!(only(|host| matches!(host, Host::Store(_))), "only a store's disk can be filled");
            ensure!(!layout.shape.has_etcd(), "disk-full fills the quota of keelson-store, and this lab has etcd");
        }
        Fault::LoseNode { target } => {
            let programs = target.programs(&layout.shape);
            let is_whole = programs.iter().all(|program| programs.contains(&Role::Init.on(program.host)));
            ensure!(is_whole, "lose-node takes nodes, such as node-1");
        }
        _ => {}
    }
    ensure!(Effects::of([fault], layout) != Effects::default(), "`{fault}` would change nothing");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effects(faults: &[&str], layout: &Layout) -> Effects {
        Effects::of(&Vec::from_iter(faults.iter().map(|text| text.parse().unwrap())), layout)
    }

    #[test]
    fn overlapping_faults_make_one_set_of_rules() {
        let layout = Layout::example(3, 1, 1, Network::Isolated);
        let faults = ["partition store-1 store-2 --one-way", "loss store-1 --percent 5", "delay node-1 --by 1s"];
        let rules =
            |host| Vec::from_iter(effects(&faults, &layout).rules(host, &layout).lines().skip(4).map(String::from));
        let node = "-A KEELSON-FAULTS -m mac --mac-source 02:6b:65:65:6c:65 -j";
        let delayed =
            [format!("{node} MARK --set-mark 1000"), format!("{node} NFQUEUE --queue-num 27"), "COMMIT".into()];
        assert_eq!(rules(Host::Store(2))[0], "-A KEELSON-FAULTS -s 10.200.0.11 -j DROP");
        assert_eq!(rules(Host::Store(2))[1..], delayed);
        assert!(
            rules(Host::Store(1))[0].ends_with("10.200.0.12 -m statistic --mode random --probability 0.05 -j DROP")
        );
        assert_eq!(rules(Host::Door), ["COMMIT"]);
    }

    #[test]
    fn a_control_plane_under_compose_is_three_senders() {
        let layout = Layout::example(1, 1, 0, Network::Compose);
        let rules = effects(&["isolate scheduler-1"], &layout).rules(Host::Store(1), &layout);
        assert!([1, 21, 31].iter().all(|last| rules.contains(&format!("-s 10.245.0.{last} -j DROP"))), "{rules}");
    }

    #[test]
    fn a_node_goes_down_with_its_init() {
        let layout = Layout::example(1, 1, 2, Network::Isolated);
        assert_eq!(effects(&["kill node-1.init"], &layout), effects(&["lose-node node-1"], &layout));
        assert_eq!(effects(&["kill node-1.containerd"], &layout).down.len(), 1);
    }

    #[test]
    fn services_are_reached_through_a_node_that_is_well() {
        let layout = Layout::example(1, 1, 3, Network::Isolated);
        for (faults, node) in [
            (&["isolate store-1"][..], 1),
            (&["lose-node node-1"], 2),
            (&["pause node-1.nodeagent", "isolate node-2"], 3),
            (&["partition node-1 control-1 --one-way"], 2),
        ] {
            assert_eq!(effects(faults, &layout).soundest_node(&layout.shape), Some(Host::Node(node)), "{faults:?}");
        }
    }

    #[test]
    fn a_fault_that_cannot_work_is_refused() {
        for (network, fault, cause) in [
            (Network::Loopback, "isolate store-1", "no network of its own"),
            (Network::Isolated, "disk-full stores,nodes", "only a store's disk"),
            (Network::Isolated, "lose-node store-1", "takes nodes"),
            (Network::Isolated, "lose-node node-1.nodeagent", "takes nodes"),
            (Network::Isolated, "partition apiserver-1 scheduler-1", "would change nothing"),
        ] {
            let error = check(&fault.parse().unwrap(), &Layout::example(1, 1, 1, network)).unwrap_err();
            assert!(error.to_string().contains(cause), "{fault}: {error}");
        }
    }
}
