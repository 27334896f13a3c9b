//! Starts again each process of a lab that has died, unless a fault holds it down.
//!
//! It keeps nothing but its delays. Each round compares the lab's files with what runs, and then it sleeps until a
//! process ends or a file changes.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use crate::fault::Ledger;
use crate::lab::programs::Program;
use crate::lab::{Choice, Lab, PROCESSES};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A program that lives this long is not crashing in a loop.
const STEADY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Backoff {
    started: Option<Instant>,
    delay: Duration,
    due: Option<Instant>,
}

impl Backoff {
    /// For a program that is found dead: how long it is still to wait. At zero, the caller starts it.
    pub fn remaining(&mut self, now: Instant) -> Duration {
        let due = *self.due.get_or_insert_with(|| {
            let is_looping = self.started.is_some_and(|started| now - started < STEADY);
            self.delay = if is_looping { (2 * self.delay).min(MAX_DELAY) } else { FIRST_DELAY };
            now + self.delay
        });
        if due <= now {
            (self.started, self.due) = (Some(now), None);
        }
        due.saturating_duration_since(now)
    }
}

pub fn run(choice: &Choice) -> Result<()> {
    let (folder, changes) = (choice.folder()?, Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?);
    for watched in [folder.clone(), folder.join(PROCESSES)] {
        changes.add_watch(&watched, AddWatchFlags::IN_MOVED_TO)?;
    }
    let mut backoffs = BTreeMap::new();
    loop {
        let lock = File::open(&folder)?;
        lock.lock()?;
        while changes.read_events().is_ok() {}
        let (exits, wait) = tend(&choice.open()?, &mut backoffs)?;
        drop(lock);
        let files = exits.iter().map(AsFd::as_fd).chain([changes.as_fd()]);
        let mut files: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
        // Rounded up, so that the wait is over when it ends.
        let timeout = wait.map_or(Ok(PollTimeout::NONE), |wait| (wait + Duration::from_millis(1)).try_into())?;
        let _interrupted = poll(&mut files, timeout);
    }
}

/// Returns a file for each running process, and how soon there is more to do.
fn tend(lab: &Lab, backoffs: &mut BTreeMap<Program, Backoff>) -> Result<(Vec<OwnedFd>, Option<Duration>)> {
    let (held, mut exits, mut waits) = (Ledger::read(lab)?.held_down(), Vec::new(), Vec::new());
    for program in lab.layout.shape.programs().into_iter().filter(|program| *program != Program::SUPERVISOR) {
        let backoff = backoffs.entry(program).or_default();
        let exit = lab.running(program)?.map(|handle| handle.watch()).transpose()?.flatten();
        let lacks_node = program.role.is_node_service() && lab.init_pid(program.host).is_err();
        if exit.is_some() || held.contains(&program) || lacks_node {
            backoff.due = None;
            exits.extend(exit);
            continue;
        }
        let wait = backoff.remaining(Instant::now());
        if wait.is_zero() {
            match lab.start(program) {
                Ok(()) => say("WARN", &format!("{} had exited, and was started again", program.name())),
                Err(error) => say("ERROR", &format!("{error:#}")),
            }
        }
        waits.push(wait);
    }
    Ok((exits, waits.into_iter().min()))
}

/// In the form of the components' logs.
pub fn say(level: &str, message: &str) {
    eprintln!("{:.6} {level:>5} keelson::supervisor: {message}", jiff::Timestamp::now());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crash_loop_is_slowed_down() {
        let (mut backoff, mut now) = (Backoff::default(), Instant::now());
        let delays = [0, 0, 0, 0, 0, 0, 0, 60].map(|lifetime| {
            now += Duration::from_secs(lifetime);
            let delay = backoff.remaining(now);
            now += delay;
            assert!(backoff.remaining(now).is_zero());
            delay.as_secs()
        });
        assert_eq!(delays, [1, 2, 4, 8, 16, 30, 30, 1]);
    }
}
