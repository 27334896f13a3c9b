//! A file for each verb.

pub mod bench;
pub mod certificate;
pub mod chaos;
pub mod cluster;
pub mod down;
pub mod exec;
pub mod fault;
pub mod image;
pub mod init;
pub mod join;
pub mod leave;
pub mod logs;
pub mod node;
pub mod pids;
pub mod power;
pub mod progress;
pub mod secrets;
mod startup;
pub mod status;
pub mod store;
pub mod trace;
pub mod up;
pub mod upgrade;
pub mod why;

use std::io::{ErrorKind, Write};

/// Writes to standard output. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column))).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
