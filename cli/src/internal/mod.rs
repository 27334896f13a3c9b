//! Helpers that `up` starts inside a lab. They are no part of the command line's promise.

mod balancer;
mod init;

use anyhow::{Context, Result};

use crate::lab::Choice;

#[derive(clap::Subcommand)]
pub enum Helper {
    Balance(Choice),
    Init {
        #[command(flatten)]
        lab: Choice,
        node: String,
    },
}

pub fn run(helper: Helper) -> Result<()> {
    match helper {
        Helper::Balance(lab) => balancer::run(&lab.open()?),
        Helper::Init { lab, node } => {
            let lab = lab.open()?;
            let host = lab.layout.shape.node_hosts().find(|host| host.to_string() == node).context("no such node")?;
            init::run(&lab, host)
        }
    }
}
