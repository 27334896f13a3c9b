//! What a lab's control plane uses, as Linux counts it.

use std::fs::read_to_string;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::lab::Lab;
use crate::lab::programs::COMPONENTS;

/// The unit of times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Meter {
    processes: Vec<(String, u32)>,
    data: Vec<PathBuf>,
}

pub struct Reading {
    pub at: Instant,
    pub cpu: Duration,
    pub memory_mib: u64,
    pub files: usize,
    pub disk_mib: u64,
}

impl Meter {
    pub fn of(lab: &Lab) -> Result<Self> {
        let programs = lab.layout.shape.programs().into_iter().filter(|program| COMPONENTS.contains(&program.role));
        let pid = |program| lab.engine().pid(program)?.context("a program does not run; see `keelson status`");
        let processes = programs.map(|program| Ok((program.name(), pid(program)?))).collect::<Result<_>>()?;
        Ok(Self { processes, data: lab.layout.shape.store_hosts().map(|host| lab.data_folder(host)).collect() })
    }

    pub fn read(&self) -> Result<Reading> {
        let sizes = self
            .data
            .iter()
            .flat_map(walkdir::WalkDir::new)
            .flatten()
            .filter_map(|file| Some(file.metadata().ok()?.len()));
        let mut sum = Reading {
            at: Instant::now(),
            cpu: Duration::ZERO,
            memory_mib: 0,
            files: 0,
            disk_mib: sizes.sum::<u64>() >> 20,
        };
        for (name, pid) in &self.processes {
            let stat = read_to_string(format!("/proc/{pid}/stat")).with_context(|| format!("{name} has ended"))?;
            let fields = Vec::from_iter(stat.rsplit(") ").next().unwrap_or_default().split(' '));
            let number = |index: usize| fields.get(index).and_then(|field| field.parse::<u32>().ok()).unwrap_or(0);
            let page_bytes = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE)?.unwrap_or(4096).unsigned_abs();
            sum.cpu += TICK * (number(11) + number(12));
            sum.memory_mib += (u64::from(number(21)) * page_bytes) >> 20;
            sum.files += std::fs::read_dir(format!("/proc/{pid}/fd"))?.count();
        }
        Ok(sum)
    }
}
