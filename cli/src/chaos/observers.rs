//! Those who only look on: at each process, and at the user's application.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use keelson_process::CancellationToken;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::chaos::history::{Journal, Mode, Probe};
use crate::commands::exec;
use crate::lab::Lab;
use crate::lab::inspect::Inspector;
use crate::lab::programs::{Program, Role};
use crate::lab::survey::State;

/// A process that takes longer to answer counts as silent.
pub const PATIENCE: Duration = Duration::from_secs(1);
const PROCESS_PAUSE: Duration = Duration::from_millis(500);
const PROBE_PAUSE: Duration = Duration::from_millis(500);
/// A probe that takes longer is killed, and has failed.
const PROBE_LIMIT: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_millis(10);
const KEPT_OUTPUT_BYTES: i64 = 400;

/// Notes each change of a process's mode, in the history's row number `row`.
pub fn follow_process(
    inspector: &Inspector,
    program: Program,
    row: usize,
    journal: &Journal,
    stop: &CancellationToken,
) {
    while !stop.is_cancelled() {
        let (asked, finding) = (journal.now(), inspector.probe(program));
        let mode = match finding.state {
            // It has an alarm.
            State::Ready if program.role == Role::Store && finding.note.is_some() => Mode::Unready,
            State::Ready if finding.leader == Some(true) => Mode::Leading,
            State::Ready => Mode::Ready,
            State::NotReady => Mode::Unready,
            _ => Mode::Silent,
        };
        // A silence began with the question, and an answer that was slow is news only now.
        let since = if mode == Mode::Silent { asked } else { journal.now() };
        let mut history = journal.open();
        let changes = &mut history.processes[row].1;
        if changes.last().is_none_or(|(_, last)| *last != mode) {
            changes.push((since, mode));
        }
        drop(history);
        std::thread::sleep(PROCESS_PAUSE);
    }
}

pub fn follow_probe(lab: &Lab, script: &str, journal: &Journal, stop: &CancellationToken) {
    while !stop.is_cancelled() {
        let (start, failure) = (journal.now(), probe(lab, script).err().map(|error| format!("{error:#}")));
        let run = Probe { start, end: journal.now(), failure };
        journal.open().probes.push(run);
        std::thread::sleep(PROBE_PAUSE);
    }
}

pub fn probe(lab: &Lab, script: &str) -> Result<()> {
    let mut output = tempfile::tempfile()?;
    let mut command = exec::command(lab, &["sh", "-c", script].map(Into::into));
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
    let (mut child, deadline) = (command.spawn()?, Instant::now() + PROBE_LIMIT);
    let verdict = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => break status.to_string(),
            None if Instant::now() < deadline => std::thread::sleep(POLL_PAUSE),
            None => {
                killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL)?;
                child.wait()?;
                break format!("it took more than {PROBE_LIMIT:?}");
            }
        }
    };
    let (length, mut last) = (output.metadata()?.len().cast_signed(), Vec::new());
    output.seek(std::io::SeekFrom::End(-KEPT_OUTPUT_BYTES.min(length)))?;
    output.take(KEPT_OUTPUT_BYTES.cast_unsigned()).read_to_end(&mut last)?;
    anyhow::bail!("{}", format!("{verdict}; {}", String::from_utf8_lossy(&last).trim()).trim_end_matches("; "))
}
