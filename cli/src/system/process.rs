//! Processes that outlive the one that started them.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// The kernel's flag for a process that has begun to exit, or is a zombie.
const PF_EXITING: u64 = 0x4;
const MILLISECONDS_PER_TICK: u64 = 10;

/// Names one process for ever: a pid alone is reused, and start times repeat after a reboot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handle {
    pub pid: u32,
    started: u64,
    boot: String,
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    exiting: bool,
    zombie: bool,
    started: u64,
    pub cpu: Duration,
    pub resident_pages: u64,
}

impl Handle {
    pub fn of(pid: u32) -> Result<Self> {
        let stat = stat(pid).with_context(|| format!("pid {pid} is gone"))?;
        Ok(Self { pid, started: stat.started, boot: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")? })
    }

    pub fn is_running(&self) -> bool {
        stat(self.pid).is_some_and(|stat| !stat.exiting) && Self::of(self.pid).is_ok_and(|now| now == *self)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        match self.is_running().then(|| kill(self.id(), signal)) {
            None | Some(Ok(()) | Err(Errno::ESRCH)) => Ok(()),
            Some(Err(error)) => Err(error).with_context(|| format!("cannot send {signal} to pid {}", self.pid)),
        }
    }

    /// A file that turns readable when the process ends. Nothing, if it has.
    pub fn watch(&self) -> Result<Option<OwnedFd>> {
        let pid = rustix::process::Pid::from_raw(self.id().as_raw()).context("a pid cannot be 0")?;
        let file = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty());
        // Asked afterwards, so that the file is known to be of the same process.
        if self.is_running() { Ok(Some(file?)) } else { Ok(None) }
    }

    /// Unlike one that has only begun to exit, it holds no port and no lock any more.
    pub fn is_gone(&self) -> bool {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid)).map_or(0, Iterator::count);
        !Self::of(self.pid).is_ok_and(|now| now == *self)
            || threads <= 1 && stat(self.pid).is_none_or(|stat| stat.zombie)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.pid.cast_signed())
    }
}

pub fn stat(pid: u32) -> Option<Stat> {
    parse_stat(&std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)
}

fn parse_stat(text: &str) -> Option<Stat> {
    // The program's name comes before, in brackets, and may hold anything.
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(Stat {
        exiting: number(6)? & PF_EXITING != 0,
        zombie: fields[0] == "Z",
        started: number(19)?,
        cpu: Duration::from_millis(MILLISECONDS_PER_TICK * (number(11)? + number(12)?)),
        resident_pages: number(21)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_brackets_and_spaces() {
        let text = "7 (a) b (c) Z 1 7 7 0 -1 4194308 90 0 0 0 1 2 0 0 20 0 1 0 4242 0 9";
        let (cpu, resident_pages) = (Duration::from_millis(30), 9);
        assert_eq!(parse_stat(text), Some(Stat { exiting: true, zombie: true, started: 4242, cpu, resident_pages }));
    }

    #[test]
    fn only_the_recorded_process_is_killed() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let handle = Handle::of(child.id()).unwrap();
        let earlier = Handle { started: handle.started - 1, ..handle.clone() };
        let before_reboot = Handle { boot: "another".into(), ..handle.clone() };
        for other in [earlier, before_reboot] {
            assert!(!other.is_running());
            other.signal(Signal::SIGKILL).unwrap();
        }
        assert!(handle.is_running());

        handle.signal(Signal::SIGKILL).unwrap();
        crate::system::retry(Duration::from_secs(60), || handle.is_gone().then_some(()).context("runs")).unwrap();
        assert!(!child.wait().unwrap().success());
    }
}
