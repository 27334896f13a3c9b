//! Who a new machine is, and what it needs, checked before anything is changed.

use std::fs::{File, read_to_string};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use keelson_api::names;

use super::credentials::{MACHINE_KEY, PKI};
use super::settings::Settings;
use super::units::{CNI_CONFIG, CONTAINERD_DATA, Unit};
use super::{FOLDER, FORMAT, Machine, RECORD, STORE_DATA};
use crate::lab::layout::STORE_PEER_PORT;
use crate::lab::network::BRIDGE_FILTERING;
use crate::lab::preflight::{is_on_overlay, missing_packages};
use crate::lab::programs::Role;
use crate::system::{self, systemd, tools};

const DNS_PORT: u16 = 53;

#[derive(clap::Args)]
pub struct Identity {
    /// This machine's name, and its Node's [default: the host name]
    #[arg(long, value_parser = |name: &str| names::dns_subdomain(name).map(|_| name.to_owned()))]
    name: Option<String>,
    /// The address at which the other machines reach this one. It must not change [default: as the routes choose]
    #[arg(long, value_name = "IP")]
    address: Option<Ipv4Addr>,
}

/// Keeps other commands off this machine until the file is dropped.
pub async fn take_machine() -> Result<File> {
    ensure!(system::is_root(), "this needs root; run it with sudo");
    ensure!(
        systemd::is_running(),
        "systemd does not run here. For a cluster on one machine without it, see `keelson up`"
    );
    system::make_folder(FOLDER, 0o755)?;
    super::lock(FOLDER).await
}

impl Identity {
    /// The machine as it is recorded, or as it will be. `peer` is a `HOST:PORT` that the address must lead to.
    pub fn machine(&self, is_control_plane: bool, peer: &str) -> Result<Machine> {
        let settings = Settings::read()?;
        if let Some(held) = Machine::find()? {
            let is_same = self.name.as_ref().is_none_or(|name| *name == held.name)
                && self.address.is_none_or(|address| address == held.address)
                && is_control_plane == held.is_control_plane;
            let role = if held.is_control_plane { "control plane" } else { "node" };
            ensure!(
                is_same,
                "this machine is the {role} {} at {}; to change that, run `keelson leave` first",
                held.name,
                held.address
            );
            return Ok(Machine { settings, ..held });
        }
        let own_name = || nix::unistd::gethostname().map(|name| name.to_string_lossy().to_lowercase());
        let name = self.name.clone().map_or_else(own_name, Ok)?;
        let address = self.address.or_else(|| address_toward(peer));
        let address = address.context("no route tells this machine's address; give --address")?;
        Ok(Machine {
            format: FORMAT,
            name,
            address,
            is_control_plane,
            is_founding: false,
            first_peers: String::new(),
            settings,
        })
    }
}

/// A disk of its own is not empty, even when it is new.
pub fn has_store_data() -> Result<bool> {
    Ok(system::entries(STORE_DATA)?.iter().any(|entry| !entry.ends_with("lost+found")))
}

/// No packet is sent.
fn address_toward(peer: &str) -> Option<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    let SocketAddr::V4(own) = socket.connect(peer).and_then(|()| socket.local_addr()).ok()? else { return None };
    Some(*own.ip())
}

impl Machine {
    /// Names all that is wrong at once.
    pub fn check(&self) -> Result<()> {
        let mut problems =
            Vec::from_iter(missing_packages([true, true, self.units().any(|it| it == Unit::Of(Role::GitOps))]));
        let own = self.units().filter(|unit| unit.port().is_some());
        problems.extend(own.filter_map(|unit| Some(unit.program().err()?.to_string())));
        let mut require = |holds: bool, problem: &str| problems.extend((!holds).then(|| problem.to_owned()));
        require(
            Path::new(BRIDGE_FILTERING).exists() || tools::run("modprobe", &["br_netfilter"]).is_ok(),
            "the kernel lacks the module br_netfilter",
        );
        let controllers = read_to_string("/sys/fs/cgroup/cgroup.controllers").unwrap_or_default();
        require(
            controllers.split_whitespace().any(|it| it == "memory") || Path::new("/sys/fs/cgroup/memory").exists(),
            "the memory cgroup is off; add cgroup_enable=memory to the kernel's command line",
        );
        require(
            !is_on_overlay(CONTAINERD_DATA.as_ref()),
            &format!("{CONTAINERD_DATA} is on overlayfs, where images cannot be kept"),
        );
        let is_own = UdpSocket::bind((self.address, 0)).is_ok();
        require(is_own, &format!("{} is not an address of this machine", self.address));
        if !Path::new(RECORD).exists() {
            require(!has_store_data()?, &format!("{STORE_DATA} holds another cluster's data; move it away"));
            let has_own_network =
                self.settings.flags_for(Unit::Of(Role::NodeAgent)).any(|flag| flag.starts_with("--disable"));
            require(
                has_own_network || system::entries(CNI_CONFIG)?.is_empty(),
                &format!("{CNI_CONFIG} configures another network for pods; empty it"),
            );
            let ports = self
                .units()
                .filter_map(Unit::port)
                .chain([DNS_PORT])
                .chain(self.is_control_plane.then_some(STORE_PEER_PORT));
            for port in ports.filter(|_| is_own) {
                require(
                    TcpListener::bind((self.address, port)).is_ok(),
                    &format!("another program listens on {}:{port}", self.address),
                );
            }
        }
        if !problems.is_empty() {
            bail!("this machine is not ready:\n- {}", problems.join("\n- "));
        }
        Ok(())
    }

    pub fn make_key(&self) -> Result<()> {
        system::make_folder(PKI, 0o700)?;
        system::update(MACHINE_KEY, keelson_pki::generate_key()?, 0o600)
    }
}
