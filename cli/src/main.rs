//! `keelson`: runs labs, which are whole clusters on one Linux machine.
//!
//! `commands` has a file for each verb, `lab` describes a lab and builds its parts, `system` wraps Linux, and
//! `internal` holds the two helpers that run inside a lab.
//!
//! Invariants:
//! - Components are driven only through their flags and their public APIs.
//! - A lab's record is written before anything else is made, and all that is made is named after it. So `down`
//!   works from any state.

mod commands;
mod internal;
mod lab;
mod system;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{down, exec, image, pids, status, up};

#[derive(Parser)]
#[command(name = "keelson", version, about = "Runs Kubernetes clusters on this machine")]
struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Start a lab, and return once it is usable
    Up(up::Args),
    /// Run a command where it reaches the lab's API, nodes and pods
    Exec(exec::Args),
    /// Show each process's health, who leads, and the nodes
    Status(lab::Choice),
    /// Print the name and pid of each running process
    Pids(lab::Choice),
    /// Manage the nodes' images
    #[command(subcommand)]
    Image(image::Verb),
    /// Stop a lab and remove all that `up` made
    Down(lab::Choice),
    #[command(subcommand, hide = true)]
    Internal(internal::Helper),
}

fn main() -> ExitCode {
    let outcome = match Args::parse().verb {
        Verb::Up(args) => up::run(args),
        Verb::Exec(args) => exec::run(args).map(|never| match never {}),
        Verb::Status(choice) => status::run(&choice),
        Verb::Pids(choice) => pids::run(&choice),
        Verb::Image(verb) => image::run(verb),
        Verb::Down(choice) => down::run(&choice),
        Verb::Internal(helper) => internal::run(helper),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keelson: {error:#}");
            ExitCode::FAILURE
        }
    }
}
