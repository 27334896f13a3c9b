//! A file for each verb.

pub mod certificate;
pub mod chaos;
pub mod down;
pub mod exec;
pub mod fault;
pub mod image;
pub mod logs;
pub mod node;
pub mod pids;
pub mod power;
pub mod progress;
pub mod secrets;
mod startup;
pub mod status;
pub mod store;
pub mod up;
pub mod why;

use std::io::{ErrorKind, Write};

/// Writes to standard output. A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
