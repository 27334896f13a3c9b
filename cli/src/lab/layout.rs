//! A lab's hosts and addresses, as plain data.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use serde::{Deserialize, Serialize};

pub const POD_RANGE: &str = "10.244.0.0/16";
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

#[derive(Clone, Copy, Debug, clap::Args, Serialize, Deserialize)]
pub struct Shape {
    /// Worker nodes
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(0..=100))]
    pub nodes: u8,
    /// Store members
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|text| text.parse::<u8>()))]
    pub stores: u8,
    /// Control planes, each an API server, a scheduler and a controller manager
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=9))]
    pub control_planes: u8,
    /// Leave the lab no route out
    #[arg(long)]
    pub isolated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Store(u8),
    Control(u8),
    Node(u8),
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
    /// Without namespaces, a lab is some processes on loopback addresses, and needs no root.
    pub fn has_namespaces(self) -> bool {
        self.nodes > 0 || self.isolated
    }

    pub fn has_uplink(self) -> bool {
        self.has_namespaces() && !self.isolated
    }

    pub fn store_hosts(self) -> impl Iterator<Item = Host> {
        (1..=self.stores).map(Host::Store)
    }

    pub fn control_hosts(self) -> impl Iterator<Item = Host> {
        (1..=self.control_planes).map(Host::Control)
    }

    pub fn node_hosts(self) -> impl Iterator<Item = Host> {
        (1..=self.nodes).map(Host::Node)
    }

    /// The hub comes first.
    pub fn hosts(self) -> impl Iterator<Item = Host> {
        self.control_hosts().chain(self.store_hosts()).chain(self.node_hosts())
    }
}

impl Host {
    pub fn number(self) -> u8 {
        let (Self::Store(number) | Self::Control(number) | Self::Node(number)) = self;
        number
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(number) => write!(f, "store-{number}"),
            Self::Control(number) => write!(f, "control-{number}"),
            Self::Node(number) => write!(f, "node-{number}"),
        }
    }
}

impl Layout {
    /// Picks an id and a port that nothing on this machine uses. The port comes open, so that no other lab takes it.
    pub fn choose(shape: Shape) -> Result<(Self, TcpListener)> {
        let attempt = |_| {
            let layout =
                Self { shape, id: rand::random_range(0x100..0xff00), front_port: rand::random_range(FRONT_PORTS) };
            let front = TcpListener::bind(layout.front()).ok()?;
            (shape.has_namespaces() || TcpListener::bind(layout.socket(HUB, API_PORT)).is_ok())
                .then_some((layout, front))
        };
        (0..100).find_map(attempt).context("cannot listen on any loopback address; is the `lo` link up?")
    }

    pub fn address(&self, host: Host) -> Ipv4Addr {
        let last = match host {
            Host::Control(number) => number,
            Host::Store(number) => 10 + number,
            Host::Node(number) => 100 + number,
        };
        let [high, low] = self.id.to_be_bytes();
        if self.shape.has_namespaces() { [10, 200, 0, last] } else { [127, high, low, last] }.into()
    }

    pub fn socket(&self, host: Host, port: u16) -> SocketAddr {
        (self.address(host), if self.shape.has_namespaces() { port } else { port + LOOPBACK_SHIFT }).into()
    }

    pub fn url(&self, host: Host, port: u16) -> String {
        format!("https://{}", self.socket(host, port))
    }

    pub fn front(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.front_port).into()
    }

    /// Where a client inside the lab that takes only one address reaches the API.
    pub fn api_url(&self) -> String {
        self.url(HUB, if self.shape.control_planes > 1 { BALANCER_PORT } else { API_PORT })
    }

    pub fn api_urls(&self) -> String {
        self.shape.control_hosts().map(|host| self.url(host, API_PORT)).collect::<Vec<_>>().join(",")
    }

    pub fn store_urls(&self) -> String {
        self.shape.store_hosts().map(|host| self.url(host, STORE_PORT)).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_largest_lab_has_an_address_for_each_host() {
        let shape = Shape { nodes: 100, stores: 5, control_planes: 9, isolated: false };
        let layout = Layout { shape, id: 0x1234, front_port: 27_000 };
        assert_eq!(shape.hosts().map(|host| layout.address(host)).collect::<HashSet<_>>().len(), 114);
        assert_eq!(shape.hosts().next(), Some(HUB));
    }

    #[test]
    fn a_lab_without_nodes_stays_on_loopback_unless_isolated() {
        let shape = Shape { nodes: 0, stores: 1, control_planes: 2, isolated: false };
        let mut layout = Layout { shape, id: 0x0102, front_port: 27_000 };
        assert_eq!(layout.api_urls(), "https://127.1.2.1:26443,https://127.1.2.2:26443");
        layout.shape.isolated = true;
        assert_eq!(layout.api_urls(), "https://10.200.0.1:6443,https://10.200.0.2:6443");
    }
}
