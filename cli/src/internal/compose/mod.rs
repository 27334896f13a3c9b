//! What the containers of `compose.yaml` run beside the components. Each finds its keys in [`OWN_FOLDER`].

mod keys;
mod node;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::internal::balancer;
use crate::lab::Lab;
use crate::lab::layout::{API_PORT, Host};
use crate::lab::programs::Role;
use crate::remote;
use crate::system;

/// Holds the lab's record, and one container's part of its `pki`.
const OWN_FOLDER: &str = "/etc/keelson";
const PROBE_LIMIT: Duration = Duration::from_secs(3);

#[derive(clap::Subcommand)]
pub enum Helper {
    /// Makes the lab's certificates if there are none, and deals them out.
    Keys {
        project: String,
        front_port: u16,
        /// Whether nodes run the gateway.
        #[arg(default_value_t = true, action = clap::ArgAction::Set)]
        gateway: bool,
        /// Whether they run the local storage driver.
        #[arg(default_value_t = false, action = clap::ArgAction::Set)]
        local_storage: bool,
    },
    Balance,
    /// Is a node's PID 1. The flags are for its agent.
    Node {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// Succeeds if a component is ready. Without an address, this node's agent is meant.
    Probe {
        address: Option<SocketAddr>,
    },
}

pub fn run(helper: Helper) -> Result<()> {
    match helper {
        Helper::Keys { project, front_port, gateway, local_storage } => {
            keys::run(&project, front_port, gateway, local_storage)
        }
        Helper::Balance => {
            // As PID 1, it would ignore the signal.
            signal_hook::flag::register_conditional_shutdown(
                signal_hook::consts::SIGTERM,
                0,
                std::sync::Arc::new(true.into()),
            )?;
            balancer::run(&own_lab()?, TcpListener::bind((Ipv4Addr::UNSPECIFIED, API_PORT))?)
        }
        Helper::Node { flags } => node::run(flags),
        Helper::Probe { address } => probe(&own_lab()?, address),
    }
}

fn own_lab() -> Result<Lab> {
    Lab::read("compose", OWN_FOLDER.into())?.with_context(|| format!("{OWN_FOLDER} holds no keys"))
}

fn probe(lab: &Lab, address: Option<SocketAddr>) -> Result<()> {
    let agent = || Role::NodeAgent.on(Host::Node(node::number()?)).socket(lab);
    let address = address.or_else(agent).context("this container is no node")?;
    let authority = if Some(address.port()) == Role::Store.port() { "store-ca" } else { "ca" };
    let connector = lab.connector(authority, None)?;
    system::runtime()?.block_on(async {
        let answer = remote::get(&connector, format!("https://{address}/readyz").parse()?);
        tokio::time::timeout(PROBE_LIMIT, answer).await.context("no answer")?.map(drop)
    })
}
