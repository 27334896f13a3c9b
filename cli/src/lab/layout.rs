//! A lab's hosts and addresses, as plain data.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const MAX_NODES: u8 = 100;
pub const POD_RANGE: &str = "10.244.0.0/16";
pub const SERVICE_RANGE: &str = "10.96.0.0/16";
/// The first control plane holds the switch that all hosts are plugged into. `exec` runs there.
pub const HUB: Host = Host::Control(1);

pub const API_PORT: u16 = 6443;
pub const BALANCER_PORT: u16 = 6440;
pub const STORE_PORT: u16 = 2379;
pub const STORE_PEER_PORT: u16 = 2380;
/// Added to ports in the machine's own network, where another cluster may listen on every address.
const LOOPBACK_SHIFT: u16 = 20_000;
/// Below the range from which Linux gives ports to outgoing connections.
const FRONT_PORTS: std::ops::Range<u16> = 27_000..30_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape {
    /// Their numbers. Removing one leaves a gap.
    pub nodes: BTreeSet<u8>,
    pub stores: u8,
    pub control_planes: u8,
    pub network: Network,
    /// The roles and the single programs for which upstream's run.
    #[serde(default)]
    pub upstream: BTreeSet<String>,
    /// Whether nodes run the gateway.
    #[serde(default)]
    pub gateway: bool,
    /// Whether they run the local storage driver.
    #[serde(default)]
    pub local_storage: bool,
    /// Whether control planes follow GitSyncs.
    #[serde(default)]
    pub gitops: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    /// Hosts are only addresses, and need no root.
    Loopback,
    Isolated,
    Uplink,
    /// Docker's, as `compose.yaml` lays it out.
    Compose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Store(u8),
    Control(u8),
    Node(u8),
    /// Where the balancer and the lab's observers are. No fault cuts it off.
    Door,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub shape: Shape,
    /// Random.
    pub id: u16,
    /// Where the user's own shell reaches the API, on 127.0.0.1.
    pub front_port: u16,
}

impl Shape {
    pub fn has_namespaces(&self) -> bool {
        matches!(self.network, Network::Isolated | Network::Uplink)
    }

    pub fn has_uplink(&self) -> bool {
        self.network == Network::Uplink
    }

    pub fn store_hosts(&self) -> impl Iterator<Item = Host> {
        (1..=self.stores).map(Host::Store)
    }

    pub fn control_hosts(&self) -> impl Iterator<Item = Host> {
        (1..=self.control_planes).map(Host::Control)
    }

    pub fn node_hosts(&self) -> impl Iterator<Item = Host> {
        self.nodes.iter().copied().map(Host::Node)
    }

    /// The hub comes first.
    pub fn hosts(&self) -> impl Iterator<Item = Host> {
        self.control_hosts().chain([Host::Door]).chain(self.store_hosts()).chain(self.node_hosts())
    }

    pub fn node(&self, name: &str) -> Result<Host> {
        named(name, "node", self.node_hosts())
    }

    pub fn store(&self, name: &str) -> Result<Host> {
        named(name, "store member", self.store_hosts())
    }
}

fn named(name: &str, kind: &str, hosts: impl Iterator<Item = Host>) -> Result<Host> {
    let (hosts, names): (Vec<_>, Vec<_>) = hosts.map(|host| (host, host.to_string())).unzip();
    names.iter().position(|each| each == name).map(|place| hosts[place]).with_context(|| {
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        format!("the lab has no {kind} {name}; it has {names}")
    })
}

impl Host {
    pub fn number(self) -> u8 {
        match self {
            Self::Store(number) | Self::Control(number) | Self::Node(number) => number,
            Self::Door => 1,
        }
    }

    /// The last byte of its addresses.
    fn slot(self) -> u8 {
        match self {
            Self::Control(number) => number,
            Self::Store(number) => 10 + number,
            Self::Node(number) => 100 + number,
            Self::Door => 254,
        }
    }

    /// It is fixed, so that a rule can name a node together with its pods.
    pub fn hardware_address(self) -> String {
        format!("02:6b:65:65:6c:{:02x}", self.slot())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(number) => write!(f, "store-{number}"),
            Self::Control(number) => write!(f, "control-{number}"),
            Self::Node(number) => write!(f, "node-{number}"),
            Self::Door => write!(f, "door"),
        }
    }
}

impl Layout {
    /// Picks an id and a port that nothing on this machine uses. The port comes open, so that no other lab takes it.
    pub fn choose(shape: Shape) -> Result<(Self, TcpListener)> {
        let attempt = |_| {
            let (id, front_port) = (rand::random_range(0x100..0xff00), rand::random_range(FRONT_PORTS));
            let layout = Self { shape: shape.clone(), id, front_port };
            let front = TcpListener::bind(layout.front()).ok()?;
            (shape.has_namespaces() || TcpListener::bind(layout.socket(HUB, API_PORT)).is_ok())
                .then_some((layout, front))
        };
        (0..100).find_map(attempt).context("cannot listen on any loopback address; is the `lo` link up?")
    }

    pub fn address(&self, host: Host) -> Ipv4Addr {
        let [high, low] = self.id.to_be_bytes();
        match self.shape.network {
            Network::Loopback => [127, high, low, host.slot()].into(),
            Network::Isolated | Network::Uplink => [10, 200, 0, host.slot()].into(),
            Network::Compose => [10, 245, 0, host.slot()].into(),
        }
    }

    /// For LoadBalancer Services: a stretch of the link that no host has. On loopback there is no link.
    pub fn balancer_addresses(&self) -> String {
        let [a, b, c, _] = self.address(HUB).octets();
        if self.shape.network == Network::Loopback { String::new() } else { format!("{a}.{b}.{c}.40-{a}.{b}.{c}.98") }
    }

    pub fn socket(&self, host: Host, port: u16) -> SocketAddr {
        (self.address(host), if self.shape.network == Network::Loopback { port + LOOPBACK_SHIFT } else { port }).into()
    }

    pub fn url(&self, host: Host, port: u16) -> String {
        format!("https://{}", self.socket(host, port))
    }

    pub fn front(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.front_port).into()
    }

    /// Where a client inside the lab that takes only one address reaches the API.
    pub fn api_url(&self) -> String {
        if self.shape.control_planes > 1 { self.url(Host::Door, BALANCER_PORT) } else { self.url(HUB, API_PORT) }
    }

    pub fn api_urls(&self) -> String {
        self.shape.control_hosts().map(|host| self.url(host, API_PORT)).collect::<Vec<_>>().join(",")
    }

    pub fn store_urls(&self) -> String {
        self.shape.store_hosts().map(|host| self.url(host, STORE_PORT)).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
impl Layout {
    pub fn example(stores: u8, control_planes: u8, nodes: u8, network: Network) -> Self {
        let shape = Shape {
            nodes: (1..=nodes).collect(),
            stores,
            control_planes,
            network,
            upstream: BTreeSet::new(),
            gateway: false,
            gitops: false,
            local_storage: false,
        };
        Self { shape, id: 0x0102, front_port: 27_000 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_lab_has_an_address_for_each_host() {
        let layout = Layout::example(5, 9, MAX_NODES, Network::Uplink);
        assert_eq!(layout.shape.hosts().map(|host| layout.address(host)).collect::<BTreeSet<_>>().len(), 115);
        assert_eq!(layout.shape.hosts().next(), Some(HUB));
    }

    #[test]
    fn ports_are_shifted_only_on_loopback() {
        let urls = |network| Layout::example(1, 2, 0, network).api_urls();
        assert_eq!(urls(Network::Loopback), "https://127.1.2.1:26443,https://127.1.2.2:26443");
        assert_eq!(urls(Network::Isolated), "https://10.200.0.1:6443,https://10.200.0.2:6443");
    }
}
