//! Helpers that run inside a lab, or as a machine's service. They are no part of the command line's promise.

mod balancer;
mod compose;
mod delayer;
mod init;
mod supervisor;

use anyhow::Result;

use crate::lab::Choice;

#[derive(clap::Subcommand)]
pub enum Helper {
    Keep(crate::machine::keeper::Args),
    #[command(flatten)]
    InLab(InLab),
}

#[derive(clap::Subcommand)]
pub enum InLab {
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

pub fn run(helper: InLab) -> Result<()> {
    match helper {
        InLab::Balance(lab) => balancer::run(&lab.open()?, balancer::inherited_port()?),
        InLab::Supervise(lab) => supervisor::run(&lab),
        InLab::Delay => delayer::run(),
        InLab::Init { lab, node } => lab.open().and_then(|lab| init::run(&lab, lab.layout.shape.node(&node)?)),
        InLab::Compose(helper) => compose::run(helper),
    }
}
