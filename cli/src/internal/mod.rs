//! Helpers that run inside a lab. They are no part of the command line's promise.

mod balancer;
mod compose;
mod delayer;
mod init;
mod supervisor;

use anyhow::Result;

use crate::lab::Choice;

#[derive(clap::Subcommand)]
pub enum Helper {
    Balance(Choice),
    Supervise(Choice),
    Delay,
    Init {
        #[command(flatten)]
        lab: Choice,
        node: String,
    },
    #[command(subcommand)]
    Compose(compose::Helper),
}

pub fn run(helper: Helper) -> Result<()> {
    match helper {
        Helper::Balance(lab) => balancer::run(&lab.open()?, balancer::inherited_port()?),
        Helper::Supervise(lab) => supervisor::run(&lab),
        Helper::Delay => delayer::run(),
        Helper::Init { lab, node } => lab.open().and_then(|lab| init::run(&lab, lab.layout.shape.node(&node)?)),
        Helper::Compose(helper) => compose::run(helper),
    }
}
